"""Asks an MCP server for its tools. Only workers start stdio servers, so other processes ask through a worker."""

import asyncio
import contextlib
import json
from dataclasses import replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from celery import current_app
from kombu.exceptions import OperationalError as BrokerError

from policies.destinations import JOBS_QUEUE
from skills_app.calls.errors import unavailable
from skills_app.calls.live import now
from skills_app.calls.runtime import Runtime
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import to_json
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg
from skills_app.models import ToolListing
from skills_app.runners.mcp.server import McpServer
from skills_app.runners.targets import DestinationAccess
from skills_app.schemas.redaction import Secrets

LIST_TOOLS_TASK = "skillward.list_tools"
LISTING_SECONDS = 60
_POLL_SECONDS = 0.05


async def list_tools(
    runtime: Runtime, execution: Execution, access: DestinationAccess, *, on_a_worker: bool = False
) -> list[dict[str, Any]]:
    """Returns the server's tools. Raises SkillwardError if the server fails or does not answer in time."""
    execution = replace(execution, timeout_ms=(LISTING_SECONDS - 5) * 1000)
    server = McpServer(execution, access, Secrets())
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(LISTING_SECONDS):
            if execution.speaks_http or on_a_worker:
                return await server.list_tools(runtime.connections)
            return await _ask_a_worker(runtime, execution.endpoint)
    cause = msg("No list of tools came within {seconds} seconds.", seconds=LISTING_SECONDS)
    raise SkillwardError(Code.TIMEOUT, cause, msg("Check the server and, for stdio, that a worker is running."))


async def _ask_a_worker(runtime: Runtime, endpoint: str) -> list[dict[str, Any]]:
    listing_id = await runtime.database.run(_ask, endpoint)
    while not (text := await runtime.database.run(_take_answer, listing_id)):  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
    if "tools" in (answer := json.loads(text)):
        return answer["tools"]
    raise SkillwardError.from_body(answer)


def _ask(endpoint: str) -> UUID:
    ToolListing.objects.filter(asked_at__lt=now() - timedelta(hours=1)).delete()
    listing_id = ToolListing.objects.create(endpoint=endpoint).pk
    try:
        current_app.send_task(LIST_TOOLS_TASK, (str(listing_id),), queue=JOBS_QUEUE, expires=LISTING_SECONDS)
    except BrokerError:
        raise unavailable(msg("Redis cannot be reached.")) from None
    return listing_id


def _take_answer(listing_id: UUID) -> str:
    if answer := ToolListing.objects.get(pk=listing_id).answer:
        ToolListing.objects.filter(pk=listing_id).delete()
    return answer


async def answer_listing(runtime: Runtime, listing_id: str) -> None:
    """Lists the tools for another process, which has already checked that the destination is allowed."""
    row = ToolListing.objects.filter(pk=listing_id)
    if (listing := await runtime.database.run(row.first)) is None:
        return
    try:
        access = DestinationAccess((await runtime.catalog.reread()).destinations)
        tools = await list_tools(runtime, Execution("mcp", listing.endpoint), access, on_a_worker=True)
        answer: dict[str, Any] = {"tools": tools}
    except SkillwardError as error:
        answer = error.as_body()
    await runtime.database.run(lambda: row.update(answer=to_json(answer)))
