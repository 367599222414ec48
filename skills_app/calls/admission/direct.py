"""Makes a call for an account that is already authenticated, such as a person signed in to the admin."""

from typing import Any

from django.conf import settings

from skills_app.calls.admission.stages import Admission
from skills_app.calls.checks.identity import Identity
from skills_app.calls.errors import unauthenticated
from skills_app.calls.requests import CallRequest, new_call
from skills_app.calls.runtime import Runtime
from skills_app.formats.jsontext import parsed
from skills_app.infra import large_payloads
from skills_app.limits import request_too_large


async def call_as(runtime: Runtime, account_id: int, request: CallRequest) -> dict[str, Any]:
    call = new_call(request)
    with call.stage("authenticate"):
        snapshot = await runtime.catalog.current()
        if (caller := snapshot.callers.get(account_id)) is None:
            raise unauthenticated()
    if len(request.body) > settings.LIMITS.input_bytes:
        request.malformed = request_too_large(settings.LIMITS.input_bytes)
    reply = (await Admission(runtime, Identity(snapshot, caller, None), request, call).answer()).reply
    reply["data"] = await large_payloads.process(reply["data"], parsed, reply["data"])
    return reply
