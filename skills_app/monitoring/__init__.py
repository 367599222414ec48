"""The state of the processes and the queues, for the Workers page, its API and its metrics."""
