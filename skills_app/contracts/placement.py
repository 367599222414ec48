"""Decides where in an HTTP request each input goes."""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from skills_app.contracts.encoding import encode_body, in_style
from skills_app.contracts.endpoints import parse_endpoint
from skills_app.contracts.jsontext import as_text
from skills_app.contracts.manifest import Execution
from skills_app.contracts.schemas import Schema, properties_of, required_of
from skills_app.contracts.violations import Violation, invalid_input
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg

CONTEXT_FIELDS = ("user_id", "agent", "context_id", "call_id", "policy_rules")
# Followed by the name of one value that rules provide.
PROVIDED = "context.policy_rules."
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True)
class Placement:
    segments: dict[str, str]
    query: dict[str, Any]
    headers: dict[str, str]
    # Those of the body, before it is encoded.
    fields: dict[str, Any]
    body: bytes | None
    content_type: str | None


def bindable_sources(schema: Schema) -> set[str]:
    inputs = {*properties_of(schema.at()), *required_of(schema.at())}
    return {f"input.{name}" for name in inputs} | {f"context.{name}" for name in CONTEXT_FIELDS}


def bound_values(given: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    sources = {f"input.{name}": value for name, value in given.items()}
    sources |= {f"context.{name}": value for name, value in context.items() if value is not None}
    return sources | {PROVIDED + name: value for name, value in context["policy_rules"].items()}


def no_user() -> SkillwardError:
    return SkillwardError(Code.BAD_REQUEST, msg("This skill acts for an end user."), msg("Name the user in X-User-ID."))


def place_input(execution: Execution, given: dict[str, Any], context: dict[str, Any]) -> Placement:
    in_endpoint = {part.value: part.place for part in parse_endpoint(execution.endpoint) if part.kind == "input"}
    bindings = {place: execution.request.get(place, {}) for place in ("query", "header", "body")}
    bindings["path"] = {name: f"input.{name}" for name in in_endpoint} | execution.request.get("path", {})
    sources = bound_values(given, context)

    placed: dict[str, dict[str, Any]] = {place: {} for place in bindings}
    unplaced, styles = dict(given), execution.request.get("styles", {})
    whole = execution.request.get("whole_body", "").removeprefix("input.")
    unplaced.pop(whole, None)
    for place, bound in bindings.items():
        for name, source in bound.items():
            # An input that has a bound name is never sent, so it cannot stand in for the context or a constant.
            unplaced.pop(name, None)
            if isinstance(source, dict):
                placed[place][name] = source["value"]
            elif source in sources:
                field = source.removeprefix("input.")
                spelled = in_style(name, sources[source], styles.get(field))
                placed[place] |= {key: value for key, value in spelled.items() if key == name or key not in bound}
                if source.startswith("input."):
                    unplaced.pop(field, None)
            elif source == "context.user_id":
                raise no_user()

    body_format = execution.request.get("body_format", "json")
    has_body = execution.method not in ("http_get", "http_delete") and body_format != "none" and not whole
    placed["body" if has_body else "query"] |= unplaced
    headers = {name: as_text(value) for name, value in placed["header"].items() if value is not None}
    segments = {name: as_text(value) for name, value in placed["path"].items() if value is not None}
    _check(bindings, {name for name, place in in_endpoint.items() if place == "path"}, segments, headers)

    body, content_type = None, None
    if whole and whole in given:
        body, content_type = encode_body(given[whole], body_format)
    elif execution.is_http and (placed["body"] or (has_body and not execution.request.get("omit_empty_body"))):
        body, content_type = encode_body(placed["body"], body_format)
    encoded = {name: quote(segments.get(name, ""), safe="") for name in in_endpoint}
    return Placement(encoded, placed["query"], headers, placed["body"], body, content_type)


def _check(bindings: dict[str, Any], in_path: set[str], segments: dict[str, str], headers: dict[str, str]) -> None:
    violations = []
    for name in sorted(in_path):
        if segments.get(name, "") in ("", ".", ".."):
            field = str(bindings["path"][name]).removeprefix("input.")
            suggestion = msg("Set {field} to the name or id of one item.", field=field)
            problem = msg('is part of a URL path, so it cannot be missing, empty, "." or ".."')
            violations.append(Violation((field,), problem, suggestion))
    for name, value in headers.items():
        if CONTROL_CHARACTER.search(value):
            field = str(bindings["header"][name]).removeprefix("input.")
            suggestion = msg("Write {field} on one line.", field=field)
            violations.append(
                Violation((field,), msg("is sent as a header, so it cannot hold line breaks"), suggestion)
            )
    if violations:
        raise invalid_input(violations)
