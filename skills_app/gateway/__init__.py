"""The routes that agents call."""
