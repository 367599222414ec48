"""Commands for the daily jobs of owners and reviewers: reading the catalog and calls, reviewing, and rolling out."""
