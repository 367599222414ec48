"""Lists what an MCP server offers, or probes an upstream, in whichever process can reach it."""

import contextlib
from dataclasses import replace

from skills_app.calls.connections.live import find_connection
from skills_app.calls.connections.provider_requests import send_to_provider
from skills_app.calls.delegation import ANSWER_SECONDS, answer, ask
from skills_app.calls.runtime import Runtime
from skills_app.errors import SkillwardError
from skills_app.manifests.manifest import Execution, SkillKind
from skills_app.runners.health import probe
from skills_app.runners.mcp import listing
from skills_app.runners.mcp.server import McpServer
from skills_app.runners.sql.runner import probe_statement
from skills_app.runners.targets import DestinationAccess, provider_of, resolve_execution
from skills_app.schemas.redaction import Secrets


async def list_definitions(
    runtime: Runtime, execution: Execution, access: DestinationAccess, kind: SkillKind, user_id: str = ""
) -> listing.Definitions:
    """Returns the server's tools, resources or prompts. Raises SkillwardError if it fails or does not answer in time.

    A server that needs a user's account is asked with the connection of `user_id`.
    """
    return await ask(runtime, _list_here, execution, access, kind=kind.value, user_id=user_id)


async def offers_kind(
    runtime: Runtime, execution: Execution, access: DestinationAccess, kind: SkillKind, user_id: str = ""
) -> bool:
    with contextlib.suppress(SkillwardError):
        return bool(await ask(runtime, _glance_here, execution, access, kind=kind.value, user_id=user_id))
    return False


async def find_problem(runtime: Runtime, execution: Execution, access: DestinationAccess) -> str | None:
    """Returns what is wrong with the upstream, or None. Raises SkillwardError if it may not or cannot be contacted."""
    return await ask(runtime, _probe_here, execution, access)


async def answer_request(runtime: Runtime, request_id: str) -> None:
    await answer(runtime, request_id, (_list_here, _glance_here, _probe_here, send_to_provider))


async def _list_here(
    runtime: Runtime, execution: Execution, access: DestinationAccess, kind: str = SkillKind.TOOL, user_id: str = ""
) -> listing.Definitions:
    server = await _server(runtime, execution, access, user_id)
    return await listing.list_definitions(server, runtime.pools, SkillKind(kind))


async def _glance_here(
    runtime: Runtime, execution: Execution, access: DestinationAccess, kind: str, user_id: str
) -> bool:
    return await listing.has_any(await _server(runtime, execution, access, user_id), runtime.pools, SkillKind(kind))


async def _server(runtime: Runtime, execution: Execution, access: DestinationAccess, user_id: str) -> McpServer:
    execution, connection = replace(execution, timeout_ms=(ANSWER_SECONDS - 5) * 1000), None
    if execution.provider:
        resolve_execution(execution, access)
        await runtime.catalog.current()  # This brings the cached rows up to date.
        provider, scopes = provider_of(execution, access.destinations), execution.auth.get("scopes", ())
        connection = await find_connection(runtime, provider, user_id, scopes)
    return McpServer(execution, access, Secrets(), connection=connection)


async def _probe_here(runtime: Runtime, execution: Execution, access: DestinationAccess) -> str | None:
    if execution.method == "sql":
        return await probe_statement(execution, access)
    if execution.speaks_http:
        return await probe(execution, access, runtime.pools.outbound)
    resolve_execution(execution, access)
    try:
        await _list_here(runtime, execution, access, execution.kind)
    except SkillwardError as error:
        return error.message
    return None
