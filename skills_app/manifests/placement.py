"""Decides in which place of an HTTP request each input goes: the path, query, headers, cookies or body."""

import re
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, unquote

from msgspec import Struct

from skills_app.formats.jsontext import as_text
from skills_app.manifests.bindings import bound_values, refuse_if_needed
from skills_app.manifests.bodies import EncodedBody, encode_fields, encode_multipart, encode_whole
from skills_app.manifests.encoding import apply_style, as_reserved, cookie_header, encode_segment
from skills_app.manifests.endpoints import parse_endpoint
from skills_app.manifests.files import holds_file
from skills_app.manifests.manifest import METHODS_WITH_BODY, PLACES, Execution, Manifest
from skills_app.messages import msg
from skills_app.schemas.violations import Violation, invalid_input

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


class Placement(Struct, frozen=True):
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
        self.bindings = {place: request.get(place, {}) for place in PLACES if place != "path"}
        self.bindings["path"] = {name: f"input.{name}" for name in self.in_endpoint} | request.get("path", {})
        self.styles: dict[str, str] = request.get("styles", {})
        self.whole: str = request.get("whole_body", "").removeprefix("input.")
        self.body_format: str = request.get("body_format", "json")
        self.allow_reserved = frozenset(request.get("allow_reserved", ()))
        self.allow_empty = frozenset(request.get("allow_empty", ()))
        self._multipart_for: list[str] = request.get("multipart_for", [])
        usually_has_body = not execution.is_http or execution.method in METHODS_WITH_BODY
        has_body = usually_has_body and self.body_format != "none" and not self.whole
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
        keys = (execution.auth, *execution.auth.get("also", ()))
        self._taken["cookie"] |= {key["cookie_name"].casefold() for key in keys if "cookie_name" in key}
        self._fixed_anywhere = {_normalised(name) for name, (place, _) in self.fixed.items() if place != "header"}

    def format_for(self, given: dict[str, Any]) -> str:
        """Returns the format of this input's body, which may depend on whether it has a file."""
        has_file = self._multipart_for and any(holds_file(given.get(name)) for name in self._multipart_for)
        return "multipart" if has_file else self.body_format

    def style_for(self, field: str, place: str, given: dict[str, Any]) -> str | None:
        """Returns an input's style. In a body that may be JSON or multipart, styles are for the parts."""
        style = self.styles.get(field)
        if style is None or place != "body":
            return style
        if (body_format := self.format_for(given)) == "multipart":
            return None if style == "json" and holds_file(given.get(field)) else style
        return None if body_format == "json" and self._multipart_for else style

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


def placed_values(manifest: Manifest, given: dict[str, Any], context: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns each place's values. An input that would replace a bound one is dropped; a write was refused earlier."""
    layout, sources = layout_of(manifest), bound_values(given, context)
    placed: dict[str, dict[str, Any]] = {place: {} for place in layout.bindings}
    for place, bound in layout.bindings.items():
        for name, source in bound.items():
            if isinstance(source, dict):
                placed[place][name] = source["value"]
            elif source in sources:
                field = source.removeprefix("input.")
                # A path's style is applied as the value is percent-encoded.
                style = None if place == "path" else layout.style_for(field, place, given)
                styled = apply_style(name, sources[source], style)
                styled = as_reserved(styled) if place == "query" and field in layout.allow_reserved else styled
                placed[place] |= {k: value for k, value in styled.items() if k == name or not layout.is_bound(k, place)}
            else:
                refuse_if_needed(source)
    unplaced = (name for name in given if name not in layout.places and not layout.is_bound(name, layout.rest))
    placed[layout.rest] |= {name: given[name] for name in unplaced}
    return placed


def place_input(manifest: Manifest, given: dict[str, Any], context: dict[str, Any]) -> Placement:
    execution, layout, placed = manifest.execution, layout_of(manifest), placed_values(manifest, given, context)
    violations: list[Violation] = []
    segments = {name: _segment(layout, name, placed["path"].get(name), violations) for name in layout.in_endpoint}
    headers = _headers(layout, placed, violations)
    if violations:
        raise invalid_input(violations)
    if (accept := execution.request.get("accept")) and "accept" not in map(str.lower, headers):
        headers["Accept"] = accept
    encoded = _body(layout, execution.request, given, placed["body"]) if execution.is_http else None
    body, content_type = encoded or (None, None)
    return Placement(segments, placed["query"], headers, placed["body"], body, content_type)


def _segment(layout: Layout, name: str, value: Any, violations: list[Violation]) -> str:
    field = str(layout.bindings["path"][name]).removeprefix("input.")
    style, keeps_slashes = layout.styles.get(field), field in layout.allow_reserved
    if layout.in_endpoint[name] != "path":
        return encode_segment(name, value, style, allow_reserved=False)
    text = encode_segment(name, value, style, allow_reserved=keeps_slashes)
    parts = re.split(r"[/\\]", unquote(text)) if keeps_slashes or style == "file_path" else [text]
    # Without its value, the URL would name the whole collection.
    is_missing = value is None or (not any(parts) and field not in layout.allow_empty)
    if is_missing or "." in parts or ".." in parts:
        suggestion = msg("Set {field} to the name or id of one item.", field=field)
        problem = msg('is part of a URL path, so it cannot be missing, empty, "." or ".."')
        if not is_missing and (len(parts) > 1 or field in layout.allow_empty):
            suggestion = msg("Give {field} as a path from the top folder.", field=field)
            problem = msg('is part of a URL path, so none of its parts can be "." or ".."')
        violations.append(Violation((field,), problem, suggestion))
    return text


def _headers(layout: Layout, placed: dict[str, dict[str, Any]], violations: list[Violation]) -> dict[str, str]:
    headers = {name: as_text(value) for name, value in placed["header"].items() if value is not None}
    for name, value in headers.items():
        if CONTROL_CHARACTER.search(value):
            field = str(layout.bindings["header"].get(name, name)).removeprefix("input.")
            suggestion = msg("Write {field} on one line.", field=field)
            problem = msg("is sent as a header, so it cannot hold line breaks")
            violations.append(Violation((field,), problem, suggestion))
    if placed["cookie"] and (cookies := cookie_header(placed["cookie"])):
        headers["Cookie"] = cookies
    return headers


def _body(layout: Layout, request: dict[str, Any], given: dict[str, Any], fields: dict[str, Any]) -> EncodedBody | None:
    body_format = layout.format_for(given)
    content_type = request.get("content_type", "") if body_format == layout.body_format else ""
    if layout.whole and layout.whole in given:
        return encode_whole(layout.whole, given[layout.whole], body_format, content_type)
    if not fields and (layout.whole or body_format == "none" or request.get("omit_empty_body", layout.rest != "body")):
        return None
    if body_format == "multipart":
        inputs = {name: field for field, places in layout.places.items() for place, name in places if place == "body"}
        return encode_multipart(fields, inputs, request.get("part_types", {}), content_type)
    return encode_fields(fields, body_format, content_type)
