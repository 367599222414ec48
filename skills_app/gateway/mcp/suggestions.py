"""Rewords suggestions for a model that has only tools, and so can make no HTTP request and set no header.

A stored or translated suggestion is plain text. So a sentence is recognized by the route or header that it names, which
is the same in every language.
"""

import re
from typing import Any

from skills_app.errors import Code
from skills_app.formats import mcp
from skills_app.messages import joined, msg, phrase

_SENTENCE_END = re.compile(r"(?<=[.?]) |(?<=[。？])")
_CALL_ROUTE = r"GET /calls/(?P<id>[0-9a-f-]{36})"
_LIST_ROUTE = "GET /skills"
_PINNED = phrase("Tell the user that a version is chosen by pin=NAME@VERSION in this MCP server's URL.")
_ADD_TOKEN = phrase("The user must then add the consent's token to this client's settings.")
# For each error code: a pattern that finds a sentence, and the sentence that takes its place.
_REPLACEMENTS: dict[str, dict[str, str]] = {
    Code.BAD_REQUEST: {"X-User-ID": phrase("Tell the user that this client's settings must name them.")},
    Code.CONSENT_REQUIRED: {"GET /api/v1/consents": _ADD_TOKEN},
    Code.FORBIDDEN: {
        "X-User-ID": phrase("Tell the user that this client's settings must name no user and hold no consent token."),
        "X-Execution-Mode.*(?P<command>skillward allow .*)": phrase(
            "Tell the user that an operator can run: {command}"
        ),
    },
    Code.IDEMPOTENCY_MISMATCH: {_CALL_ROUTE: phrase('{tool} gives the earlier outcome, with {{"call_id": "{id}"}}.')},
    Code.OUTCOME_UNKNOWN: {
        _CALL_ROUTE: phrase('Send it again only if {tool}, with {{"call_id": "{id}"}}, answers NOT_FOUND.')
    },
    Code.SKILL_DISABLED: {"/skills/": _PINNED},
    Code.SKILL_NOT_FOUND: {"POST /skills/": _PINNED},
}


def suggestion_for_tools(reply: dict[str, Any], *, search_mode: bool, needs_tokens: bool) -> str:
    """Returns a failed call's suggestion. `needs_tokens` is False for a key whose consents apply without a token."""
    code, original = reply["error"]["code"], reply["suggestion"]
    replacements = _REPLACEMENTS.get(code, {})
    if code in (Code.SKILL_DISABLED, Code.SKILL_NOT_FOUND):
        searching = phrase("{finder} lists what you can call.")
        listing = searching if search_mode else phrase("Use another of your tools, or tell the user.")
        replacements = replacements | {_LIST_ROUTE: listing}
    elif code == Code.CONSENT_REQUIRED and not needs_tokens:
        replacements = dict.fromkeys(replacements, phrase("Then call it again."))
    if not any(re.search(pattern, original) for pattern in replacements):
        return str(original)
    return joined(_reworded(sentence, replacements) for sentence in _SENTENCE_END.split(original))


def _reworded(sentence: str, replacements: dict[str, str]) -> str:
    for pattern, template in replacements.items():
        if found := re.search(pattern, sentence):
            return msg(template, tool=mcp.RESULT_TOOL, finder=mcp.FIND_TOOL, **found.groupdict())
    return sentence
