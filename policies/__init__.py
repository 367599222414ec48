"""Who may do what: accounts, keys, roles, end users, consents, destinations, rules and the audit log."""
