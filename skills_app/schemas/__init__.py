"""JSON Schema: validation, readable errors, sample values, diffs and redaction. Nothing here imports Django."""
