"""Benchmarks of heavy work. Each checks that the work's cost is bounded, and that other callers do not pay it."""
