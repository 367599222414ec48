"""Reporting on ended calls: totals for gates and charts, Prometheus metrics, log lines and traces."""
