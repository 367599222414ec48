"""Cuts a reply to its size budget, and gives the rest of the stored result in parts.

A result is stored whole, and cut for each request. So a cursor is all the state that reading on needs.
"""

import base64
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from msgspec import Raw

from skills_app.calls.snapshot.entries import Snapshot
from skills_app.errors import Code, SkillwardError
from skills_app.formats.content_blocks import Block, ReplyWithBlocks
from skills_app.formats.json_parts import Position, cut, size_of
from skills_app.formats.jsontext import parsed, to_json
from skills_app.infra import large_payloads
from skills_app.infra.encryption import original_secret_key, sign
from skills_app.messages import msg, shorten

MAX_SELECT_LENGTH = 1000
_SIGNATURE_LENGTH = 8
_CHANGED = msg("A rule has changed the result since this cursor was given.")


@dataclass(frozen=True)
class _ResultCursor:
    max_chars: int
    position: Position = ()
    # The size of the value that the position is in. If a rule has changed that since, the position is wrong.
    size: int = 0
    select: str = ""
    # Whether an MCP tool's further texts follow the data, and whether the position is already in them.
    has_texts: bool = False
    in_texts: bool = False

    def as_text(self, call_id: str) -> str:
        packed = base64.urlsafe_b64encode(msgspec.msgpack.encode(list(vars(self).values()))).decode().rstrip("=")
        return packed + _signature(call_id, packed)

    @classmethod
    def from_text(cls, text: str, call_id: str) -> "_ResultCursor":
        packed = text[:-_SIGNATURE_LENGTH]
        if not text.isascii() or text[-_SIGNATURE_LENGTH:] != _signature(call_id, packed):
            raise _bad_cursor(msg("That is no cursor of this call's result."))
        return cls(*msgspec.msgpack.decode(base64.urlsafe_b64decode(packed + "==")))


def _signature(call_id: str, packed: str) -> str:
    """It catches a cursor that a model has miscopied, which would otherwise give a wrong part."""
    return sign("cursor", call_id, packed, key=original_secret_key())[:_SIGNATURE_LENGTH]


def _bad_cursor(cause: str) -> SkillwardError:
    return SkillwardError(Code.BAD_REQUEST, cause, msg("Send the latest `next` exactly, or no cursor to start again."))


def smallest(*budgets: int | None) -> int | None:
    return min(filter(None, budgets), default=None)


def _budget_of(snapshot: Snapshot, reply: dict[str, Any], asked: int | None) -> int | None:
    metadata = reply["execution_metadata"]
    version = snapshot.version(metadata["skill_name"], metadata["skill_version"])
    return smallest(version.manifest.max_chars, asked) if version and version.manifest.max_chars else asked


async def within_budget(snapshot: Snapshot, reply: dict[str, Any], asked: int | None) -> dict[str, Any]:
    """Returns the reply, or its first part if it is past the skill's budget or the one that the request has `asked`."""
    if reply["status_code"] != 200 or not (max_chars := _budget_of(snapshot, reply, asked)):
        return reply
    return await large_payloads.process([reply["data"], reply.get("content")], _first_part, reply, max_chars)


def _text_of(block: Block) -> str:
    """Returns the text of a block that a model reads, or "" for a file."""
    if block["type"] == "resource":
        return str(block["resource"].get("text", ""))
    return str(block["text"]) if block["type"] == "text" else to_json(block) if block["type"] == "resource_link" else ""


def _further_blocks(reply: dict[str, Any]) -> list[Block]:
    return reply.blocks_beside_data if isinstance(reply, ReplyWithBlocks) else []


