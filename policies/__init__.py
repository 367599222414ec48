"""Who may do what: accounts, keys, end users, destinations, the audit log, and decisions over them."""
