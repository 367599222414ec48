"""Writes and reads the rows of calls while they run."""
