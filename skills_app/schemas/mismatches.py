"""Lists where a result differs from its output schema. Nothing here quotes a value of the result."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any

from skills_app.formats.jsontext import Path, pointer
from skills_app.messages import msg, shorten
from skills_app.schemas.fields import declared_name
from skills_app.schemas.first_errors import first_errors
from skills_app.schemas.redaction import MASK, Secrets
from skills_app.schemas.schema import CLOSING_KEYWORDS, Schema
from skills_app.schemas.violations import plausible_branches, problem_of, step_into

MAX_MISMATCHES = 20
# The field name that stands for the whole result.
WHOLE_RESULT = "$"
# The items of a long list often share one fault, which must not crowd out the others.
_MAX_PER_FIELD = 3
_MAX_ERRORS_READ = 1000
_MAX_PATH_LENGTH = 200


@dataclass(frozen=True)
class Mismatch:
    # A JSON Pointer into the result, whose keys may be part of the payload.
    path: str
    message: str
    # The field's name in the schema, such as items[].owner, and the keyword that it broke, or "null" for a null.
    field: str
    keyword: str


def find_mismatches(schema: Schema, data: Any, shown: Any, hidden: Secrets) -> list[Mismatch]:
    """Lists the first mismatches. A path names only what `shown`, the masked copy of `data`, shows."""
    found, counts = list[Mismatch](), Counter[str]()
    errors = first_errors(schema, data, _MAX_ERRORS_READ)
    name_of, last_index = cache(partial(declared_name, schema)), schema.leading_items
    for path, keyword, explain in islice(_problems(errors, data), _MAX_ERRORS_READ):
        alike = tuple([min(step, last_index) if isinstance(step, int) else step for step in path])
        field = name_of(alike) if path else WHOLE_RESULT
        counts[field] += 1
        if counts[field] <= _MAX_PER_FIELD:
            visible = _visible_part(path, shown, hidden)
            message = explain() if len(visible) == len(path) else msg("holds a value that does not match the schema")
            found.append(Mismatch(shorten(pointer(visible), _MAX_PATH_LENGTH), shorten(message, 200), field, keyword))
        if len(found) == MAX_MISMATCHES:
            break
    return found


def _problems(errors: Iterable[Any], data: Any) -> Iterator[tuple[Path, str, Callable[[], str]]]:
    """Yields a function in place of each message, because few of them are ever read."""
    for error in errors:
        keyword, (path, value) = error.kind.name, _located(error, data)
        if keyword == "required":
            yield (*path, error.kind.as_dict()["property"]), keyword, lambda: msg("is required")
        elif keyword in CLOSING_KEYWORDS:
            for name in error.kind.as_dict()["unexpected"]:
                yield (*path, name), "additionalProperties", lambda: msg("is not a known field")
        elif keyword in ("anyOf", "oneOf") and len(branches := plausible_branches(error)) == 1:
            yield from _problems(branches[0], data)
        elif value is None:
            yield path, "null", partial(problem_of, error, "null")
        else:
            yield path, keyword, partial(problem_of, error, msg("the value"))


def _located(error: Any, value: Any) -> tuple[Path, Any]:
    path: list[str | int] = []
    for step in error.instance_path:
        path.append(str(step) if isinstance(value, dict) else step)  # The library gives a key of digits as an index.
        value = step_into(value, path[-1])
    return tuple(path), value


def _visible_part(path: Path, shown: Any, hidden: Secrets) -> Path:
    """Cuts the path where it enters a masked value, because the keys inside that value are masked too."""
    visible: list[str | int] = []
    for step in path:
        if shown == MASK:
            break
        visible.append(hidden.scrub_key(step) if isinstance(step, str) else step)
        shown = step_into(shown, visible[-1])
    return tuple(visible)
