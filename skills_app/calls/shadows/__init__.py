"""Runs the copies of real calls on a staging version, and compares what it does with what the active version did."""
