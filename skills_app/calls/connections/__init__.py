"""Using a user's own account at an upstream: its token, refreshing and revoking it, and the link that connects it."""
