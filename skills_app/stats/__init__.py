"""Arithmetic on calls and users: totals, gates, comparisons and rollout buckets. Nothing here imports Django."""
