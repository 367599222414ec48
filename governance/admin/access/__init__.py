"""The pages for accounts, groups, keys, grants, consents, end users and destinations."""
