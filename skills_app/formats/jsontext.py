"""Strict JSON: only values that every later stage can store, compare and send unchanged.

A number that a float would round is read as a Decimal, and written with all its digits.
"""

import contextlib
import json
import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.json import Decoder, Encoder

from skills_app.errors import Code, SkillwardError
from skills_app.formats.exact_numbers import dumps, is_rounded
from skills_app.formats.long_json import is_deeper, parse_in_pieces, with_python_floats
from skills_app.messages import msg, shorten

Path = tuple[str | int, ...]
_Writer = Callable[[Any], bytes]

_MAX_DIGITS = 1000
# A text of this length is parsed by msgspec. For a shorter one, the checks around that would cost more than it saves.
_LONG = 1024
_SURROGATE = re.compile("[\ud800-\udfff]")
_COMPACT: dict[str, Any] = {"ensure_ascii": False, "separators": (",", ":"), "allow_nan": False}
_encode_plain = json.JSONEncoder(**_COMPACT).encode


def to_json(value: Any) -> str:
    try:
        return _encode_plain(value)
    except TypeError:
        return dumps(value, **_COMPACT)


def is_same_json(first: Any, second: Any) -> bool:
    """Use it in place of ==, to which 1 is True and 0 is False. As in JSON Schema, 1 and 1.0 are the same."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(is_same_json(value, second[key]) for key, value in first.items())
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(is_same_json, first, second))
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def as_floats(value: Any, convert: Callable[[Decimal], float] = float) -> Any:
    """Replaces Decimals with floats, for uses that cannot hold a Decimal: manifests, the catalog's tables and CEL."""
    try:
        _encode_plain(value)
    except TypeError:
        return json.loads(to_json(value), parse_float=lambda text: _as_float(text, convert))
    return value


def _as_float(text: str, convert: Callable[[Decimal], float]) -> float:
    return convert(number) if isinstance(number := _number(text), Decimal) else number


def has_decimals(value: Any) -> bool:
    return len(checked_to_json(value)) != len(_with_decimals_quoted(value))


def _plain_text(value: Any) -> str:
    return str.__str__(value)  # Any type but a subclass of str raises TypeError.


# This is many times faster than `to_json`. Use it only for checked values, because it would write NaN as null.
checked_to_json = Encoder(enc_hook=_plain_text, decimal_format="number").encode
_with_decimals_quoted = Encoder(enc_hook=_plain_text).encode


def payload_to_json(value: Any) -> bytes:
    """Gives the same as `to_json`, at nearly the speed of `checked_to_json`. It too is only for checked values."""
    return with_python_floats(checked_to_json(value))


sorted_json = Encoder(enc_hook=_plain_text, order="sorted").encode


def canonical_json(value: Any) -> bytes:
    """Gives the same as `json.dumps(value, sort_keys=True, default=str)` for a checked value, in far less time."""
    text = msgspec.json.format(with_python_floats(sorted_json(value)), indent=0)
    if text.isascii() and b"\x7f" not in text:
        return text
    # This escapes the characters that are not ASCII, and then undoes its escaping of backslashes and quotes.
    escaped = json.dumps(text.decode()).encode()[1:-1]
    return escaped.replace(b"\\\\", b"\0").replace(b'\\"', b'"').replace(b"\0", b"\\")


class JsonError(ValueError):
    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.message, self.line = message, line


class TooDeepError(JsonError):
    def __init__(self, limit: int) -> None:
        super().__init__(msg("values are nested more than {limit} levels deep", limit=limit))


def pointer(path: Iterable[str | int]) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def at_pointer(node: Any, text: str) -> Any:
    """Returns the part of `node` that the JSON Pointer `text` names. Raises LookupError if there is none."""
    try:
        for step in text.split("/")[1:]:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (TypeError, ValueError):
        raise LookupError(text) from None
    return node


def as_text(value: Any) -> str:
    """Returns a string unchanged, and any other value as JSON."""
    return value if isinstance(value, str) else to_json(value)


def _number(text: str) -> float | Decimal:
    number = float(text)
    if not math.isfinite(number):
        raise JsonError(msg("{text} is not a finite number", text=shorten(text, 20)))
    if not number or len(text) > _MAX_DIGITS:
        _check_digits(text)
    return Decimal(text) if is_rounded(text, number) else number


def _check_digits(text: str) -> None:
    """Refuses a number such as 1e-999999999, because exact arithmetic on it would stall the validator."""
    if len(text) > _MAX_DIGITS or abs(int(text.lower().partition("e")[2] or 0)) > _MAX_DIGITS:
        raise JsonError(msg("a number has too many digits"))


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if key in result:
            raise JsonError(msg("the key {key!r} is repeated", key=shorten(key, 60)))
        result[key] = value
    return result


_STRICT = json.JSONDecoder(parse_float=_number, parse_constant=_number, object_pairs_hook=_unique)
_LENIENT = json.JSONDecoder(parse_float=_number, parse_constant=_number)
_read_float, _write_float = Decoder(float).decode, Encoder().encode


