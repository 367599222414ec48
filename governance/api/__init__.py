"""The management API under /api/v1, built on Django REST framework."""
