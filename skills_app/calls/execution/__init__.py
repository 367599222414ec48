"""Runs an accepted call, with its retries, its fallbacks and its steps."""
