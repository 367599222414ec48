"""The demo: example skills that call a small bundled upstream, and one account for each role."""
