"""Manifests, schemas and the other pure rules of a skill. Nothing here imports Django."""
