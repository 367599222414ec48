"""The pages for writing, simulating and replaying rules."""
