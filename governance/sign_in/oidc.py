"""The two routes of a sign-in through an OpenID Connect provider."""

import logging
from functools import cache, partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from governance.addresses import local_url, public_url
from governance.sign_in.attempts import SignInAttempt, find_attempt, forget_attempt, remember_attempt
from governance.sign_in.first_admin import BACKEND
from policies.models import Account
from skills_app.access.actions.single_sign_on import sign_in_sso_account
from skills_app.errors import SkillwardError
from skills_app.formats.claims import IdentityProvider, read_groups, read_user_id
from skills_app.messages import msg, shorten

if TYPE_CHECKING:
    from governance.sign_in.provider import IdentityProviderClient

logger = logging.getLogger(__name__)


def _provider() -> IdentityProvider:
    if settings.OIDC is None:
        raise Http404
    return settings.OIDC


@cache
def _client() -> "IdentityProviderClient":
    # It is imported late, to keep Authlib out of the memory of a server that has no single sign-on.
    from governance.sign_in.provider import IdentityProviderClient

    return IdentityProviderClient(_provider())


def _callback(request: HttpRequest) -> str:
    return f"{public_url(request)}/oidc/callback"


def _refuse(request: HttpRequest, wanted: str, cause: str, status: int) -> HttpResponse:
    """Links to the page that the person wanted, which asks them to sign in again."""
    return render(request, "plain/sso_failed.html", {"cause": cause, "onward": wanted or reverse("me")}, status=status)


def _failed(request: HttpRequest, wanted: str, error: Exception) -> HttpResponse:
    """Logs the error and shows the failure page: 502 if the person could have done nothing better, or else 403."""
    logger.warning("A sign-in by OIDC failed: %s", shorten(f"{type(error).__name__}: {error}", 300))
    if isinstance(error, OSError):
        return _refuse(request, wanted, msg("The identity provider cannot be reached, or gave no usable answer."), 502)
    if getattr(error, "error", None) == "invalid_client":
        cause = msg("The identity provider does not accept Skillward's client id or secret. Tell an admin.")
        return _refuse(request, wanted, cause, 502)
    cause = msg("The identity provider did not vouch for you, or the sign-in took too long.")
    return _refuse(request, wanted, cause, 403)


@never_cache
@require_GET
def begin(request: HttpRequest) -> HttpResponse:
    client, attempt = _client(), SignInAttempt.new(local_url(request.GET.get("next", "")))
    # Without this, the provider's own session would sign the same person in again.
    options = {"prompt": "login"} if request.GET.get("prompt") == "login" else {}
    callback = _callback(request)
    try:
        response = HttpResponseRedirect(client.authorization_url(attempt, callback, **options))
    except Exception as error:
        return _failed(request, attempt.next, error)
    remember_attempt(request, response, attempt)
    return response


@never_cache
@require_GET
def finish(request: HttpRequest) -> HttpResponse:
    provider = _provider()
    if (attempt := find_attempt(request, request.GET.get("state", ""))) is None:
        cause = msg("This link has been used, is over an hour old, or belongs to another browser.")
        logger.warning("A sign-in by OIDC failed: this browser has no unfinished one with that state.")
        return _refuse(request, "", cause, 403)
    forget_attempt(response := _sign_in(request, provider, attempt), attempt)
    return response


def _sign_in(request: HttpRequest, provider: IdentityProvider, attempt: SignInAttempt) -> HttpResponse:
    if refusal := request.GET.get("error"):
        return _failed(request, attempt.next, ValueError(f"{refusal}: {request.GET.get('error_description', '')}"))
    try:
        claims = _client().claims(attempt, _callback(request), request.GET["code"])
    except Exception as error:
        if (named := _client().own_issuer) != provider.issuer:
            logger.warning("SKILLWARD_OIDC_ISSUER is %r, and the provider calls itself %r.", provider.issuer, named)
        return _failed(request, attempt.next, error)
    groups, wanted = read_groups(claims, provider), attempt.next
    try:
        account = sign_in_sso_account(
            subject=str(claims["sub"]),
            name=str(claims.get("preferred_username") or claims.get("email") or claims["sub"]),
            user_id=read_user_id(claims, provider),
            groups=groups,
            start_session=partial(_start_session, request),
        )
    except SkillwardError as error:
        logger.warning("A sign-in by OIDC was refused: %s", error.message)
        return _refuse(request, wanted, error.full_message, 403)
    if groups is None:
        logger.warning("The identity provider left out the groups of %s, whose roles stay as they were.", account.name)
        messages.warning(request, _("The identity provider left out your groups, so your roles stay as they were."))
    if account.is_staff:
        return HttpResponseRedirect(wanted or reverse("admin:index"))
    if wanted and not _leads_to_admin(wanted):
        return HttpResponseRedirect(wanted)
    if wanted and groups is not None:
        messages.info(request, _("None of your groups gives a role in the admin. Ask an admin if you need one."))
    return redirect("me")


def _start_session(request: HttpRequest, account: Account) -> None:
    login(request, account, BACKEND)
    request.session.save()


def _leads_to_admin(url: str) -> bool:
    folder = urlsplit(url).path.rstrip("/") + "/"
    return folder == f"{settings.URL_PREFIX}/" or folder.startswith(reverse("admin:index"))
