"""Splits an endpoint into its parts: text, `${VARIABLE}` and `{input}`."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

_PLACEHOLDER = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}|(?<!\$)\{([^{}/]+)\}")


@dataclass(frozen=True)
class EndpointPart:
    kind: Literal["text", "variable", "input"]
    value: str
    place: Literal["origin", "path", "query"]


@lru_cache(maxsize=4096)
def parse_endpoint(endpoint: str) -> tuple[EndpointPart, ...]:
    parts, position = [], 0
    for match in _PLACEHOLDER.finditer(endpoint):
        if text := endpoint[position : match.start()]:
            parts.append(EndpointPart("text", text, _place_after(endpoint[:position])))
        place = _place_after(endpoint[: match.start()])
        parts.append(EndpointPart("variable" if match[1] else "input", match[1] or match[2], place))
        position = match.end()
    if text := endpoint[position:]:
        parts.append(EndpointPart("text", text, _place_after(endpoint[:position])))
    return tuple(parts)


def _place_after(before: str) -> Literal["origin", "path", "query"]:
    if "?" in before:
        return "query"
    return "path" if "/" in before.replace("://", "", 1) else "origin"


def origin_of(url: str) -> str:
    """Returns the scheme, host and port as they were written, with variables not filled in."""
    match = re.match(r"(?:[^/?]*://)?[^/?]*", url)
    return match[0] if match else url


def variables_in(endpoint: str) -> list[str]:
    return [part.value for part in parse_endpoint(endpoint) if part.kind == "variable"]


def source_variable(source: str) -> str:
    """Returns the NAME in `env:NAME` or `${NAME}`."""
    return source.removeprefix("env:").strip("${}")
