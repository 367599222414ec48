"""Refuses inputs that would not reach the upstream as given, so that a write sends exactly what the rules checked.

These checks see the caller's input before defaults are filled in. Two related protections are elsewhere: `InputSchema`
refuses unlisted fields, and `jsontext` keeps all the digits of numbers.
"""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any
from urllib.parse import quote

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import Path, to_json
from skills_app.formats.known_json import input_to_json
from skills_app.manifests.bindings import PROVIDED
from skills_app.manifests.encoding import apply_style, encoding_loss
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.placement import Layout, layout_of
from skills_app.manifests.sql_statements import read_statement
from skills_app.messages import msg, phrase
from skills_app.schemas.redaction import MASK
from skills_app.schemas.schema import Schema, required_of
from skills_app.schemas.violations import MAX_VIOLATIONS, Violation, field_name

_MASKS = (MASK, quote(MASK))
# For each way in which a query or a form loses a value: what is wrong, and what to do.
_LOSSES = {
    "empty": (
        phrase("is or holds an empty list or object, which this request would leave out"),
        phrase("Give {field} at least one item. If there is nothing to act on, do not make the call."),
    ),
    "null": (
        phrase("is or holds null, which this request would leave out"),
        phrase("Give {field} a value. Leave it out only if the call is meant to go without it."),
    ),
    "separator": (
        phrase("has an item that holds the separator, so it would arrive as several"),
        phrase("Give {field} one value in each item, with no separator in it."),
    ),
}


def inexact_inputs(manifest: Manifest, given: dict[str, Any], context: dict[str, Any]) -> list[Violation]:
    execution, found = manifest.execution, list[Iterator[Violation]]()
    if execution.is_http_or_mcp:
        found.append(_lost_in_encoding(manifest, given))
    if not execution.read_only:
        if _contains_mask(input_to_json(given).decode()):
            found.append(_masked_values(given, ()))
        if execution.is_http_or_mcp:
            found.append(_replacements(layout_of(manifest), given, context))
        elif execution.method == "sql":
            found.append(_absent_parameters(manifest, given))
    return list(islice(chain(*found), MAX_VIOLATIONS))


def _contains_mask(text: str) -> bool:
    return any(mask in text for mask in _MASKS)


def _masked_values(value: Any, path: Path) -> Iterator[Violation]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _masked_values(step if _contains_mask(str(step)) else item, (*path, step))
    elif isinstance(value, str) and _contains_mask(value):
        problem = msg("holds {mask}, which stands for a hidden value and would overwrite the real one", mask=MASK)
        suggestion = msg(
            "Leave out {field} if the skill can keep the present value. Otherwise ask the user for the real one.",
            field=field_name(path),
        )
        yield Violation(path, problem, suggestion)


def _lost_in_encoding(manifest: Manifest, given: dict[str, Any]) -> Iterator[Violation]:
    """Yields the inputs that encoding would drop or change. A read may lose an optional value, but no required one."""
    layout, writes = layout_of(manifest), not manifest.execution.read_only
    for field, value in given.items():
        is_compound = isinstance(value, list | dict)
        if not (writes or is_compound):
            continue
        places = [("body", field)] if field == layout.whole and value is None else []
        for place, name in places or layout.places.get(field, [(layout.rest, field)]):
            style, is_text = layout.style_for(field, place, given), place in ("header", "path")
            if style and (is_compound or style == "strict_json"):
                lost = encoding_loss(value, style)
            elif place == "body" and layout.format_for(given) == "json":
                lost = None
            else:
                lost = None if is_text and is_compound else encoding_loss(value, None)
            if lost and (writes or field in required_of(manifest.input_schema.at(certain=True))):
                problem, suggestion = _LOSSES[lost]
                yield Violation((field,), msg(problem), msg(suggestion, field=field_name((field,))))
            elif place == "header" and isinstance(value, str) and value != value.strip(" "):
                problem = msg("is sent as the header {name}, which loses the spaces at its ends", name=name)
                yield Violation((field,), problem, msg("Take those spaces out of {field}.", field=field))


def _replacements(layout: Layout, given: dict[str, Any], context: dict[str, Any]) -> Iterator[Violation]:
    sent: set[tuple[str, str]] = set()
    for field, value in given.items():
        if field not in layout.places:
            encoded = [(layout.rest, field, layout.is_bound(field, layout.rest))]
        else:
            style, places = layout.styles.get(field), layout.places[field]
            keys = ((place, name, key) for place, name in places for key in apply_style(name, value, style))
            encoded = [(place, key, key != name and layout.is_bound(key, place)) for place, name, key in keys]
        for place, key, is_bound in encoded:
            if (is_bound or (place, key) in sent) and not _is_the_bound_value(layout, field, value, context):
                yield _replacement_violation(layout, field, key)
            sent.add((place, key))


def _is_the_bound_value(layout: Layout, field: str, value: Any, context: dict[str, Any]) -> bool:
    """Returns whether the input equals the value that the skill sets. That is allowed, as a schema may require it."""
    _, source = layout.fixed.get(field, ("", None))
    if isinstance(source, dict):
        return bool(to_json(value) == to_json(source["value"]))
    return bool(source) and isinstance(value, str) and value == context.get(source.removeprefix("context."))


def _replacement_violation(layout: Layout, field: str, key: str) -> Violation:
    path = (field,) if key == field else (field, key)
    _, source = layout.fixed.get(key, ("", None))
    suggestion: str = msg("Leave out {field}.", field=field_name(path))
    if key == field and isinstance(source, dict):
        suggestion += " " + msg("If it is required, set it to {value}.", value=to_json(source["value"]))
    elif key == field and source == "context.user_id":
        suggestion += " " + msg("If it is required, set it to {value}.", value=msg("the end user's id"))
    return Violation(path, msg("would replace a value that the skill itself sets"), suggestion)


def may_become_null(schema: Schema, source: Any) -> bool:
    """Returns whether an SQL parameter is bound to an optional input that has no usable default, not even null."""
    if not (isinstance(source, str) and source.startswith("input.")):
        return False
    nodes = schema.at([name := source.removeprefix("input.")], certain=True)
    defaults = [node for node in nodes if "default" in node]
    is_filled = any(node["default"] is None or schema.part_accepts(node, node["default"]) for node in defaults)
    return not is_filled and name not in required_of(schema.at(certain=True))


def _absent_parameters(manifest: Manifest, given: dict[str, Any]) -> Iterator[Violation]:
    """Yields the missing inputs that SQL would write as NULL. Readiness blocks this, but a release can be forced."""
    execution = manifest.execution
    for name in read_statement(execution.statement).parameters:
        source = execution.parameters.get(name, f"input.{name}")
        if may_become_null(manifest.input_schema, source) and (field := source.removeprefix("input.")) not in given:
            suggestion = msg("Add {field}. To keep what is stored, give its present value.", field=field)
            yield Violation((field,), msg("is left out, so the statement would write with NULL"), suggestion)


def require_provided(manifest: Manifest, provided: dict[str, Any]) -> None:
    """Refuses a write that needs a value which no rule provided, because that value may be its only filter."""
    if manifest.execution.read_only:
        return
    for source in manifest.execution.context_sent:
        if source.startswith(PROVIDED) and (name := source.removeprefix(PROVIDED)) not in provided:
            cause = msg("This write needs the value {name}, and no rule provides it for this call.", name=name)
            suggestion = msg("Nothing was sent. Tell the user that security must add a rule that provides it.")
            raise SkillwardError(Code.POLICY_DENIED, cause, suggestion)
