"""Decides in which place of an HTTP request each input goes: the path, the query, a header or the body."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, quote

from skills_app.formats.jsontext import as_text
from skills_app.manifests.bindings import bound_values, refuse_if_needed
from skills_app.manifests.encoding import apply_style, encode_body
from skills_app.manifests.endpoints import parse_endpoint
from skills_app.manifests.manifest import Execution, Manifest
from skills_app.messages import msg
from skills_app.schemas.violations import Violation, invalid_input

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True)
class Placement:
    segments: dict[str, str]
    query: dict[str, Any]
    headers: dict[str, str]
    # The fields of the body, before it is encoded.
    fields: dict[str, Any]
    body: bytes | None
    content_type: str | None


class Layout:
    """Where a manifest's inputs go in a request. It does not depend on their values, so it is cached."""

    def __init__(self, manifest: Manifest) -> None:
        execution, request = manifest.execution, manifest.execution.request
        parts = parse_endpoint(execution.endpoint)
        self.in_endpoint = {part.value: part.place for part in parts if part.kind == "input"}
        self.bindings = {place: request.get(place, {}) for place in ("query", "header", "body")}
        self.bindings["path"] = {name: f"input.{name}" for name in self.in_endpoint} | request.get("path", {})
        self.styles: dict[str, str] = request.get("styles", {})
        self.whole: str = request.get("whole_body", "").removeprefix("input.")
        self.body_format: str = request.get("body_format", "json")
        has_body = execution.method not in ("http_get", "http_delete") and self.body_format != "none" and not self.whole
        # The place for the inputs that no binding names.
        self.rest = "body" if has_body else "query"
        # Maps each bound input to its (place, name) pairs, such as {"city": [("query", "q")]}.
        self.places: dict[str, list[tuple[str, str]]] = {self.whole: []} if self.whole else {}
        # Maps each name whose value the caller does not choose to its place and its source.
        self.fixed: dict[str, tuple[str, Any]] = dict.fromkeys(_names_in_url(execution), ("query", None))
        for place, bound in self.bindings.items():
            for name, source in bound.items():
                if isinstance(source, str) and source.startswith("input."):
                    self.places.setdefault(source.removeprefix("input."), []).append((place, name))
                else:
                    self.fixed[name] = place, source
        self._taken = {place: set(map(str.casefold, bound)) for place, bound in self.bindings.items()}
        self._fixed_anywhere = {_normalised(name) for name, (place, _) in self.fixed.items() if place != "header"}

    def is_bound(self, name: str, place: str) -> bool:
        """Returns whether a server could mistake an input of this name for a bound value. Many servers ignore case."""
        if name in self.fixed or name.casefold() in self._taken[place]:
            return True
        # Many servers also read owner[] as owner.
        spellings = (name, name.partition("[")[0])
        return bool(self._fixed_anywhere) and not self._fixed_anywhere.isdisjoint(map(_normalised, spellings))


def _normalised(name: str) -> str:
    """Gives owner_id and ownerId the same spelling, because many servers treat them as one name."""
    return (name[:1] + name[1:].replace("_", "").replace("-", "")).casefold()


layout_of = lru_cache(maxsize=4096)(Layout)


def _names_in_url(execution: Execution) -> list[str]:
    keys = (execution.auth, *execution.auth.get("also", ()))
    written = parse_qsl(execution.endpoint.partition("?")[2], keep_blank_values=True)
    return [*(name for name, _ in written), *(key["query_name"] for key in keys if "query_name" in key)]


def place_input(manifest: Manifest, given: dict[str, Any], context: dict[str, Any]) -> Placement:
    """Builds a request's parts. An input that would replace a bound value is dropped; a write was refused earlier."""
    execution, layout, sources = manifest.execution, layout_of(manifest), bound_values(given, context)
    in_endpoint, bindings, whole, body_format = layout.in_endpoint, layout.bindings, layout.whole, layout.body_format
    placed: dict[str, dict[str, Any]] = {place: {} for place in bindings}
    for place, bound in bindings.items():
        for name, source in bound.items():
            if isinstance(source, dict):
                placed[place][name] = source["value"]
            elif source in sources:
                styled = apply_style(name, sources[source], layout.styles.get(source.removeprefix("input.")))
                placed[place] |= {k: value for k, value in styled.items() if k == name or not layout.is_bound(k, place)}
            else:
                refuse_if_needed(source)
    unplaced = (name for name in given if name not in layout.places and not layout.is_bound(name, layout.rest))
    placed[layout.rest] |= {name: given[name] for name in unplaced}

    headers = {name: as_text(value) for name, value in placed["header"].items() if value is not None}
    segments = {name: as_text(value) for name, value in placed["path"].items() if value is not None}
    _check_path_and_headers(layout, segments, headers)

    body, content_type = None, None
    sends_empty_body = layout.rest == "body" and not execution.request.get("omit_empty_body")
    if whole and whole in given:
        body, content_type = encode_body(given[whole], body_format)
    elif execution.is_http and (placed["body"] or sends_empty_body):
        body, content_type = encode_body(placed["body"], body_format)
    encoded = {name: quote(segments.get(name, ""), safe="") for name in in_endpoint}
    return Placement(encoded, placed["query"], headers, placed["body"], body, content_type)


def _check_path_and_headers(layout: Layout, segments: dict[str, str], headers: dict[str, str]) -> None:
    violations = []
    for name in sorted(name for name, place in layout.in_endpoint.items() if place == "path"):
        if segments.get(name, "") in ("", ".", ".."):
            field = str(layout.bindings["path"][name]).removeprefix("input.")
            suggestion = msg("Set {field} to the name or id of one item.", field=field)
            problem = msg('is part of a URL path, so it cannot be missing, empty, "." or ".."')
            violations.append(Violation((field,), problem, suggestion))
    for name, value in headers.items():
        if CONTROL_CHARACTER.search(value):
            field = str(layout.bindings["header"][name]).removeprefix("input.")
            suggestion = msg("Write {field} on one line.", field=field)
            problem = msg("is sent as a header, so it cannot hold line breaks")
            violations.append(Violation((field,), problem, suggestion))
    if violations:
        raise invalid_input(violations)