def _first_part(reply: dict[str, Any], max_chars: int) -> dict[str, Any]:
    blocks, metadata = _further_blocks(reply), reply["execution_metadata"]
    in_texts = sum(len(_text_of(block)) for block in blocks)
    if isinstance(reply["data"], Raw) and len(reply["data"]) + in_texts <= max_chars:
        return reply
    if (total := (size := size_of(data := parsed(reply["data"]))) + in_texts) <= max_chars:
        return reply
    # Short texts stay in the first reply, since they may say what the data means.
    has_texts = in_texts > max_chars // 2
    part = cut(data, max_chars - (0 if has_texts else in_texts))
    if (following := _after(_ResultCursor(max_chars, size=size, has_texts=has_texts), part.next)) is None:
        return reply
    # A dry run's example is not kept whole, so it cannot be read on.
    truncated = {
        "total_chars": total,
        "next": None if metadata.get("dry_run") else following.as_text(metadata["call_id"]),
    }
    first = {key: value for key, value in reply.items() if key != "content"}
    if kept := [block for block in blocks if not (has_texts and _text_of(block))]:
        first["content"] = kept
    return first | {"data": part.value, "execution_metadata": metadata | {"truncated": truncated}}


def _after(cursor: _ResultCursor, position: Position | None) -> _ResultCursor | None:
    if position is not None:
        return replace(cursor, position=position)
    return replace(cursor, position=(), in_texts=True) if cursor.has_texts and not cursor.in_texts else None


async def result_part(
    snapshot: Snapshot, reply: dict[str, Any], asked: int | None, cursor: str, select: str
) -> dict[str, Any]:
    """Returns the part of a successful call's result that the cursor or the selection names. Raises SkillwardError."""
    if len(select) > MAX_SELECT_LENGTH:
        cause = msg("The selection is longer than {limit:,} characters.", limit=MAX_SELECT_LENGTH)
        raise SkillwardError(Code.TOO_LARGE, cause, msg("Use a simpler one."))
    budget = _budget_of(snapshot, reply, asked)
    if cursor:
        at = _ResultCursor.from_text(cursor, reply["execution_metadata"]["call_id"])
        if select not in ("", at.select):
            cause = msg("The cursor is not from this selection.")
            raise SkillwardError(Code.BAD_REQUEST, cause, msg("Send only one of the two."))
        at = replace(at, max_chars=smallest(at.max_chars, budget) or 0)
    else:
        at = _ResultCursor(
            budget or 0, select=select, has_texts=not select and any(map(_text_of, _further_blocks(reply)))
        )
    if at.select:  # A selection may be slow even on a small result.
        return await large_payloads.run(_part_at, reply, at)
    return await large_payloads.process([reply["data"], reply.get("content")], _part_at, reply, at)


def _part_at(reply: dict[str, Any], at: _ResultCursor) -> dict[str, Any]:
    whole = list(filter(None, map(_text_of, _further_blocks(reply)))) if at.in_texts else parsed(reply["data"])
    if at.select:
        from skills_app.calls.results.selection import select_from

        whole = select_from(whole, at.select)
    total = size_of(whole)
    if at.position and at.size != total:
        raise _bad_cursor(_CHANGED)
    try:
        part = cut(whole, at.max_chars or total, at.position)
    except LookupError:  # Masks can change the shape and leave the size the same.
        raise _bad_cursor(_CHANGED) from None
    following = _after(replace(at, size=total), part.next)
    return {
        "data": None if at.in_texts else part.value,
        **({"texts": part.value} if at.in_texts else {}),
        "next": following and following.as_text(reply["execution_metadata"]["call_id"]),
        "continues": part.continues,
        "total_chars": total,
        **({"hint": _shape_of(parsed(reply["data"]))} if at.select and whole is None else {}),
    }


def _shape_of(data: Any) -> str:
    """A name that the result lacks selects null, which would look like an answer."""
    if isinstance(data, dict):
        return msg("Nothing was selected. The result has the keys: {keys}", keys=shorten(", ".join(data), 300))
    start = "[0]" if isinstance(data, list) else "@"
    return msg("Nothing was selected. The result is no object, so begin with {start}.", start=start)
