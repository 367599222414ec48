"""What a worker does with each Celery message: it starts calls, recovers lost ones and probes upstreams."""
