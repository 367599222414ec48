"""Signing in: with a password, with OpenID Connect (OIDC), or by creating the first admin."""
