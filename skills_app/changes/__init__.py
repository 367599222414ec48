"""What all actions share: the transaction with its audit event, lookups by name, and common refusals."""
