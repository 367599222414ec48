"""The checks that a call passes when it is admitted, and again just before it runs."""
