"""The pages for skills, versions and tags."""
