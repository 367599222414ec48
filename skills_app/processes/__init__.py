"""The running web processes, workers and schedulers, as they report themselves in the database."""
