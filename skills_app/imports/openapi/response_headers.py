"""Chooses which of an operation's reply headers reach the caller."""

import contextlib
import re
from collections.abc import Iterable

from skills_app.imports.drafts import SkipError, snake_case
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.parsing import ApiObject, mapping
from skills_app.schemas.sensitive_names import sensitivity_of

_MAX_HEADERS = 50
_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,100}")
# A model needs these to get the next page, to find what it has created, or to make a conditional write.
_USEFUL = re.compile(
    r"total|pagina|paging|cursor|continuation|asyncoperation|entityid|lastmodified"
    r"|\b(links?|location|e-?tag|last-modified|content-range|retry-after|count|(next|per)?pages?|pagesize|next|prev"
    r"|previous|offset|limit|more|marker|truncated|results|records|items|scroll|id)\b"
)
# These describe the caller's sign-in, its quota or the exchange itself.
_NOT_USEFUL = re.compile(
    r"rate-?limit|quota|session|cookie|auth|[cx]srf|signature|nonce|request|correlation|trace|span|\b(amzn?|cf)-"
    r"(?!continuation|next)|activity|client|transaction"
)
_PAGING_PARAMETER = re.compile(r"(^|_)(page|limit|offset|cursor)($|_)")
# Many APIs page with these headers, and do not declare them.
_USUAL_FOR_PAGING = ("Link", "X-Total-Count")


def useful_headers(api: Api, operation: ApiObject, query_names: Iterable[str]) -> list[str]:
    responses = mapping(operation.get("responses"))
    successes = [reply for status, reply in responses.items() if status.startswith(("2", "3"))]
    declared: dict[str, str | None] = {}
    for reply in successes or [responses.get("default")]:
        with contextlib.suppress(SkipError):
            for name, header in mapping(api.resolve(reply).get("headers")).items():
                is_shown = _is_useful(name) and not _is_marked_sensitive(api, header)
                declared.setdefault(name.lower(), name if is_shown else None)
    if any(_PAGING_PARAMETER.search(snake_case(name)) for name in query_names):
        for name in _USUAL_FOR_PAGING:
            declared.setdefault(name.lower(), name)
    return list(filter(None, declared.values()))[:_MAX_HEADERS]


def _is_useful(name: str) -> bool:
    words = snake_case(name).replace("_", "-")
    is_safe = _HEADER_NAME.fullmatch(name) and not sensitivity_of(name) and not _NOT_USEFUL.search(words)
    return bool(is_safe and _USEFUL.search(words))


def _is_marked_sensitive(api: Api, written: ApiObject) -> bool:
    parts = (header := api.resolve(written), api.resolve(header.get("schema")))
    return any(part.get("x-sensitive") is True or part.get("format") == "password" for part in parts)
