"""Checks the keys and types of a manifest, in any of its forms, against manifest.schema.json."""

import contextlib
import json
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import islice
from typing import Any

import jsonschema_rs

from skills_app.formats.jsontext import Path, to_json
from skills_app.manifests.documents import Document
from skills_app.manifests.findings import MAX_FINDINGS, Finding
from skills_app.messages import msg, nearest, shorten
from skills_app.schemas.violations import describe, field_name


def schema_text() -> str:
    """Returns the text of manifest.schema.json, which is also published for editors."""
    return files(__package__).joinpath("manifest.schema.json").read_text(encoding="utf-8")


@cache
def _schema() -> dict[str, Any]:
    return dict(json.loads(schema_text()))


@cache
def _validator() -> Any:
    # This is imported here because the import is slow, and only an invalid manifest needs it.
    from jsonschema import Draft202012Validator

    return Draft202012Validator(_schema())


class _PythonPattern:
    """Gives `pattern` the meaning that it has for `_validator`. Regex engines differ in what counts as a space."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._pattern = re.compile(value)

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._pattern.search(instance):
            raise ValueError


@cache
def _quick_validator() -> Any:
    """This one is compiled and far quicker, but its errors say less."""
    return jsonschema_rs.Draft202012Validator(_schema(), keywords={"pattern": _PythonPattern}, offline=True)


def override_bounds(key: str) -> dict[str, Any]:
    """Returns the bounds on an override of a setting, which are the same as the bounds in a manifest."""
    rule = _schema()["$defs"].get(key) or _schema()["properties"]["execution"]["properties"][key]
    return {"min_value": rule["minimum"], "max_value": rule["maximum"]}


def check_structure(document: Document) -> list[Finding]:
    if not isinstance(document.value, dict):
        cause = msg("The file is empty.") if document.value is None else msg("A manifest must be a mapping of keys.")
        fix = msg('Write name, version, description and input_schema, each as "key: value".')
        return [document.finding("not_a_manifest", (), cause, fix)]
    with contextlib.suppress(ValueError):  # It raises for a value that JSON does not have.
        if _quick_validator().is_valid(document.value):
            return []
    found = (finding for error in _validator().iter_errors(document.value) for finding in _explain(document, error))
    return sorted(dict.fromkeys(islice(found, MAX_FINDINGS)), key=lambda f: (f.code == "missing_key", f.line or 0))


def _explain(document: Document, error: Any) -> Iterator[Finding]:
    path: Path = tuple(error.absolute_path)
    if error.validator == "additionalProperties":
        known = error.schema["properties"]
        yield from (_unknown_key(document, path, key, known) for key in error.instance if key not in known)
    elif error.validator == "required":
        for key in error.validator_value:
            if key not in error.instance:
                name = field_name((*path, key))
                fix = msg("Add {name}.", name=name)
                yield document.finding("missing_key", (*path, key), msg("{name} is missing.", name=name), fix)
    elif path == ("version",):
        yield document.finding("bad_version", path, _version_problem(error.instance), error.schema["x-fix"])
    else:
        yield document.finding("bad_value", path, _value_problem(path, error), _value_fix(path, error))


def _unknown_key(document: Document, parent: Path, key: str, known: dict[str, Any]) -> Finding:
    if close := nearest(key, known):
        cause = msg("Unknown key {key!r}; did you mean {close!r}?", key=shorten(key, 80), close=close[0])
        fix = msg("Rename it to {close}.", close=close[0])
    else:
        cause = msg("Unknown key {key!r}.", key=shorten(key, 80))
        fix = msg("Remove it or check its indentation. The keys here are: {known}.", known=", ".join(known))
    return document.finding("unknown_key", (*parent, key), cause, fix)


def _version_problem(value: Any) -> str:
    if type(value) in (int, float):
        return msg("version is read as the number {value}, but a version has three parts.", value=value)
    return msg("version {value} is not a three-part version.", value=shorten(to_json(value), 80))


def _value_problem(path: Path, error: Any) -> str:
    if error.instance is None:
        return msg("{name} has no value.", name=field_name(path))
    if error.schema.get("x-secret"):
        return msg("{name} does not name a variable.", name=field_name(path))
    return msg("{name} cannot be {value}.", name=field_name(path), value=shorten(to_json(error.instance), 60))


def _value_fix(path: Path, error: Any) -> str:
    if error.schema.get("type") == "string" and type(error.instance) in (int, float, bool):
        return error.schema.get("x-fix", "") + " " + msg("Put quotes around text that looks like a number or true.")
    return error.schema.get("x-fix") or msg("Set {name} to {wanted}.", name=path[-1], wanted=describe([error.schema]))
