"""Raising alerts, and sending them to channels such as a webhook or email."""
