"""Runs a command with --json, and checks what holds for every such run."""

import json


def document_of(result, exit_code=0, code=None):
    """Returns the one JSON object on standard output. It must have an error exactly when the command failed."""
    assert result.returncode == exit_code, result.stdout + result.stderr
    document = json.loads(result.stdout)
    assert (document.get("error") or {}).get("code") == code, document
    if exit_code:
        assert all(document[field] for field in ("status_code", "error_message", "suggestion"))
    return document


def as_json(server, account, *arguments, **options):
    return document_of(server.cli(account, *arguments, "--json", **options))


def failure(server, account, *arguments, code, exit_code=1, **options):
    return document_of(server.cli(account, *arguments, "--json", **options), exit_code, code)
