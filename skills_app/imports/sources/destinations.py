"""How the server downloads a document: only from destinations, as a dev version would call them."""

from typing import Any

from django.conf import settings
from yarl import URL

from skills_app.calls.runtime import Runtime, current_runtime
from skills_app.errors import Code, SkillwardError
from skills_app.imports.openapi.document import Api
from skills_app.imports.sources import web
from skills_app.infra.outbound import HttpReply
from skills_app.manifests.manifest import Execution
from skills_app.messages import joined, msg
from skills_app.runners.base import AttemptError
from skills_app.runners.credentials import credential_provider
from skills_app.runners.targets import DestinationAccess, Target, resolve_execution, resolve_target
from skills_app.schemas.redaction import Secrets


def download_api(url: str, auth: dict[str, Any], access: DestinationAccess) -> Api:
    """The import's own `auth` goes only to the URL's origin, and only if that destination lists its variables."""
    runtime, first, signed_in, why_unsent = current_runtime(), _origin_of(url), None, ""
    _destination(first, access)
    is_shared = auth and "provider" not in auth  # A user's token is for the API, and not for its documents.
    try:
        signed_in = resolve_execution(Execution("http_get", first, auth), access) if is_shared else None
    except SkillwardError as error:
        # The document may be public, and kept away from the API that the credential is for.
        why_unsent = joined((msg("No credential was sent."), error.full_message))

    def get(address: str, seconds: float) -> HttpReply:
        certificates = _destination(origin := _origin_of(address), access).destination.ca_certificates
        if signed_in and origin == first:
            return runtime.submit(_get_signed_in(runtime, address, seconds, auth, *signed_in)).result()
        plain = web.get(runtime.pools.outbound, address, seconds, settings.LIMITS, ca_certificates=certificates)
        return runtime.submit(plain).result()

    try:
        return web.Download(get, settings.LIMITS).api(url)
    except SkillwardError as error:
        error.suggestion = why_unsent or error.suggestion
        raise


def _origin_of(url: str) -> str:
    return str(URL(url).origin())


def _destination(origin: str, access: DestinationAccess) -> Target:
    try:
        return resolve_target(origin, (), access)
    except SkillwardError as error:
        if error.code is Code.NOT_CONFIGURED:
            error.message = msg("The server downloads only from destinations, and {origin} is none.", origin=origin)
            error.suggestion += " " + msg("Or give the URL to skillward import, which downloads it on your machine.")
        raise


async def _get_signed_in(
    runtime: Runtime, address: str, seconds: float, auth: dict[str, Any], target: Target, token_url: Target | None
) -> HttpReply:
    provider = credential_provider(auth, target, token_url, Secrets())
    try:
        headers = await provider.headers(runtime.pools, seconds)
    except AttemptError as failure:
        raise failure.error from None
    url, certificates = str(URL(address).update_query(provider.query)), target.destination.ca_certificates
    outbound = runtime.pools.outbound
    return await web.get(outbound, url, seconds, settings.LIMITS, ca_certificates=certificates, headers=headers)
