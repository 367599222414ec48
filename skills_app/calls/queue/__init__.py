"""What decides when a call may run: messages to workers, leases, and limits on concurrency."""
