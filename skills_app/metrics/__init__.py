"""What ended calls add up to: totals for gates and charts, Prometheus metrics, log lines and traces."""
