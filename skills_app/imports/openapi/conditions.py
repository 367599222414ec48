"""Finds the fields that a schema describes only under a condition, or in the subtypes of its discriminator."""

from functools import cached_property
from typing import Any

from skills_app.imports.drafts import SkipError
from skills_app.imports.openapi.document import Api, ApiObject, listed, mapping

_MAX_DEPTH = 6


def conditional_parts(api: Api, given: ApiObject) -> list[ApiObject]:
    """Returns the schemas that apply to only some values, and one that names the fields which the conditions test."""
    parts = [given.get("then"), given.get("else")] if "if" in given else []
    names = _field_names(api, given["if"]) if "if" in given else []
    for keyword in ("dependentSchemas", "dependentRequired", "dependencies"):
        for name, needed in mapping(given.get(keyword)).items():
            parts.append(needed)
            names += [name, *listed(needed)]
    discriminator = given.get("discriminator")
    names.append(discriminator.get("propertyName") if isinstance(discriminator, dict) else discriminator)
    if names := [name for name in dict.fromkeys(map(_as_name, names)) if name]:
        described = _field_names(api, given)
        names = [name for name in names if name not in described]
    return [*filter(None, map(mapping, parts)), *([{"required": names}] if names else [])]


def _as_name(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _field_names(api: Api, written: Any, seen: set[str] | None = None) -> list[Any]:
    seen = set() if seen is None else seen
    if reference := _as_name(mapping(written).get("$ref")):
        if reference in seen:
            return []
        seen.add(reference)
    given = api.resolve(written)
    parts = (part for keyword in ("allOf", "anyOf", "oneOf") for part in listed(given.get(keyword)))
    inner = [name for part in parts for name in _field_names(api, part, seen)]
    return [*mapping(given.get("properties")), *listed(given.get("required")), *inner]


def _references(parts: Any) -> list[str]:
    return list(filter(None, (_as_name(mapping(part).get("$ref")) for part in listed(parts))))


class Subtypes:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._prefix = "#/definitions/" if api.is_swagger else "#/components/schemas/"

    def of(self, written: ApiObject) -> list[str]:
        """Returns references to the schemas that a discriminator can choose, and that no oneOf or anyOf lists."""
        given = self._api.resolve(written)
        mapped = mapping(mapping(given.get("discriminator")).get("mapping")).values()
        found = [name if "/" in name else self._prefix + name for name in map(_as_name, mapped)]
        own = _references(given.get("oneOf")) + _references(given.get("anyOf"))
        reference = _as_name(written.get("$ref"))
        if not own and reference in self._children and self._has_discriminator(given):
            descendants = list(self._children[reference])
            for each in descendants:
                descendants += [child for child in self._children.get(each, ()) if child not in descendants]
            found += descendants
        return [each for each in dict.fromkeys(found) if each not in (reference, *own) and self._exists(each)]

    @cached_property
    def _children(self) -> dict[str, list[str]]:
        """Maps a schema's reference to those of the schemas that extend it with allOf."""
        root, children = self._api.root, dict[str, list[str]]()
        named = root.get("definitions") if self._api.is_swagger else mapping(root.get("components")).get("schemas")
        for name, schema in mapping(named).items():
            for parent in _references(mapping(schema).get("allOf")):
                children.setdefault(parent, []).append(self._prefix + name.replace("~", "~0").replace("/", "~1"))
        return children

    def _has_discriminator(self, given: ApiObject, depth: int = 0) -> bool:
        parents = map(self._api.resolve, listed(given.get("allOf")) if depth < _MAX_DEPTH else [])
        return "discriminator" in given or any(self._has_discriminator(parent, depth + 1) for parent in parents)

    def _exists(self, reference: str) -> bool:
        try:
            self._api.target(reference)
        except SkipError:
            return False
        return True
