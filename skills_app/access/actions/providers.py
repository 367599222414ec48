"""Adds, changes and deletes providers."""

import re
from typing import Any

from policies.destinations import VARIABLE_NAME, origin_in
from policies.models import Actor, Provider, ProviderKind
from policies.providers import PROVIDER_NAME
from policies.roles import RolePermission
from skills_app.access.actions.connections import checked_scopes, disconnect_everyone
from skills_app.access.actions.destinations import save_destination
from skills_app.access.connections import find_provider
from skills_app.access.provider_discovery import checked_url, discover, register_client
from skills_app.calls.connections.links import callback_url
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import change, is_preview
from skills_app.formats.oauth import is_token
from skills_app.infra.encryption import encrypt
from skills_app.manifests.endpoints import source_variable
from skills_app.messages import msg
from skills_app.processes.web_url import web_url
from skills_app.rights import require_permission

_URLS = ("authorize_url", "token_url", "revoke_url")
_OAUTH_FIELDS = (*_URLS, "client_id", "client_secret_source", "scopes", "resource", "audience", "mcp_url", "issuer")
_SOURCE = re.compile(rf"env:{VARIABLE_NAME.pattern}|\$\{{{VARIABLE_NAME.pattern}\}}")


def _facts(provider: Provider) -> dict[str, Any]:
    oauth = (*_OAUTH_FIELDS, "client_auth") if provider.kind == ProviderKind.OAUTH2 else ()
    return {name: getattr(provider, name) for name in ("kind", "origins", "instructions", *oauth)}


def save_provider(
    *, actor: Actor, name: str, server_url: str = "", discovers: bool = True, **given: Any
) -> tuple[Provider, bool]:
    """Sets the given fields, and says if the provider was created. `client_secret` is stored encrypted.

    With `mcp_url`, the fields that are not given are discovered, and Skillward registers unless it has a client id.
    Without `discovers` no server is contacted, and the fields are those that an earlier discovery found.
    """
    require_permission(actor, RolePermission.EDIT_PROVIDERS)
    if not PROVIDER_NAME.fullmatch(name):
        fix = msg("Use at most 64 lower-case letters, digits, _ and -, starting with a letter.")
        raise invalid("name", msg("That cannot be a provider's name."), fix)
    if given.get("mcp_url") and discovers:
        given = _with_discovered(name, given, server_url)
    with change(actor) as current:
        provider = Provider.objects.filter(name=name).first() or Provider(name=name)
        before, created = _facts(provider), provider.pk is None
        if not created and given.get("kind", provider.kind) != provider.kind:
            raise invalid("kind", msg("A provider's kind cannot change."), msg("Add another provider instead."))
        if not created and _is_another_registration(provider, given):
            disconnect_everyone(current, provider)
        has_new_secret = _set_fields(provider, given)
        _check(provider)
        provider.save()
        if created or has_new_secret or _facts(provider) != before:
            after = _facts(provider) | ({"secret_replaced": True} if has_new_secret else {})
            current.record(
                "provider.created" if created else "provider.updated", name, None if created else before, after
            )
            current.touch_access()
        if provider.client_secret_source:
            variables = [source_variable(provider.client_secret_source)]
            save_destination(actor=actor, origin=origin_in(provider.token_url), extend=True, env=variables)
    return provider, created


def _with_discovered(name: str, given: dict[str, Any], server_url: str) -> dict[str, Any]:
    stored = Provider.objects.filter(name=name).first()
    if given.get("kind", stored.kind if stored else ProviderKind.OAUTH2) != ProviderKind.OAUTH2:
        raise invalid("mcp_url", msg("A provider of personal keys has no use for that."), msg("Leave it out."))
    mcp_url = checked_url("mcp_url", given["mcp_url"])
    if is_preview():
        raise invalid("mcp_url", msg("A preview contacts no server, so it cannot discover one."), msg("Leave it out."))
    found = discover(mcp_url)
    fields: dict[str, Any] = found.fields | given | {"mcp_url": mcp_url}
    if stored and stored.mcp_url == mcp_url:  # Security may have edited these since.
        fields |= {"origins": given.get("origins", stored.origins), "scopes": given.get("scopes", stored.scopes)}
        if stored.authorize_url.partition("?")[0] == fields["authorize_url"].partition("?")[0]:
            fields["authorize_url"] = given.get("authorize_url", stored.authorize_url)
    if stored and stored.issuer == found.fields["issuer"] and "client_id" not in given:
        return fields | {"client_auth": given.get("client_auth", stored.client_auth)}
    if given.get("client_id"):
        return fields
    callbacks = (callback_url(base, name) for base in (web_url(), server_url) if base)
    return fields | register_client(found.metadata, callbacks, fields["scopes"]) | {"client_secret_source": ""}


