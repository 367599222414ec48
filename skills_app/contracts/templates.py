"""`{{ .path.to.value | default 'text' }}` templates. A value that is filled in is never evaluated again."""

import json
import re
from collections.abc import Iterator
from typing import Any

from skills_app.contracts.jsontext import Path, as_text

_PLACEHOLDER = re.compile(r"\{\{([^{}]*)\}\}")
_EXPRESSION = re.compile(
    r"""\s*(?P<path>(?:\.[\w$@-]+|\[\d{1,9}\])+)\s*"""
    r"""(?:\|\s*default\s+(?:'(?P<single>[^']*)'|"(?P<double>[^"]*)"|"""
    r"""(?P<literal>true|false|null|-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]+)?))\s*)?"""
)
_STEP = re.compile(r"[\w$@-]+")


def placeholders(template: Any, path: Path = ()) -> Iterator[tuple[Path, str, list[str] | None]]:
    """Each placeholder's place and text, with the steps of its path, or None when it cannot be read."""
    if isinstance(template, dict | list):
        for step, item in template.items() if isinstance(template, dict) else enumerate(template):
            yield from placeholders(item, (*path, step))
    elif isinstance(template, str):
        for match in _PLACEHOLDER.finditer(template):
            expression = _EXPRESSION.fullmatch(match[1])
            yield path, match[0], _STEP.findall(expression["path"]) if expression else None
        if "{{" in _PLACEHOLDER.sub("", template):
            yield path, template, None


def render(template: Any, scope: dict[str, Any]) -> Any:
    """A string that is one placeholder keeps the value's type. A missing value is null, or empty inside text."""
    if isinstance(template, dict):
        return {key: render(item, scope) for key, item in template.items()}
    if isinstance(template, list):
        return [render(item, scope) for item in template]
    if not isinstance(template, str):
        return template
    if whole := _PLACEHOLDER.fullmatch(template.strip()):
        return _evaluate(whole[1], scope)

    def as_part_of_text(match: re.Match[str]) -> str:
        value = _evaluate(match[1], scope)
        return "" if value is None else as_text(value)

    return _PLACEHOLDER.sub(as_part_of_text, template)


def _evaluate(text: str, scope: dict[str, Any]) -> Any:
    expression = _EXPRESSION.fullmatch(text)
    if expression is None:
        raise ValueError("Templates are checked when a manifest is loaded.")
    value: Any = scope
    for step in _STEP.findall(expression["path"]):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    if value is not None:
        return value
    if expression["literal"]:
        return json.loads(expression["literal"])
    return expression["double"] if expression["single"] is None else expression["single"]
