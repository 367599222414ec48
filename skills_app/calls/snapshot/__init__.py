"""The catalog in memory, so that admitting a call needs no query."""