def _is_another_registration(stored: Provider, given: dict[str, Any]) -> bool:
    """The servers that a discovery finds must not be sent the tokens that users got for other ones."""
    fields = ("issuer", "resource", "client_id") if "issuer" in given else ()
    return any(given.get(name, getattr(stored, name)) != getattr(stored, name) for name in fields)


def _set_fields(provider: Provider, given: dict[str, Any]) -> bool:
    """Returns whether the stored secret has changed. A secret replaces a variable, and a variable replaces a secret."""
    secret, old = given.get("client_secret"), provider.encrypted_secret
    if secret and given.get("client_secret_source"):
        raise invalid("client_secret", msg("A variable for the secret is given too."), msg("Keep one of the two."))
    if secret and not is_token(secret):
        raise invalid("client_secret", msg("That cannot be a secret."), msg("Paste it alone, on one line."))
    if origin_in(given.get("authorize_url", provider.authorize_url)) != origin_in(provider.authorize_url):
        provider.issuer = ""  # The discovered one would refuse every answer of the new server.
    for field in given.keys() - {"client_secret"}:
        setattr(provider, field, given[field])
    if secret:
        provider.encrypted_secret, provider.client_secret_source = encrypt(secret), ""
    elif secret == "" or provider.client_secret_source:
        provider.encrypted_secret = ""
    return provider.encrypted_secret != old


def _check(provider: Provider) -> None:
    """Also puts its origins and URLs in their normal form."""
    if not provider.origins:
        problem = msg("A provider needs the origins that its users' tokens may be sent to.")
        raise invalid("origins", problem, msg("Give at least one, such as https://api.example.com."))
    provider.origins = sorted({_checked_origin(origin) for origin in provider.origins})
    if provider.kind == ProviderKind.KEY:
        for field in (*_OAUTH_FIELDS, "encrypted_secret"):
            if getattr(provider, field):
                problem = msg("A provider of personal keys has no use for that.")
                raise invalid(field.replace("encrypted", "client"), problem, msg("Leave it out."))
        return
    for field in ("authorize_url", "token_url", "client_id"):
        if not getattr(provider, field):
            fix = msg("Add it. For an MCP server, give only its URL, and the rest is discovered.")
            raise invalid(field, msg("An OAuth2 provider needs {field}.", field=field), fix)
    for field in (*_URLS, "mcp_url"):
        setattr(provider, field, getattr(provider, field) and checked_url(field, getattr(provider, field)))
    if provider.client_secret_source and not _SOURCE.fullmatch(provider.client_secret_source):
        fix = msg("Name a variable, such as env:GITHUB_SECRET. The secret itself goes in client_secret.")
        raise invalid("client_secret_source", msg("That is not a variable's name."), fix)
    provider.scopes = checked_scopes(provider.scopes)


def _checked_origin(text: str) -> str:
    url = checked_url("origins", text)
    if url.rstrip("/") != (origin := origin_in(url)):
        raise invalid("origins", msg("An origin has no path."), msg("Write {origin}.", origin=origin))
    return origin


def delete_provider(*, actor: Actor, name: str) -> None:
    """Also removes its connections, and has their tokens revoked."""
    require_permission(actor, RolePermission.EDIT_PROVIDERS)
    with change(actor) as current:
        disconnect_everyone(current, provider := find_provider(name))
        current.record("provider.deleted", provider, before=_facts(provider))
        provider.delete()
        current.touch_access()
