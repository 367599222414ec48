"""Registering versions, and what is known about each: its readiness, its dependencies and the impact of a change."""
