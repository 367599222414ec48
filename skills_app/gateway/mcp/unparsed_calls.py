"""Reads a tool call without parsing the skill's input, so that admission can turn a large one away cheaply."""

import contextlib
from collections.abc import Callable
from typing import Any, Generic, Literal, TypeVar

from msgspec import UNSET, DecodeError, Raw, Struct, field
from msgspec.json import Decoder, encode

from skills_app.formats import mcp
from skills_app.formats.jsontext import JsonError
from skills_app.infra.large_payloads import LARGE_BYTES

T = TypeVar("T")


class UnparsedInput(dict[str, Any]):
    """Stands in a message for a skill's input. To code that does not know this class, it is an empty input."""

    def __init__(self, text: bytes) -> None:
        self.text = text


class _ToolParams(Struct, Generic[T], forbid_unknown_fields=True):
    name: str
    arguments: T
    meta: Raw = field(default=UNSET, name="_meta")  # type: ignore[assignment]


class _ToolCallMessage(Struct, Generic[T], forbid_unknown_fields=True):
    jsonrpc: str
    id: Raw
    method: Literal["tools/call"]
    params: _ToolParams[T]


_DIRECT = Decoder(_ToolCallMessage[Raw])
_IN_SEARCH_MODE = Decoder(_ToolCallMessage[_ToolParams[Raw]])


def read_unparsed_call(body: bytes, parse: Callable[[bytes], Any], *, search_mode: bool) -> Any:
    """Returns what `parse` would, with an UnparsedInput in it. Returns None if the body is no plain call of a skill."""
    with contextlib.suppress(DecodeError, JsonError, RecursionError, UnicodeDecodeError):
        call: Any = (_IN_SEARCH_MODE if search_mode else _DIRECT).decode(body)
        holder, name = call.params.arguments if search_mode else call.params, call.params.name
        text, holder.arguments = bytes(holder.arguments), {}
        calls_a_skill = name == mcp.CALL_TOOL if search_mode else name != mcp.RESULT_TOOL
        if calls_a_skill and text.startswith(b"{") and len(rest := encode(call)) < LARGE_BYTES:
            params = (message := parse(rest))["params"]
            (params["arguments"] if search_mode else params)["arguments"] = UnparsedInput(text)
            return message
    return None
