"""Skills, their versions and the life of their calls."""
