"""The pages for accounts, groups, keys, grants, consents, end users, destinations, providers and connections."""
