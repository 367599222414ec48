"""Every change that a person makes: one function, one transaction and one audit event each."""
