"""Where people govern, and the wiring of the whole."""
