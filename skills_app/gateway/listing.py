"""The routes at which an agent lists skills and reads their contracts."""

import asyncio
import time

from starlette.requests import Request
from starlette.responses import Response

from skills_app.calls.checks.identity import Identity, audience_for, user_for_reading, user_for_tool_list
from skills_app.calls.checks.routing import Audience, resolve_version
from skills_app.calls.runtime import Runtime, current_runtime
from skills_app.discovery import skills as discovery
from skills_app.errors import Code, SkillwardError
from skills_app.gateway.authentication import authenticate
from skills_app.gateway.requests import (
    read_choice,
    read_id,
    read_list,
    read_number,
    read_user,
    read_wait,
    refuse_repeated_parameters,
    refuse_unknown_parameters,
)
from skills_app.gateway.responses import json_response
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import msg
from skills_app.models import Status

_PARAMETERS = ("kind", "tags", "toolset", "category", "tier", "status", "q", "as", "limit", "cursor", "wait")
_CACHING = {
    "Cache-Control": "private, no-cache",
    "Vary": "Authorization, X-User-ID, X-User-ID-Encoded, X-User-Token, X-User-Consent-Token, X-Skill-Context-ID",
}


def _checked_sentence(text: str) -> str:
    if len(text) > discovery.MAX_SENTENCE_LENGTH:
        cause = msg("The search is longer than {limit:,} characters.", limit=discovery.MAX_SENTENCE_LENGTH)
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Search with one or two sentences."))
    return text.strip()


def _read_query(request: Request) -> discovery.SkillQuery:
    refuse_unknown_parameters(request.query_params, _PARAMETERS)
    refuse_repeated_parameters(name for name, _ in request.query_params.multi_items() if name != "tags")
    if request.query_params.get("toolset") == "":  # A variable that is not set must not list every skill.
        raise SkillwardError(Code.BAD_REQUEST, msg("toolset is empty."), msg("Name a toolset, or leave it out."))
    return discovery.SkillQuery(
        kind=SkillKind(read_choice(request, "kind", tuple(SkillKind), SkillKind.TOOL)),
        category=request.query_params.get("category", ""),
        toolset=request.query_params.get("toolset", ""),
        tier=read_choice(request, "tier", discovery.TIERS),
        tags=frozenset(read_list(request, "tags")),
        status=read_choice(request, "status", Status.values),
        sentence=_checked_sentence(request.query_params.get("q", "")),
        limit=read_number(request, "limit", discovery.DEFAULT_LIMIT, 1, discovery.MAX_LIMIT),
        cursor=request.query_params.get("cursor", ""),
    )


async def _audience(
    runtime: Runtime, identity: Identity, request: Request, name: str | None = None, *, skips_ended: bool = False
) -> Audience:
    named = read_user(request.headers)
    if skips_ended:
        user_id, _ = await user_for_tool_list(runtime, identity, named)
    else:
        user_id = await user_for_reading(runtime, identity, named)
    return await audience_for(runtime, identity, user_id, read_id(request.headers, "X-Skill-Context-ID"), name)


async def list_skills(request: Request) -> Response:
    runtime, identity = current_runtime(), await authenticate(request)
    query, form = _read_query(request), read_choice(request, "as", discovery.FORMATS, "cards")
    if query.kind is SkillKind.PACKAGE and form != "cards":
        cause = msg("A model cannot call a package, so packages have no form {form}.", form=form)
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Leave out as."))
    until = time.monotonic() + read_wait(request)
    # A proxy that compresses a reply makes its ETag weak, by adding W/.
    etags = {tag.strip().removeprefix("W/") for tag in ",".join(request.headers.getlist("if-none-match")).split(",")}
    while True:
        audience = await _audience(runtime, identity, request, skips_ended=query.kind is SkillKind.PACKAGE)
        page = await discovery.find_page(identity.snapshot, audience, query)
        headers = _CACHING | {"ETag": f'"{form}-{page.digest}"'}
        if etags.isdisjoint(("*", headers["ETag"])):
            return json_response(await _rendered(page, form), headers=headers)
        if time.monotonic() >= until:
            return Response(None, 304, headers)
        if runtime.stopping or not runtime.watch_capacity.has_room(identity.caller.name):
            return Response(None, 304, headers | {"Retry-After": "1"})
        with runtime.watch_capacity.holding(identity.caller.name):
            snapshot = await runtime.catalog.watch(identity.snapshot, until - time.monotonic())
        identity = await authenticate(request, snapshot)


_rendering: dict[tuple[discovery.SkillPage, str], asyncio.Task[bytes]] = {}


async def _rendered(page: discovery.SkillPage, form: str) -> bytes:
    """Renders a page on a thread. All the long polls that one change wakes share a single rendering."""
    if (key := (page, form)) not in _rendering:
        _rendering[key] = asyncio.create_task(asyncio.to_thread(discovery.render_page, page, form))
        _rendering[key].add_done_callback(lambda _: _rendering.pop(key))
    return await asyncio.shield(_rendering[key])


async def read_contract(request: Request) -> Response:
    runtime, name = current_runtime(), request.path_params["name"]
    identity = await authenticate(request)
    audience = await _audience(runtime, identity, request, name)
    version = resolve_version(identity.snapshot, audience, name, request.path_params.get("version"))
    return json_response(discovery.contract(version))
