"""The checks that a call passes when it is admitted. Some are made again just before it runs."""
