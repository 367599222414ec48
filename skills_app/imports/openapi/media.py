"""Classifies the media types that a document declares, and reads their examples."""

import contextlib
import re
from collections.abc import Iterable
from typing import Any, TypeGuard

from skills_app.formats.jsontext import JsonError, as_floats, parse_json
from skills_app.imports.drafts import SkipError, text_of
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.parsing import ApiObject, listed, mapping
from skills_app.limits import Limits
from skills_app.manifests.files import bare_type

JSON, FORM, MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"


def is_json(media_type: str) -> bool:
    return bool(re.search(r"(/|/x-|\+)json$|/x-amz-json|^(\*|application)/\*$", bare_type(media_type)))


def is_ndjson(media_type: str) -> bool:
    return bool(re.search(r"[/+-](ndjson|jsonl|json-?lines)$", bare_type(media_type)))


def is_text(media_type: str) -> bool:
    pattern = r"^text/|[/+-](xml|yaml|graphql|sql|javascript|json-seq|toml|sparql-query|jwt)(-|$)"
    return bool(re.search(pattern, bare_type(media_type))) or is_ndjson(media_type)


def is_sendable(media_type: Any) -> TypeGuard[str]:
    """Returns whether this is a media type, or a range of them, that a header can hold."""
    return isinstance(media_type, str) and bool(re.fullmatch(r"[!-~]+/[!-~][ -~]*", media_type))


def preferred_json(media_types: Iterable[str]) -> str | None:
    """Returns application/json if it is there, or else the first JSON type. A range or JSON Patch comes last."""
    candidates = filter(is_json, media_types)
    return min(candidates, key=lambda each: (each != JSON, "*" in each, "json-patch" in each), default=None)


def reply_types(api: Api, operation: ApiObject) -> list[str]:
    """Returns the media types of the operation's successful replies, with the preferred one first."""
    found = listed(operation.get("produces", api.root.get("produces"))) if api.is_swagger else []
    replies = mapping(operation.get("responses"))
    for reply in [each for status, each in replies.items() if status.startswith("2")] or [replies.get("default")]:
        with contextlib.suppress(SkipError):  # Reading the responses adds a note about it.
            found = [*found, *mapping(api.resolve(reply).get("content"))]
    types = list(dict.fromkeys(filter(is_sendable, found)))
    return sorted(types, key=lambda each: each != preferred_json(types))


def accept_header(types: list[str]) -> str:
    """Asks for the types that `reply_types` gave. JSON is preferred, since the output schema describes it."""
    weight = ";q=0.9" if types and is_json(types[0]) else ""
    return ", ".join([*types[:1], *(each + weight for each in types[1:20])])


def examples_in(api: Api, holder: ApiObject) -> list[tuple[str, Any]]:
    """Returns (summary, value) for each example of a parameter or a media type."""
    found = [("", holder[key]) for key in ("example", "x-example") if key in holder]
    for example in map(api.resolve, mapping(holder.get("examples")).values()):
        found += [(text_of(example.get("summary"), 200), example["value"])] if "value" in example else []
    return found


def unquoted(example: Any) -> Any:
    """Parses an example that is JSON inside a string, as many documents write it. Returns other examples unchanged."""
    if isinstance(example, str) and example.lstrip().startswith(("{", "[")):
        with contextlib.suppress(JsonError):
            return as_floats(parse_json(example, Limits.nesting))
    return example
