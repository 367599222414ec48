"""`{{ .path.to.value | default 'text' }}` templates. A value that is filled in is never evaluated again."""

import re
from collections.abc import Iterator
from typing import Any

from skills_app.formats.jsontext import Path, as_text, from_json
from skills_app.schemas.redaction import MASK

_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_EXPRESSION = re.compile(
    r"""\s*\$?(?P<path>(?:\.[\w$@-]+|\[\d{1,9}\])+)\s*"""
    r"""(?:\|\s*optional\s*|\|\s*default\s+(?:'(?P<single>[^']*)'|"(?P<double>[^"]*)"|"""
    r"""(?P<literal>true|false|null|-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?))\s*)?"""
)
_STEP = re.compile(r"[\w$@-]+")
_MISSING = object()


class MissingValueError(Exception):
    """A value that a text needs is missing. The exception's message is the placeholder."""


def placeholders(template: Any, path: Path = ()) -> Iterator[tuple[Path, str, list[str] | None]]:
    """Yields each placeholder's location, its text, and the steps of its path (None if it cannot be parsed)."""
    if isinstance(template, dict | list):
        for step, item in template.items() if isinstance(template, dict) else enumerate(template):
            yield from placeholders(item, (*path, step))
    elif isinstance(template, str):
        for match in _PLACEHOLDER.finditer(template):
            expression = _EXPRESSION.fullmatch(match[1])
            yield path, match[0], _STEP.findall(expression["path"]) if expression else None
        if "{{" in _PLACEHOLDER.sub("", template):
            yield path, template, None


def is_one_placeholder(text: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(text.strip()))


def has_default(placeholder: str) -> bool:
    """Returns whether the placeholder has `| default` or `| optional`. The latter leaves a missing value out."""
    return "|" in placeholder


def render(template: Any, scope: dict[str, Any]) -> Any:
    """Fills in a template. A string that is only a placeholder keeps the value's type, or is null if that is missing.

    Raises MissingValueError if a value is missing inside a longer text.
    """
    return _render(template, scope, None, strict=True)


def fill(template: Any, scope: dict[str, Any], *, strict: bool) -> Any:
    """Works like `render`, but leaves out a field whose value is missing. A gap in a text raises only if `strict`."""
    value = _render(template, scope, _MISSING, strict=strict)
    return None if value is _MISSING else value


def lacks_value(placeholder: str, scope: dict[str, Any]) -> bool:
    return not has_default(placeholder) and _evaluate(placeholder[2:-2], scope) is _MISSING


def _render(template: Any, scope: dict[str, Any], missing: Any, *, strict: bool) -> Any:
    if isinstance(template, dict):
        values = ((key, _render(item, scope, missing, strict=strict)) for key, item in template.items())
        return {key: value for key, value in values if value is not _MISSING}
    if isinstance(template, list):
        items = (_render(item, scope, missing, strict=strict) for item in template)
        return [item for item in items if item is not _MISSING]
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template.strip()):
        return missing if (value := _evaluate(whole[1], scope)) is _MISSING else value

    def as_part_of_text(match: re.Match[str]) -> str:
        if (value := _evaluate(match[1], scope)) is not None and value is not _MISSING:
            return as_text(value)
        if strict and not has_default(match[0]):
            raise MissingValueError(match[0])
        return ""

    return _PLACEHOLDER.sub(as_part_of_text, template)


def _evaluate(text: str, scope: dict[str, Any]) -> Any:
    expression = _EXPRESSION.fullmatch(text)
    if expression is None:
        raise ValueError("Templates are checked when a manifest is loaded.")
    value: Any = scope
    for step in _STEP.findall(expression["path"]):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        elif value != MASK:  # A path into a masked value gives the mask.
            value = value.get(step, _MISSING) if isinstance(value, dict) else _MISSING
    if (value is not None and value is not _MISSING) or not has_default(text):
        return value
    if expression["literal"]:
        return _MISSING if expression["literal"] == "null" else from_json(expression["literal"])
    return next((text for text in (expression["single"], expression["double"]) if text is not None), _MISSING)
