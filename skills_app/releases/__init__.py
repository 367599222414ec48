"""Taking a version to its users: reviews, statuses, rollouts and ramps."""
