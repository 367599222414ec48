"""Agent Skills folders: reading them, making their manifests, and what a reviewer is told of their files."""