def _quick_number(text: str) -> float | Decimal:
    """Gives the same as `_number`. Most numbers are short, or are written just as their float would be."""
    if len(text) < 16 and "e" not in text and "E" not in text:
        return float(text)
    return number if _write_float(number := _read_float(text)).decode() == text else _number(text)


_parse_quickly = Decoder(float_hook=_quick_number).decode


def from_json(source: str | bytes) -> Any:
    """Parses text that this module wrote, which needs no checks."""
    if len(source) >= _LONG:
        with contextlib.suppress(ValueError):
            return parse_in_pieces(source.encode() if isinstance(source, str) else source, _parse_quickly)
    return _LENIENT.decode(source if isinstance(source, str) else source.decode())


def parsed(value: Any) -> Any:
    """Returns the value that a `Raw` holds as text, and any other value unchanged."""
    return from_json(bytes(value)) if isinstance(value, Raw) else value


def parse_long_json(
    text: bytes, max_depth: int, *, lenient: bool = False, allow_nul: bool = False, write: _Writer = checked_to_json
) -> Any:
    """Parses a long text of UTF-8. Raises ValueError if it is short or may be faulty, and `parse_json` must decide."""
    if len(text) < _LONG or not (lenient or allow_nul or b"\\u0000" not in text):
        raise ValueError
    try:
        value = parse_in_pieces(text, _parse_quickly)
    except RecursionError:
        raise ValueError from None
    if is_deeper(text, max_depth) or not (lenient or _has_every_key(write(value), text)):
        raise ValueError
    return value


def _has_every_key(written_again: bytes, text: bytes) -> bool:
    """A repeated key is lost in parsing, and its colon with it."""
    colons = text.count(b":") + (text.count(b"\\u003a") + text.count(b"\\u003A") if b"\\" in text else 0)
    return written_again.count(b":") == colons


def parse_json(
    source: str | bytes,
    max_depth: int,
    *,
    lenient: bool = False,
    allow_nul: bool = False,
    write: _Writer = checked_to_json,
) -> Any:
    """Parses and checks JSON. `lenient` allows NUL and repeated keys, for upstreams' replies, which no rule reads.

    A long text is checked by writing its value again. With `write`, the caller can keep what was written.
    """
    if len(source) >= _LONG:
        with contextlib.suppress(ValueError):
            encoded = source.encode() if isinstance(source, str) else source
            return parse_long_json(encoded, max_depth, lenient=lenient, allow_nul=allow_nul, write=write)
    try:
        text = source if isinstance(source, str) else source.decode(json.detect_encoding(source))
        value = (_LENIENT if lenient else _STRICT).decode(text)
    except JsonError:
        raise
    except RecursionError:
        raise TooDeepError(max_depth) from None
    except json.JSONDecodeError as error:
        cause = error.msg.removesuffix(" at")  # Some of Python's messages expect the position to follow.
        problem = msg("{cause} at line {line}, column {column}", cause=cause, line=error.lineno, column=error.colno)
        raise JsonError(problem, error.lineno) from None
    except UnicodeDecodeError:
        raise JsonError(msg("the text is not UTF-8")) from None
    except ValueError:
        raise JsonError(msg("a number has too many digits")) from None
    # The slow check is needed only if the text could hold a NUL (always escaped), a surrogate or too much nesting.
    if "\\u" in text or text.count("{") + text.count("[") > max_depth or _holds_a_surrogate(text):
        check_value(value, max_depth, allow_nul=lenient or allow_nul)
    return value


def _holds_a_surrogate(text: str) -> bool:
    return not text.isascii() and _SURROGATE.search(text) is not None


def check_value(value: Any, max_depth: int, *, allow_nul: bool = False) -> None:
    level, depth = [value], 0
    while level:
        depth += 1
        below: list[Any] = []
        for item in level:
            if isinstance(item, str):
                if not allow_nul and "\0" in item:
                    raise JsonError(msg("a string holds the NUL character"))
                if _holds_a_surrogate(item):
                    raise JsonError(msg("a string holds half of a surrogate pair"))
            elif isinstance(item, dict | list):
                if depth > max_depth:
                    raise TooDeepError(max_depth)
                below.extend(item)
                if isinstance(item, dict):
                    below.extend(item.values())
        level = below


def parse_request_body(body: bytes, max_depth: int, write: _Writer = checked_to_json) -> Any:
    try:
        return parse_json(body.decode("utf-8-sig"), max_depth, write=write)
    except UnicodeDecodeError:
        cause = msg("The request body is not UTF-8.")
        raise SkillwardError(Code.BAD_REQUEST, cause, msg("Encode the JSON as UTF-8.")) from None
    except TooDeepError as error:
        cause = msg("In the request body, {cause}.", cause=error.message)
        raise SkillwardError(Code.TOO_LARGE, cause, msg("Flatten the input.")) from None
    except JsonError as error:
        cause = msg("The request body is not valid JSON: {cause}.", cause=error.message)
        fix = msg('Send one JSON object, such as {{"field": "value"}}, or {{}} when there is nothing to send.')
        raise SkillwardError(Code.BAD_REQUEST, cause, fix) from None
