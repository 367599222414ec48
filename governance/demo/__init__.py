"""Example skills on a small bundled upstream, and one account for each role."""
