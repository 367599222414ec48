"""The agents' REST routes. They use a thin async router, because Django's middleware would cost more than a call."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from django.conf import settings
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from skills_app.calls.admission.stages import Admission
from skills_app.calls.cancelling import cancel, cannot_cancel
from skills_app.calls.checks.identity import Identity, user_for_reading
from skills_app.calls.collecting import collect, own_call
from skills_app.calls.errors import as_refusal, disk_full
from skills_app.calls.live import LiveCall, success
from skills_app.calls.requests import new_call
from skills_app.calls.results.size_budget import result_part, within_budget
from skills_app.calls.runtime import current_runtime
from skills_app.errors import Code, SkillwardError
from skills_app.gateway.authentication import authenticate, challenge
from skills_app.gateway.listing import list_skills, read_contract
from skills_app.gateway.mcp.route import serve_mcp
from skills_app.gateway.metrics import serve_metrics
from skills_app.gateway.packages import list_files, read_archive, read_file
from skills_app.gateway.requests import (
    AgentRequest,
    closing_headers,
    read_body,
    read_budget,
    read_call_headers,
    read_user,
    read_wait,
    refuse_repeated_parameters,
    refuse_unknown_parameters,
    room_to_parse,
)
from skills_app.gateway.responses import envelope_response, json_response
from skills_app.messages import msg

Handler = Callable[[Request], Awaitable[Response]]

PATH_ROOTS = frozenset({"skills", "calls", "mcp", "metrics", "healthz", "readyz"})


async def call_skill(request: Request) -> Response:
    runtime, call_request = current_runtime(), read_call_headers(request)
    call = new_call(call_request)
    try:
        with call.stage("authenticate"):
            identity = await authenticate(request)
    except Exception as error:
        return envelope_response(call.error_reply(as_refusal(error)))
    try:
        call_request.body = await read_body(request, settings.LIMITS.input_bytes)
    except SkillwardError as error:
        call_request.malformed = error
    call_request.may_be_turned_away = runtime.throttle.may_turn_away(identity.caller.id, len(call_request.body))
    async with (
        nullcontext() if call_request.may_be_turned_away else room_to_parse(request, identity, call_request.body)
    ):
        answer = await Admission(runtime, identity, call_request, call).answer()
    reply = await within_budget(identity.snapshot, answer.reply, call_request.max_chars)
    return envelope_response(reply, answer.headers)


async def _identity_and_user(request: Request) -> tuple[Identity, str]:
    identity = await authenticate(request)
    return identity, await user_for_reading(current_runtime(), identity, read_user(request.headers))


async def collect_call(request: Request) -> Response:
    wait, max_chars = read_wait(request), read_budget(request.headers)
    identity, user_id = await _identity_and_user(request)
    answer = await collect(current_runtime(), identity, user_id, request.path_params["id"], wait)
    return envelope_response(await within_budget(identity.snapshot, answer.reply, max_chars), answer.headers)


async def read_result(request: Request) -> Response:
    identity, user_id = await _identity_and_user(request)
    refuse_unknown_parameters(query := request.query_params, ("cursor", "select"))
    refuse_repeated_parameters(name for name, _ in query.multi_items())
    max_chars, cursor, select = read_budget(request.headers), query.get("cursor", ""), query.get("select", "")
    reply = (await collect(current_runtime(), identity, user_id, request.path_params["id"], 0)).reply
    if reply["status_code"] != 200:
        return envelope_response(reply)
    return json_response(await result_part(identity.snapshot, reply, max_chars, cursor, select))


async def cancel_call(request: Request) -> Response:
    runtime = current_runtime()
    stored = await own_call(runtime, *await _identity_and_user(request), request.path_params["id"])
    call = (await cancel(runtime, stored.call.id)).call
    if call.error_code != Code.CANCELLED:
        return envelope_response(call.error_reply(cannot_cancel(call)))
    return envelope_response(call.reply(success(None), state="cancelled"))


async def liveness(request: Request) -> Response:
    return json_response({"status": "ok"})


async def readiness(request: Request) -> Response:
    runtime = current_runtime()
    checks = await runtime.readiness_checks()
    ready, causes = all(checks.values()), {} if checks["store"] else {"store": runtime.store.problem}
    if not checks["disk"]:
        causes["disk"] = disk_full().message
    body = {"status": "ok" if ready else "unavailable", "checks": checks, "causes": causes}
    return json_response(body, 200 if ready else 503)


class _MethodRouter:
    """Picks the handler for the request's HTTP method, and turns every failure into the standard error reply."""

    def __init__(self, *served_elsewhere: str, **handlers: Handler) -> None:
        self._handlers, self._methods = handlers, (*handlers, *served_elsewhere)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._handlers.get("GET" if scope["method"] == "HEAD" else scope["method"])
        request = AgentRequest(scope, receive, send)
        try:
            response = await (handler or self._refuse)(request)
        except Exception as error:
            response = envelope_response(LiveCall().error_reply(as_refusal(error)))
        if response.status_code == 401:
            response.headers["WWW-Authenticate"] = challenge(request)
        if closing := await closing_headers(request):
            response.headers.update(closing)
        await response(scope, receive, send)

    async def _refuse(self, request: Request) -> Response:
        if request.method == "GET" and self._handlers.get("POST") is serve_mcp:
            await authenticate(request)  # Some clients send a GET first, to learn whether they must sign in.
        allowed = ", ".join(self._methods)
        if not allowed:
            suggestion = msg("Call POST /skills/NAME or /skills/NAME/VERSION, with no slash at the end.")
            raise SkillwardError(Code.NOT_FOUND, msg("There is no such route."), suggestion)
        cause, suggestion = msg("This route does not take that method."), msg("Use {allowed}.", allowed=allowed)
        error = SkillwardError(Code.BAD_REQUEST, cause, suggestion, status=405)
        return envelope_response(LiveCall().error_reply(error), {"Allow": allowed})


router = Router(
    [
        Route("/mcp", _MethodRouter(POST=serve_mcp)),
        Route("/skills/{name}", _MethodRouter(POST=call_skill, GET=read_contract)),
        Route("/skills/{name}/files", _MethodRouter(GET=list_files)),
        Route("/skills/{name}/archive", _MethodRouter(GET=read_archive)),
        Route("/skills/{name}/{version}", _MethodRouter(POST=call_skill, GET=read_contract)),
        Route("/skills", _MethodRouter("POST", GET=list_skills)),
        Route("/calls/{id}", _MethodRouter(GET=collect_call)),
        Route("/calls/{id}/result", _MethodRouter(GET=read_result)),
        Route("/calls/{id}/cancel", _MethodRouter(POST=cancel_call)),
        Route("/skills/{name}/files/{path:path}", _MethodRouter(GET=read_file)),
        Route("/mcp/", _MethodRouter(POST=serve_mcp)),
        Route("/mcp/{toolset}", _MethodRouter(POST=serve_mcp)),
        Route("/mcp/{toolset}/", _MethodRouter(POST=serve_mcp)),
        Route("/metrics", _MethodRouter(GET=serve_metrics)),
        Route("/healthz", _MethodRouter(GET=liveness)),
        Route("/readyz", _MethodRouter(GET=readiness)),
    ],
    redirect_slashes=False,
    default=_MethodRouter(),
)
