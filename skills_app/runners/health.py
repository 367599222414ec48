"""Checks whether an upstream is reachable, without sending any input, skill credential or write."""

import asyncio

from django.conf import settings

from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, Outbound, ReplyTooLargeError
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg
from skills_app.runners.http_errors import masked_location
from skills_app.runners.targets import DestinationAccess, resolve_execution, resolve_target
from skills_app.schemas.redaction import Secrets

MAX_PROBE_SECONDS = 10


async def probe(execution: Execution, access: DestinationAccess, outbound: Outbound) -> str | None:
    """Returns what is wrong with the upstream, or None. Raises SkillwardError if it may not be contacted."""
    target, _ = resolve_execution(execution, access)
    if execution.health_check:
        target = resolve_target(execution.health_check, (), access)
    what = msg("The health check") if execution.health_check else msg("A HEAD request to its origin")
    seconds = min(execution.timeout_ms / 1000, MAX_PROBE_SECONDS)
    try:
        async with asyncio.timeout(seconds):
            reply = await outbound.request(
                "GET" if execution.health_check else "HEAD",
                target.url({}) if execution.health_check else f"{target.destination.origin}/",
                headers={},
                body=None,
                ca_certificates=target.destination.ca_certificates,
                connect_seconds=seconds,
                max_bytes=settings.LIMITS.reply_bytes,
                credentials=target.credentials,
            )
    except TimeoutError:
        return msg("{what} got no answer within {seconds:g} s.", what=what, seconds=seconds)
    except NotConnectedError as error:
        return msg("{what} failed: {cause}.", what=what, cause=error)
    except (BrokenExchangeError, ReplyTooLargeError):
        return msg("{what} got no usable HTTP answer.", what=what)
    if execution.health_check and 300 <= reply.status < 400 and "Location" in reply.headers:
        location = masked_location(reply, Secrets(target.credentials))
        return msg(
            "{what} was redirected with {status} to {location}.", what=what, status=reply.status, location=location
        )
    if execution.health_check and not 200 <= reply.status < 300:
        return msg("{what} was answered with {status}.", what=what, status=reply.status)
    return None
