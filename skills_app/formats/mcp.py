"""The parts of the MCP protocol that Skillward's server and client share."""

import base64
import contextlib
import re
from importlib.metadata import version
from typing import Any

import msgspec

from skills_app.formats.jsontext import JsonError, parse_json

RpcMessage = dict[str, Any]

# This revision has no handshake. Each request names its revision instead.
STATELESS_REVISION = "2026-07-28"
HANDSHAKE_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
REVISION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
IMPLEMENTATION = {"name": "skillward", "version": version("skillward")}
SKILLS_EXTENSION = "io.modelcontextprotocol/skills"
SKILL_SCHEME = "skill://"
ELICIT = "elicitation/create"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_REVISION = -32022
URL_ELICITATION_REQUIRED = -32042

FIND_TOOL, CALL_TOOL, RESULT_TOOL = BUILT_IN_TOOLS = "skillward_find", "skillward_call", "skillward_result"
# The endpoint of an MCP server that workers start as a process. It is also the name of the destination.
STDIO = re.compile(r"stdio:[a-z][a-z0-9_-]{0,63}")

_ENCODED = re.compile(r"=\?base64\?(.*)\?=")
_SURROGATE_ESCAPE = re.compile(rb"\\ud[89a-f]", re.IGNORECASE)
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)
_NAME_PARAMS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NAME_PARAMS |= dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")
_ENVELOPE_LEVELS = 4
_MAX_LIST_LEVELS = 200
_TEXT_FIELDS = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
}


def header_value(text: str) -> str:
    """Encodes text for an MCP header, in base64 if a header cannot carry the text as it is."""
    if text.isascii() and text.isprintable() and text == text.strip() and not _ENCODED.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def header_matches(value: str | None, text: str) -> bool:
    return value in (header_value(text), f"=?base64?{base64.b64encode(text.encode()).decode()}?=")


def routing_name(method: str, params: dict[str, Any]) -> Any:
    """Returns the value that the header Mcp-Name must repeat, or None if the method needs no such header."""
    return params.get(_NAME_PARAMS.get(method, ""))


def is_content_block(block: Any) -> bool:
    """Returns whether the value is a well-formed block of a tool result's `content`."""
    if not isinstance(block, dict) or not isinstance(kind := block.get("type"), str):
        return False
    if kind == "resource":
        return isinstance(block.get("resource"), dict) and isinstance(block["resource"].get("uri"), str)
    return kind in _TEXT_FIELDS and all(isinstance(block.get(name), str) for name in _TEXT_FIELDS[kind])


def response_to(request: RpcMessage, outcome: dict[str, Any]) -> RpcMessage:
    """`outcome` has the `result` or the `error`, as the next three functions give it."""
    return {"jsonrpc": "2.0", "id": request["id"], **outcome}


def refused(reason: str, code: int = INVALID_REQUEST) -> dict[str, Any]:
    return {"error": {"code": code, "message": reason}}


def unasked(request: RpcMessage) -> dict[str, Any]:
    """Answers a server's request that no client can be asked."""
    is_ping = request["method"] == "ping"
    return {"result": {}} if is_ping else refused("The caller's client cannot be asked this.", METHOD_NOT_FOUND)


def unanswered(request: RpcMessage) -> dict[str, Any]:
    """Answers a server's request to which the client gave no answer."""
    if request["method"] == ELICIT:
        return {"result": {"action": "cancel"}}
    return unasked(request) if request["method"] == "ping" else refused("The caller's client gave no answer.")


def cancellation(request_id: str | int) -> RpcMessage:
    params = {"requestId": request_id, "reason": "The client has stopped waiting."}
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}


def is_progress_of(request: RpcMessage, message: RpcMessage) -> bool:
    token, params = request.get("params", {}).get("_meta", {}).get("progressToken"), message.get("params")
    is_progress = message.get("method") == "notifications/progress" and isinstance(params, dict)
    return token is not None and is_progress and message["params"].get("progressToken") == token


def read_messages(text: bytes, max_depth: int, large_bytes: int) -> list[RpcMessage]:
    """Like `parse_messages`, but leaves a large result as a `Raw`, for `parse_result` to parse when its turn comes."""
    if len(text) >= large_bytes:
        with contextlib.suppress(ValueError, RecursionError):
            parts = msgspec.json.decode(_without_lone_surrogates(text), type=dict[str, msgspec.Raw])
            if "method" not in parts and len(result := parts.pop("result", b"")) >= large_bytes:
                return [each | {"result": result} for each in parse_messages(msgspec.json.encode(parts), max_depth)]
    return parse_messages(text, max_depth)


def parse_result(result: Any, max_depth: int) -> Any:
    """Parses a result that `read_messages` left as text. Returns None if it cannot be used."""
    if not isinstance(result, msgspec.Raw):
        return result
    return next((each["result"] for each in parse_messages(b'{"result":%b}' % result, max_depth)), None)


def parse_messages(text: bytes, max_depth: int) -> list[RpcMessage]:
    """Returns the messages that a server sent in one piece, which 2025-03-26 allows to be a batch. Skips other text."""
    try:
        parsed = parse_message(text, max_depth)
    except JsonError:
        return _deep_list_of_tools(text)
    return [each for each in (parsed if isinstance(parsed, list) else [parsed]) if isinstance(each, dict)]


def _deep_list_of_tools(text: bytes) -> list[RpcMessage]:
    """Reads a list of tools past the usual limit on nesting, so that an import skips only the tool that is over it."""
    with contextlib.suppress(JsonError, LookupError, TypeError):
        message = parse_message(text, _MAX_LIST_LEVELS)
        result = message["result"]
        if isinstance(result["tools"], list) and "content" not in result and "structuredContent" not in result:
            return [message]
    return []


def parse_message(text: bytes, max_depth: int) -> Any:
    return parse_json(_without_lone_surrogates(text), max_depth + _ENVELOPE_LEVELS, lenient=True)


def _without_lone_surrogates(text: bytes) -> bytes:
    """JavaScript can cut an emoji in half, so a lone surrogate is replaced rather than refused."""
    if _SURROGATE_ESCAPE.search(text):
        return _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], text)
    return text
