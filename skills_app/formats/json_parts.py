"""Cuts a JSON value into parts of a limited size. Each part is valid JSON, with the shape of the whole.

A list is cut between its items, and an object between its fields. An item or a text is itself cut only if no part
could hold it whole. A file's base64 is neither counted nor cut, since a model is not given it as text.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from skills_app.formats.files import content_key
from skills_app.formats.jsontext import payload_to_json, pointer
from skills_app.formats.pauses import give_way

# The number of a member at each level, and last, in a text, the number of a character.
Position = tuple[int, ...]

_SMALL_FIELD = 100
# A part holds at least this much of a text, even if the keys above that text leave no room.
_MIN_TEXT = 16
_FILE_KEYS = (b'"base64":', b'"blob":', b'"mimeType":')


class JsonPart(NamedTuple):
    value: Any
    # Where the following part begins, or None after the last part.
    next: Position | None
    # The JSON Pointer of the innermost value that an earlier part has begun, or None for the first part.
    continues: str | None


def size_of(value: Any) -> int:
    """Returns the number of characters in the value's JSON, without the contents of its files."""
    text = payload_to_json(value)
    size = len(text) if text.isascii() else len(text.decode())
    return size - _size_of_files(value) if any(key in text for key in _FILE_KEYS) else size


def _size_of_files(value: Any) -> int:
    if isinstance(value, dict):
        key = content_key(value)
        return (len(value[key]) if key else 0) + sum(map(_size_of_files, value.values()))
    return sum(map(_size_of_files, value)) if isinstance(value, list) else 0


def cut(value: Any, max_chars: int, start: Position = ()) -> JsonPart:
    """Returns the part that begins at `start`. Raises LookupError if the value has no such position."""
    if not start and (not _can_be_cut(value) or size_of(value) <= max_chars):
        return JsonPart(value, None, None)
    continued = list[str | int]()
    part, following = _take(value, start, max_chars, max_chars, continued)
    return JsonPart(part, following, pointer(continued) if start else None)


def _can_be_cut(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value) and not content_key(value)
    return isinstance(value, list | str) and bool(value)


def _in_order(fields: dict[str, Any]) -> list[str]:
    """Puts small fields first, so that the first part has the total or the cursor that follows a long list."""
    sizes = {key: size_of(value) for key, value in fields.items()}
    whole = sum(sizes.values())
    return sorted(fields, key=lambda key: sizes[key] > _SMALL_FIELD and 1 + (sizes[key] * 10 > whole))


def _take(
    value: Any, start: Sequence[int], room: int, max_room: int, continued: list[str | int]
) -> tuple[Any, Position | None]:
    """Takes what fits in `room`, and returns it with the position after it.

    `max_room` is the room that the value would have in a part of its own. With that much, something is always taken.
    """
    if not _can_be_cut(value) or (first := start[0] if start else 0) >= len(value):
        raise LookupError(start)
    if isinstance(value, str):
        text = _start_of_text(value[first : first + max(room, _MIN_TEXT)], room, must_take=room == max_room)
        return text, (first + len(text),) if first + len(text) < len(value) else None
    is_object = isinstance(value, dict)
    keys: Sequence[Any] = _in_order(value) if is_object else range(len(value))
    following: Position | None = None
    taken, room, max_room = dict[Any, Any](), room - len("{}"), max_room - len("{}")
    for index in range(first, len(value)):
        give_way()
        member, within = value[key := keys[index]], tuple(start[1:]) if index == first else ()
        name_size = size_of(key) + len(":") if is_object else 0
        own_room, own_max_room = room - name_size - bool(taken), max_room - name_size
        if within:
            continued.append(key)
        elif (size := size_of(member)) <= own_room or (own_room == own_max_room and not _can_be_cut(member)):
            taken[key], room = member, own_room - size
            continue
        else:
            # Only a list that is a field is cut although a later part could hold it whole.
            needs_cutting = size > own_max_room or (is_object and isinstance(member, list))
            if not (needs_cutting and _can_be_cut(member)) or (taken and not is_object):
                following = (index,)
                break
        part, rest = _take(member, within, own_room, own_max_room, continued)
        if part:
            taken[key], room = part, own_room - size_of(part)
        if rest is not None:
            following = (index, *rest) if part else (index,)
            break
    return taken if is_object else list(taken.values()), following


def _start_of_text(text: str, room: int, *, must_take: bool) -> str:
    """Returns as much of the text as fits. It ends after a line, if one ends near the limit."""
    kept = text
    while kept and (size := size_of(kept)) > room:
        kept = kept[: max(len(kept) * room // size, len(kept) - (size - room), 0) if room > 0 else 0]
    if not kept:
        return text[:_MIN_TEXT] if must_take else ""
    line_end = kept.rfind("\n") + 1
    return kept[:line_end] if kept != text and line_end > len(kept) * 0.8 else kept
