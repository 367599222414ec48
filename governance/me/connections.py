"""The pages at /me/connections, where people connect and disconnect their own accounts at providers."""

import secrets
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext as _
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from governance.addresses import public_url
from governance.me.base import act_once, for_people
from policies.models import Account, Connection, Provider, ProviderKind
from skills_app.access.actions.connections import connect_with_code, remove_connection, save_connection
from skills_app.access.connections import connections_of, find_provider
from skills_app.calls.connections.links import callback_url, is_link_for
from skills_app.calls.connections.provider_requests import authorization_url
from skills_app.calls.snapshot.connections import identity_of
from skills_app.errors import Code, SkillwardError
from skills_app.formats.oauth import ERROR_CODE, GrantedTokens
from skills_app.infra import clock
from skills_app.messages import msg, translated

# The session holds each attempt under its `state`, so a state is of no use in any other browser.
_ATTEMPTS = "connecting"
_MAX_ATTEMPTS, _ATTEMPT_SECONDS = 5, 3600


def connections_section(person: Account) -> list[dict[str, Any]]:
    """Returns each provider with the person's connection there, if any. Connected ones come first."""
    own = {connection.provider_id: connection for connection in connections_of(person.own_user_id)}
    rows = [_row(provider, own.get(provider.pk)) for provider in Provider.objects.all()]
    return sorted(rows, key=lambda row: not row["connection"])


def _row(provider: Provider, connection: Connection | None) -> dict[str, Any]:
    is_valid = bool(connection and connection.state_at(clock.now()) == "valid")
    return {"provider": provider, "connection": connection, "is_valid": is_valid}


def _provider(name: str) -> Provider:
    try:
        return find_provider(name)
    except SkillwardError:
        raise Http404 from None


@sensitive_post_parameters("key")
@require_http_methods(["GET", "HEAD", "POST"])
@for_people
def connection_page(request: HttpRequest, person: Account, name: str) -> HttpResponse:
    provider, wanted = _provider(name), request.GET.getlist("scope")
    if ("for" in request.GET or wanted) and not is_link_for(
        request.GET.get("for", ""), provider.name, person.own_user_id, wanted
    ):
        return render(request, "me/connection_page.html", {"provider": provider, "is_wrong_link": True}, status=403)
    connection = connections_of(person.own_user_id).filter(provider=provider).first()
    # A new token replaces the old one, so it must also have the scopes that other skills rely on.
    scopes = list(dict.fromkeys([*provider.scopes, *(connection.scopes if connection else ()), *wanted]))
    if request.method != "POST":
        missing = [scope for scope in wanted if not connection or scope not in connection.scopes]
        context = _row(provider, connection) | {"scopes": scopes, "missing": missing}
        if connection and request.GET.get("rejected") == identity_of(connection.pk, connection.connected_at):
            context |= {"is_rejected": True, "is_valid": False}
        return render(request, "me/connection_page.html", context)
    if provider.kind == ProviderKind.KEY:
        return act_once(request, partial(_save_key, request, person, provider), request.get_full_path())
    return _begin(request, person, provider, scopes, wanted)


def _connected(provider: Provider) -> str:
    return _("Your account at %(name)s is connected. You can go back to your agent.") % {"name": provider.name}


def _save_key(request: HttpRequest, person: Account, provider: Provider) -> str:
    tokens = GrantedTokens(request.POST.get("key", "").strip())
    save_connection(actor=person, user_id=person.own_user_id, provider=provider.name, tokens=tokens)
    return _connected(provider)


def _begin(
    request: HttpRequest, person: Account, provider: Provider, scopes: list[str], wanted: list[str]
) -> HttpResponse:
    state, verifier = secrets.token_urlsafe(32), secrets.token_urlsafe(48)
    callback = callback_url(public_url(request), provider.name)
    attempt = {
        "for": [provider.pk, person.own_user_id],
        "until": clock.timestamp() + _ATTEMPT_SECONDS,
        "page": request.get_full_path(),
        "wanted": wanted,
        "exchange": {"callback": callback, "verifier": verifier, "scopes": scopes},
    }
    recent = list(request.session.get(_ATTEMPTS, {}).items())[1 - _MAX_ATTEMPTS :]
    request.session[_ATTEMPTS] = {**dict(recent), state: attempt}
    return redirect(authorization_url(provider, callback, scopes, state, verifier))


def _take_attempt(request: HttpRequest, person: Account, provider: Provider) -> dict[str, Any] | None:
    attempts = dict(request.session.get(_ATTEMPTS, {}))
    if (attempt := attempts.pop(request.GET.get("state", ""), None)) is None:
        return None
    # It is saved at once, since a provider that is sent a code twice may revoke the tokens that it gave for it.
    request.session[_ATTEMPTS] = attempts
    request.session.save()
    is_current = attempt["for"] == [provider.pk, person.own_user_id] and clock.timestamp() < attempt["until"]
    return attempt if is_current else None


def _code_in(request: HttpRequest, provider: Provider) -> str:
    error, again = request.GET.get("error", ""), msg("Press Connect to try again.")
    if provider.issuer and request.GET.get("iss", provider.issuer) != provider.issuer:
        cause = msg("The answer came from another server than {provider}.", provider=provider.name)
    elif error == "access_denied":
        cause = msg("You did not allow it at {provider}, so nothing has changed.", provider=provider.name)
    elif error or not request.GET.get("code"):
        code = error if ERROR_CODE.fullmatch(error) else "?"
        cause = msg("{provider} refused the sign-in, with {code}.", provider=provider.name, code=code)
    else:
        return request.GET["code"]
    raise SkillwardError(Code.FORBIDDEN, cause, again)


@require_GET
@for_people
def callback(request: HttpRequest, person: Account, name: str) -> HttpResponse:
    provider = _provider(name)
    if (attempt := _take_attempt(request, person, provider)) is None:
        context = _row(provider, connections_of(person.own_user_id).filter(provider=provider).first())
        return render(request, "me/connection_page.html", context | {"is_unknown_attempt": True}, status=400)
    try:
        code = _code_in(request, provider)
        connection = connect_with_code(actor=person, provider=provider, code=code, **attempt["exchange"])
    except SkillwardError as error:
        messages.error(request, translated(error.full_message))
        return redirect(attempt["page"])
    if missing := [scope for scope in attempt["wanted"] if scope not in connection.scopes]:
        text = _("%(name)s did not grant %(scopes)s, so the skill that needs it cannot run yet.")
        messages.warning(request, text % {"name": provider.name, "scopes": ", ".join(missing)})
    else:
        messages.success(request, _connected(provider))
    return redirect(attempt["page"])


@require_POST
@for_people
def disconnect(request: HttpRequest, person: Account, name: str) -> HttpResponse:
    def act() -> str:
        remove_connection(actor=person, user_id=person.own_user_id, provider=(provider := find_provider(name)).name)
        if provider.revoke_url:
            return _("Your account at %(name)s is disconnected.") % {"name": provider.name}
        text = _("Your account at %(name)s is disconnected. Also revoke the access there, as Skillward cannot.")
        return text % {"name": provider.name}

    return act_once(request, act)
