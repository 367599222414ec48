"""Turns a call's reply into an MCP tool result."""

from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from policies.approvers import USER
from policies.rules import CompiledRule
from skills_app.errors import SkillwardError
from skills_app.formats import mcp
from skills_app.formats.jsontext import checked_to_json
from skills_app.formats.pauses import give_way
from skills_app.gateway.mcp.content import ToolResult, how_to_read_on, succeeded, text_block
from skills_app.manifests.manifest import Manifest
from skills_app.messages import as_sentence, joined, msg
from skills_app.models.holds import Hold

_JOINED = msg("An identical call was already under way, so this one joined it. No second call was made.")


def refused(error: SkillwardError) -> ToolResult:
    """Builds the result of a request that was refused before it became a call."""
    return _failure(error.as_body())


def ended(reply: dict[str, Any], manifest: Manifest | None, may_have_schema: bool) -> ToolResult:
    return _with_facts(_failure(reply) if reply["error"] else succeeded(reply, manifest, may_have_schema), reply)


def part_of_result(reply: dict[str, Any], part: dict[str, Any]) -> ToolResult:
    """Builds the result of reading on in a result, or of selecting from it."""
    metadata = reply["execution_metadata"]
    result = succeeded({"data": part, "execution_metadata": {"call_id": metadata["call_id"]}}, None)
    note = how_to_read_on(metadata["call_id"], part["next"]) if part["next"] else msg("Nothing more follows.")
    result["content"].append(text_block(note))
    return _with_facts(result, reply)


def ended_as_text(reply: dict[str, Any], manifest: Manifest | None, may_have_schema: bool) -> ToolResult:
    """Like `ended`, but also writes the large parts as JSON, so that the event loop has only to copy them."""
    result = ended(reply, manifest, may_have_schema)
    give_way()
    return result | {
        key: Raw(checked_to_json(result[key])) for key in ("content", "structuredContent") if key in result
    }


def pending(
    reply: dict[str, Any], holds: Sequence[Hold], rules: Sequence[CompiledRule], *, is_collecting: bool
) -> ToolResult:
    """Builds the result of a call that has not ended.

    A skill's own tool gives an error, since clients refuse a success that lacks the tool's output. Collecting gives
    none, since some clients stop an agent whose tool fails twice.
    """
    metadata = reply["execution_metadata"]
    if metadata["state"] == "awaiting_approval":
        status = msg("The call is pending: it waits for a person's approval.")
        holding = [rule for rule in rules if any(hold.rule == rule.name for hold in holds)]
        reasons = (as_sentence(text) for rule in holding for text in (rule.message, rule.suggestion) if text)
        status = joined((status, *dict.fromkeys(reasons), _what_to_tell(holds, metadata["url"])))
    else:
        status = msg("The call is pending: it has not ended yet.")
    advice = msg(
        'Do not make it again. Collect it with {tool}, giving {{"call_id": "{id}"}}.',
        tool=mcp.RESULT_TOOL,
        id=metadata["call_id"],
    )
    return _with_facts({"content": [text_block(joined((status, advice)))], "isError": not is_collecting}, reply)


def _what_to_tell(holds: Sequence[Hold], url: str) -> str:
    if any(USER in hold.approvers for hold in holds):
        return msg("Ask the user to open {url} and confirm it there. You cannot confirm it for them.", url=url)
    return joined((msg("Tell the user so."), msg("An approver can open {url} to decide it.", url=url)))


def _with_facts(result: ToolResult, reply: dict[str, Any]) -> ToolResult:
    metadata = reply["execution_metadata"]
    if metadata.get("joined"):
        result["content"].append(text_block(_JOINED))
    facts = {"status_code": reply["status_code"], "error": reply["error"], "execution_metadata": metadata}
    return result | {"_meta": {"skillward/reply": facts}}


def _failure(reply: dict[str, Any]) -> ToolResult:
    """Builds an error result. It has no structured content, which some clients would check against the schema."""
    error = reply["error"]
    text = f"{error['code']}: {reply['error_message']}\nSuggestion: {reply['suggestion']}"
    if "retry_after" in error:
        text += "\n" + msg("It may be tried again in {seconds} seconds.", seconds=error["retry_after"])
    return {"content": [text_block(text)], "isError": True}
