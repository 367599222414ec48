"""The Django project: its settings and processes, and the admin, management API and command line that people use."""
