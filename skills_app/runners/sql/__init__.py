"""Runs a skill as one SQL statement."""
