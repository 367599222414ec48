"""Lists an MCP server's tools, or probes an upstream. A process that cannot reach it asks a worker that can."""

import asyncio
import contextlib
import json
from dataclasses import asdict, replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from kombu.exceptions import OperationalError as BrokerError

from skills_app.calls.errors import unavailable
from skills_app.calls.queue.broker import send_task
from skills_app.calls.queue.routing import Needs, execution_needs
from skills_app.calls.runtime import Runtime
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import from_json, to_json
from skills_app.infra.clock import now
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg
from skills_app.models import UpstreamRequest
from skills_app.runners.health import probe
from skills_app.runners.mcp.server import McpServer
from skills_app.runners.sql.runner import probe_statement
from skills_app.runners.targets import DestinationAccess, MissingVariableError, resolve_execution
from skills_app.schemas.redaction import Secrets

UPSTREAM_REQUEST_TASK = "skillward.ask_upstream"
_ANSWER_SECONDS = 60
_POLL_SECONDS = 0.05


async def list_tools(runtime: Runtime, execution: Execution, access: DestinationAccess) -> list[dict[str, Any]]:
    """Returns the server's tools. Raises SkillwardError if the server fails or does not answer in time."""
    return await _ask(runtime, "tools", execution, access)


async def find_problem(runtime: Runtime, execution: Execution, access: DestinationAccess) -> str | None:
    """Returns what is wrong with the upstream, or None. Raises SkillwardError if it may not or cannot be contacted."""
    return await _ask(runtime, "problem", execution, access)


async def _list_here(runtime: Runtime, execution: Execution, access: DestinationAccess) -> list[dict[str, Any]]:
    execution = replace(execution, timeout_ms=(_ANSWER_SECONDS - 5) * 1000)
    return await McpServer(execution, access, Secrets()).list_tools(runtime.pools)


async def _probe_here(runtime: Runtime, execution: Execution, access: DestinationAccess) -> str | None:
    if execution.method == "sql":
        return await probe_statement(execution, access)
    if execution.speaks_http:
        return await probe(execution, access, runtime.pools.outbound)
    resolve_execution(execution, access)
    try:
        await _list_here(runtime, execution, access)
    except SkillwardError as error:
        return error.message
    return None


_QUESTIONS = {"tools": _list_here, "problem": _probe_here}


async def _ask(runtime: Runtime, question: str, execution: Execution, access: DestinationAccess) -> Any:
    needs = execution_needs(execution, access.destinations)
    # Only workers start stdio servers.
    may_start = runtime.workers.this or not execution.endpoint.startswith("stdio:")
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_ANSWER_SECONDS):
            if not needs.queue or (may_start and runtime.workers.has_all([needs])):
                return await _QUESTIONS[question](runtime, execution, access)
            await _check_before_sending(runtime, execution, access, needs)
            await runtime.workers.require_served(needs.queue, execution.endpoint)
            request = {"question": question, "execution": asdict(execution), "developer": access.developer}
            return await _ask_a_worker(runtime, needs.queue, to_json(request))
    cause = msg("No answer came within {seconds} seconds.", seconds=_ANSWER_SECONDS)
    raise SkillwardError(Code.TIMEOUT, cause, msg("Check the server, and that a worker serves its queue."))


async def _check_before_sending(
    runtime: Runtime, execution: Execution, access: DestinationAccess, needs: Needs
) -> None:
    try:
        resolve_execution(execution, access)
    except MissingVariableError as missing:
        await runtime.workers.require_variables(needs, missing)


async def _ask_a_worker(runtime: Runtime, queue: str, request: str) -> Any:
    request_id = await runtime.database.run(_store, request)
    try:
        await asyncio.to_thread(_send, queue, request_id)
        while not (text := await runtime.database.run(_answer_to, request_id)):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        await runtime.database.run(UpstreamRequest.objects.filter(pk=request_id).delete)
    if "result" in (answer := json.loads(text)):
        return answer["result"]
    raise SkillwardError.from_body(answer)


def _store(request: str) -> UUID:
    UpstreamRequest.objects.filter(asked_at__lt=now() - timedelta(hours=1)).delete()
    return UpstreamRequest.objects.create(request=request).pk


def _send(queue: str, request_id: UUID) -> None:
    try:
        send_task(UPSTREAM_REQUEST_TASK, queue, str(request_id))
    except BrokerError:
        raise unavailable(msg("Redis cannot be reached.")) from None


def _answer_to(request_id: UUID) -> str:
    return UpstreamRequest.objects.get(pk=request_id).answer


async def answer_request(runtime: Runtime, request_id: str) -> None:
    """Answers another process, unless that has stopped waiting."""
    row = UpstreamRequest.objects.filter(pk=request_id, asked_at__gt=now() - timedelta(seconds=_ANSWER_SECONDS))
    if (stored := await runtime.database.run(row.first)) is None:
        return
    request = from_json(stored.request)
    execution, developer = Execution(**request["execution"]), request["developer"]
    access = DestinationAccess((await runtime.catalog.reread()).destinations, developer and tuple(developer))
    needs = execution_needs(execution, access.destinations)
    try:
        if needs.queue and not runtime.workers.has_all([needs]):
            await _check_before_sending(runtime, execution, access, needs)
            # The queue's workers read it in turn, so the request soon reaches one that has the variables.
            await asyncio.sleep(_POLL_SECONDS)
            await asyncio.to_thread(_send, needs.queue, stored.pk)
            return
        answer: dict[str, Any] = {"result": await _QUESTIONS[request["question"]](runtime, execution, access)}
    except SkillwardError as error:
        answer = error.as_body()
    await runtime.database.run(lambda: row.update(answer=to_json(answer)))
