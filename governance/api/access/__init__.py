"""The routes for accounts, groups, keys, grants, consents, end users, destinations, providers and connections."""
