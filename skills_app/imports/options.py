"""The options that an import of either kind takes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from skills_app.access.connections import find_provider
from skills_app.changes.refusals import invalid
from skills_app.imports.drafts import Draft, SkipError, load_draft
from skills_app.manifests.manifest import USER_AUTH_TYPES
from skills_app.messages import msg

TOKEN_OPTIONS = ("audience", "resource")
_MAX_TIMEOUT_SECONDS = 3600


@dataclass
class ImportOptions:
    prefix: str = ""
    # This replaces what a document says. If it is empty and not None, no credential is sent.
    auth: dict[str, Any] | None = None
    # In seconds.
    timeout: float | None = None
    # These are added to the auth of each skill that uses OAuth2's client credentials.
    audience: str = ""
    resource: str = ""
    # These two stand for an `auth` that uses each user's own account.
    provider: str = ""
    scopes: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.provider or self.scopes:
            self.auth = self._user_auth()
        self._token_options = {key: value for key in TOKEN_OPTIONS if (value := getattr(self, key))}
        if self.auth and self.auth.get("type") == "oauth2":
            self.auth = self.auth | self._token_options

    def _user_auth(self) -> dict[str, Any]:
        if self.auth is not None:
            raise invalid("provider", msg("Another credential is given too."), msg("Keep one of the two."))
        if not self.provider:
            raise invalid("scopes", msg("Scopes are asked for at a provider."), msg("Name the provider too."))
        provider = find_provider(self.provider)
        auth = {"type": USER_AUTH_TYPES[provider.kind], "provider": provider.name}
        return auth | ({"scopes": list(self.scopes)} if self.scopes else {})

    def check(self, field: str, execution: dict[str, Any]) -> None:
        """Checks the options. The URL in `field` and the auth are checked by loading a manifest that uses them."""
        if not re.fullmatch(r"([a-z][a-z0-9_-]{0,63})?", self.prefix):
            fix = msg("Use lower-case letters, digits, _ and -, starting with a letter.")
            raise invalid("prefix", msg("That cannot begin a skill's name."), fix)
        if self.timeout is not None and not 0.001 <= self.timeout <= _MAX_TIMEOUT_SECONDS:
            fix = msg("Give a number of seconds, above 0 and at most {most}.", most=_MAX_TIMEOUT_SECONDS)
            raise invalid("timeout", msg("That cannot be a timeout."), fix)
        minimal = {"name": "any", "version": "1.0.0", "description": "Any.", "contract": {"input_schema": {}}}
        for name, tried in ((field, execution), *([("auth", execution | {"auth": self.auth})] if self.auth else [])):
            try:
                load_draft(minimal | {"execution": tried}, settings.LIMITS)
            except SkipError as skip:
                raise invalid(name, str(skip), msg("Write it as a manifest would.")) from None

    def apply_to(self, drafts: list[Draft]) -> None:
        executions = [draft.document["execution"] for draft in drafts if not draft.reason]
        with_oauth = [each for each in executions if each.get("auth", {}).get("type") == "oauth2"]
        if self._token_options and not with_oauth:
            cause = msg("None of these skills signs in by OAuth2's client credentials.")
            raise invalid(next(iter(self._token_options)), cause, msg("Leave it out."))
        for execution in with_oauth:
            execution["auth"] = execution["auth"] | self._token_options
        if self.timeout is not None:
            for execution in executions:
                execution["timeout_ms"] = round(self.timeout * 1000)
