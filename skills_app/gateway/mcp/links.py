"""Offers a missing consent or connection to the user as a URL elicitation, and calls again once it is there."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

from skills_app.calls.checks.users import needs_consent_tokens
from skills_app.calls.live import LiveCall
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.cache import VALID_CONSENTS, agent_and_user
from skills_app.calls.snapshot.connections import key_of_connection
from skills_app.calls.translation import in_users_language
from skills_app.errors import Code
from skills_app.gateway.mcp.cancellation import Cancellation
from skills_app.gateway.mcp.client import McpClient
from skills_app.messages import msg
from skills_app.runners.mcp.features import link_question

# One call may need a consent, then a connection, and then a link of its upstream's.
_MAX_CALLS = 7
_POLL_SECONDS = 0.1


def is_accepted(answer: Any) -> bool:
    return isinstance(answer, dict) and answer.get("action") == "accept"


async def link_for_user(runtime: Runtime, user_id: str, text: str, url: str) -> dict[str, Any]:
    return link_question(await in_users_language(runtime.rows, user_id, text), url)


async def with_links(
    client: McpClient, cancellation: Cancellation, admit: Callable[[], Awaitable[tuple[dict[str, Any], LiveCall]]]
) -> dict[str, Any]:
    """Returns the call's reply. That is the usual refusal if the user declines a link, or is not done in time."""
    runtime, answers = client.runtime, dict[str, Any]()

    async def until(is_done: Callable[[], Awaitable[bool]]) -> bool:
        deadline = time.monotonic() + settings.MCP_WAIT_SECONDS
        while not (cancellation.is_cancelled or runtime.stopping) and time.monotonic() < deadline:
            if await is_done():
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False

    async def are_answered() -> bool:
        answers.update((await runtime.updates.read(call.id_text)).answers)
        return links.keys() <= answers.keys()

    async def has_changed() -> bool:
        return runtime.rows.has_changed(rows, generation)

    for _ in range(_MAX_CALLS):
        generation = runtime.rows.generation
        reply, call = await admit()
        if not (links := await _links_in(runtime, reply, call)) or not runtime.waiting.has_room(call.skill_name):
            break
        answers |= client.given_answers(links)
        with runtime.waiting.holding(call.skill_name):
            if new := {key: link for key, link in links.items() if key not in answers}:
                await client.ask(call.id_text, new)
                await until(are_answered)
            if not all(is_accepted(answers.get(key)) for key in links) or cancellation.is_cancelled:
                break
            # Accepting only opens the page, and the user may still be on it.
            if not (new or ((rows := _rows_to_watch(client, reply, call)) and await until(has_changed))):
                break
        # A key or a grant may have been revoked meanwhile.
        await client.authenticate_again()
    return reply


async def _links_in(runtime: Runtime, reply: dict[str, Any], call: LiveCall) -> dict[str, dict[str, Any]]:
    code, details = (reply["error"]["code"], reply["error"]["details"]) if reply["error"] else ("", [])
    # A workflow whose steps have written must not be called again.
    if any("took_effect" in each for each in details):
        return {}
    links = {}
    for number, detail in enumerate(each for each in details if "url" in each):
        if code == Code.CONSENT_REQUIRED:
            text = msg("Open this page to give the consent that {name} needs.", name=call.skill_name)
            links["skillward/consent"] = await link_for_user(runtime, call.user_id, text, detail["url"])
        elif code == Code.CONNECTION_REQUIRED:
            text = msg("Open this page to connect your account at {provider}.", provider=detail["provider"])
            key = f"skillward/connection/{detail['provider']}"
            links[key] = await link_for_user(runtime, call.user_id, text, detail["url"])
        elif code == Code.UPSTREAM_REJECTED and "step" not in details[0]:
            links[f"skillward/link/{number}"] = link_question(detail["message"], detail["url"])
    return links


def _rows_to_watch(client: McpClient, reply: dict[str, Any], call: LiveCall) -> list[str]:
    """Returns the keys of the cached rows that following the link will change, if that lets the call through."""
    caller, providers = client.identity.caller, client.identity.snapshot.destinations.providers
    if reply["error"]["code"] == Code.CONSENT_REQUIRED:
        is_enough = not needs_consent_tokens(caller, call.user_proof)
        return [VALID_CONSENTS.key(agent_and_user(caller.id, call.user_id))] if is_enough else []
    named = (providers.get(each.get("provider")) for each in reply["error"]["details"])
    return [key_of_connection(provider.id, call.user_id) for provider in named if provider]
