"""The checks that a manifest passes when it is loaded."""
