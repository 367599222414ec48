"""The rollout page, and the forms that review a version and change its status."""
