"""Runs a skill as a Python function, in a child process."""
