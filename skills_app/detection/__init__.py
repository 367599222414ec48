"""Finds kinds of sensitive data in JSON values, and masks them. `calls/results/` applies this as the rules say."""
