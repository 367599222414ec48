"""How people get a session: by password, by OIDC, or as the first admin."""
