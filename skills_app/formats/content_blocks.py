"""Packs the blocks of an MCP tool's result for storage beside its data, and checks those of resources and prompts.

A text block usually repeats the data, or one part of it. Such a block is packed as the path to that part, so the text
is stored once, and whatever is masked in the data is masked in the block too.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import Any, NotRequired, TypedDict

import msgspec

from skills_app.formats.embedded_json import with_value
from skills_app.formats.files import content_key
from skills_app.formats.jsontext import as_text, at_pointer, parsed, payload_to_json, pointer
from skills_app.formats.mcp import is_content_block
from skills_app.formats.pauses import give_way

Block = dict[str, Any]

_MAX_PARTS = 1000
# These give no spaces, spaces on one line, and the two usual indents.
_INDENTS = (-1, 0, 2, 4)


class PackedBlock(TypedDict):
    # The block. It has no text if the text can be written again from the data.
    block: Block
    # Whether the reply's `content` has the block. MCP clients get every block.
    in_content: bool
    # The part of the data that the text repeats, as a JSON Pointer, and its indent if the text is that part's JSON.
    path: NotRequired[str]
    indent: NotRequired[int]


def holds_contents(data: Any) -> bool:
    """Returns whether the data is what reading a resource gives. A client refuses anything else."""
    return isinstance(data, dict) and isinstance(found := data.get("contents"), list) and all(map(_is_content, found))


def _is_content(item: Any) -> bool:
    has_uri = isinstance(item, dict) and isinstance(item.get("uri"), str)
    return has_uri and (isinstance(item.get("text"), str) or content_key(item) == "blob")


def holds_messages(data: Any) -> bool:
    """Returns whether the data is what getting a prompt gives."""
    return isinstance(data, dict) and isinstance(found := data.get("messages"), list) and all(map(_is_message, found))


def _is_message(item: Any) -> bool:
    return (
        isinstance(item, dict) and item.get("role") in ("user", "assistant") and is_content_block(item.get("content"))
    )


def _parts_of(data: Any) -> Iterator[tuple[str, Any, bool]]:
    """Yields each part that a block may repeat: its path, its value, and whether it is the result or an item of it."""
    yield "", data, True
    if isinstance(data, dict):
        # Servers wrap a result that is not an object as {"result": ...}.
        is_wrapped = list(data) == ["result"]
        yield from ((pointer([key]), value, is_wrapped) for key, value in islice(data.items(), _MAX_PARTS))
    path, items = ("/result", data["result"]) if isinstance(data, dict) and list(data) == ["result"] else ("", data)
    if isinstance(items, list):
        yield from ((f"{path}/{index}", item, True) for index, item in enumerate(items[:_MAX_PARTS]))


def _as_json(value: Any, indent: int) -> str:
    text = payload_to_json(value)
    return (text if indent < 0 else msgspec.json.format(text, indent=indent)).decode()


def _likely_indents(text: str) -> tuple[int, ...]:
    return _INDENTS[:2] if text[1:2] != "\n" else _INDENTS[3:] if text[2:5] == "   " else _INDENTS[2:3]


def pack(block: Block, parsed_text: Any, data: Any) -> PackedBlock:
    """Packs a block. `parsed_text` is its text, parsed if it is a JSON object or array."""
    if block["type"] == "text":
        text, bare = block["text"], {key: value for key, value in block.items() if key != "text"}
        for path, part, is_result in _parts_of(data):
            give_way()
            if part == parsed_text or (not isinstance(part, dict | list) and as_text(part) == text):
                packed = PackedBlock(block=bare, in_content=not is_result, path=path)
                if not isinstance(part, dict | list):
                    return packed
                indent = next((each for each in _likely_indents(text) if _as_json(part, each) == text), None)
                return packed | {"block": block} if indent is None else packed | {"indent": indent}
    return PackedBlock(block=block, in_content=True)


def _part_at(data: Any, path: str) -> Any:
    """Returns the part of the data at `path`. If masking has removed that path, it returns the nearest part above."""
    try:
        return at_pointer(data, path)
    except LookupError:
        return _part_at(data, path.rpartition("/")[0])


def following(packed: PackedBlock, data: Any) -> PackedBlock:
    """Updates a block that repeats a part of the data, after that data has been masked."""
    if "path" not in packed or "text" not in packed["block"]:
        return packed
    text = with_value(packed["block"]["text"], _part_at(data, packed["path"]))
    return packed | {"block": packed["block"] | {"text": text}}


def unpack(packed: PackedBlock, data: Any) -> Block:
    if "path" not in packed or "text" in packed["block"]:
        return packed["block"]
    part = _part_at(data, packed["path"])
    return packed["block"] | {"text": _as_json(part, packed["indent"]) if "indent" in packed else as_text(part)}


def blocks_beside_data(packed: Iterable[PackedBlock]) -> list[Block]:
    """Returns the blocks that repeat no part of the data."""
    return [each["block"] for each in packed if "path" not in each]


def _unpack_all(packed: list[PackedBlock], data: Any) -> list[Block]:
    """Parses data that is still JSON text, unless the blocks need only that text."""
    if any(
        "path" in each and "text" not in each["block"] and (each["path"] or "indent" not in each) for each in packed
    ):
        data = parsed(data)
    return [unpack(each, data) for each in packed]


class ReplyWithBlocks(dict[str, Any]):
    """The reply of an MCP tool. All its blocks are in an attribute, because only MCP clients are sent them."""

    def __init__(self, reply: dict[str, Any]) -> None:
        super().__init__(reply)
        self._packed: list[PackedBlock] = self.pop("blocks")
        if content := _unpack_all([each for each in self._packed if each["in_content"]], self["data"]):
            self["content"] = content

    @property
    def blocks_beside_data(self) -> list[Block]:
        return blocks_beside_data(self._packed)

    @cached_property
    def blocks(self) -> list[Block]:
        return _unpack_all(self._packed, self["data"])
