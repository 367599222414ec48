"""Strict JSON: only values that every later stage can store, compare and send unchanged.

A number that a float would round is read as a Decimal, and written with all its digits.
"""

import json
import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from typing import Any

from msgspec.json import Encoder

from skills_app.errors import Code, SkillwardError
from skills_app.formats.exact_numbers import dumps, is_rounded
from skills_app.messages import msg, shorten

Path = tuple[str | int, ...]

_MAX_DIGITS = 1000
_SURROGATE = re.compile("[\ud800-\udfff]")
_COMPACT: dict[str, Any] = {"ensure_ascii": False, "separators": (",", ":"), "allow_nan": False}
_encode_plain = json.JSONEncoder(**_COMPACT).encode


def to_json(value: Any) -> str:
    try:
        return _encode_plain(value)
    except TypeError:
        return dumps(value, **_COMPACT)


def as_floats(value: Any, convert: Callable[[Decimal], float] = float) -> Any:
    """Replaces Decimals with floats, for uses that cannot hold a Decimal: manifests, the catalog's tables and CEL."""
    try:
        _encode_plain(value)
    except TypeError:
        return json.loads(to_json(value), parse_float=lambda text: _as_float(text, convert))
    return value


def _as_float(text: str, convert: Callable[[Decimal], float]) -> float:
    return convert(number) if isinstance(number := _number(text), Decimal) else number


def _plain_text(value: Any) -> str:
    return str.__str__(value)  # Any type but a subclass of str raises TypeError.


# This is many times faster than `to_json`. Use it only for checked values, because it would write NaN as null.
checked_to_json = Encoder(enc_hook=_plain_text, decimal_format="number").encode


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
# This parses text that `to_json` wrote, which needs no checks.
from_json = _LENIENT.decode


def parse_json(source: str | bytes, max_depth: int, *, lenient: bool = False, allow_nul: bool = False) -> Any:
    """Parses and checks JSON. `lenient` allows NUL and repeated keys, for upstreams' replies, which no rule reads."""
    try:
        text = source if isinstance(source, str) else source.decode(json.detect_encoding(source))
        value = (_LENIENT if lenient else _STRICT).decode(text)
    except JsonError:
        raise
    except RecursionError:
        raise TooDeepError(max_depth) from None
    except json.JSONDecodeError as error:
        problem = msg("{cause} at line {line}, column {column}", cause=error.msg, line=error.lineno, column=error.colno)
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


def parse_request_body(body: bytes, max_depth: int) -> Any:
    try:
        return parse_json(body.decode("utf-8-sig"), max_depth)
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
