"""Asks an upstream something outside any call. A process that cannot reach the upstream has a worker ask for it."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import asdict
from datetime import timedelta
from functools import partial
from typing import Any
from uuid import UUID

from kombu.exceptions import OperationalError as BrokerError

from skills_app.calls.errors import DATABASE_UNAVAILABLE, unavailable, with_retry
from skills_app.calls.queue.broker import send_task
from skills_app.calls.queue.routing import Needs, execution_needs
from skills_app.calls.runtime import Runtime
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import from_json, to_json
from skills_app.infra.clock import now
from skills_app.infra.encryption import decrypt, encrypt
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg
from skills_app.models import UpstreamRequest
from skills_app.runners.targets import DestinationAccess, MissingVariableError, resolve_execution

UPSTREAM_REQUEST_TASK = "skillward.ask_upstream"
ANSWER_SECONDS = 60
_POLL_SECONDS = 0.05

# It takes the runtime, the execution, the access and keyword arguments. Those and its result must be plain JSON.
# `workers/upstream_requests.py` lists every question.
Question = Callable[..., Awaitable[Any]]


async def ask(
    runtime: Runtime, question: Question, execution: Execution, access: DestinationAccess, **arguments: Any
) -> Any:
    """Runs `question` in a process that serves the execution's queue and has its variables. Raises SkillwardError."""
    needs = execution_needs(execution, access.destinations)
    # Only workers start stdio servers.
    may_start = runtime.workers.this or not execution.endpoint.startswith("stdio:")
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(ANSWER_SECONDS):
            if not needs.queue or (may_start and runtime.workers.has_all([needs])):
                return await question(runtime, execution, access, **arguments)
            await _check_before_sending(runtime, execution, access, needs)
            await runtime.workers.require_served(needs.queue, execution.endpoint)
            request = {"question": question.__name__, "execution": asdict(execution), "arguments": arguments}
            return await _ask_a_worker(runtime, needs.queue, to_json(request | {"developer": access.developer}))
    cause = msg("No answer came within {seconds} seconds.", seconds=ANSWER_SECONDS)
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
        # An outage of the database must not lose the answer, which may hold a token that cannot be asked for again.
        while not (text := await with_retry(partial(runtime.database.run, _answer_to, request_id))):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
    finally:
        with contextlib.suppress(*DATABASE_UNAVAILABLE):
            await runtime.database.run(UpstreamRequest.objects.filter(pk=request_id).delete)
    if "result" in (answer := json.loads(text)):
        return answer["result"]
    raise SkillwardError.from_body(answer)


def _store(request: str) -> UUID:
    UpstreamRequest.objects.filter(asked_at__lt=now() - timedelta(hours=1)).delete()
    return UpstreamRequest.objects.create(request=encrypt(request)).pk


def _send(queue: str, request_id: UUID) -> None:
    try:
        send_task(UPSTREAM_REQUEST_TASK, queue, str(request_id))
    except BrokerError:
        raise unavailable(msg("Redis cannot be reached.")) from None


def _answer_to(request_id: UUID) -> str:
    answer = UpstreamRequest.objects.get(pk=request_id).answer
    return answer and decrypt(answer)


async def answer(runtime: Runtime, request_id: str, questions: Iterable[Question]) -> None:
    """Answers another process, unless that has stopped waiting."""
    row = UpstreamRequest.objects.filter(pk=request_id, asked_at__gt=now() - timedelta(seconds=ANSWER_SECONDS))
    if (stored := await runtime.database.run(row.first)) is None:
        return
    request = from_json(decrypt(stored.request))
    question = next(each for each in questions if each.__name__ == request["question"])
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
        reply: dict[str, Any] = {"result": await question(runtime, execution, access, **request["arguments"])}
    except SkillwardError as error:
        reply = error.as_body()
    await with_retry(partial(runtime.database.run, lambda: row.update(answer=encrypt(to_json(reply)))))
