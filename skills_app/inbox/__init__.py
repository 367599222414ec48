"""What waits for a person, such as a call to approve or a version to review."""
