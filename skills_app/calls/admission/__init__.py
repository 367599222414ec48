"""Accepts or refuses a call, in the process that received it."""
