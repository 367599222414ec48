"""Works out the manifest of a skill's next version, after the skill's source has changed."""

from typing import Any

from skills_app.formats.jsontext import is_same_json
from skills_app.schemas.exporting import copied
from skills_app.schemas.schema import subschemas

_SECTIONS = ("contract", "execution", "response")
# These lists are merged entry by entry, like sets. Any other list but a schema's `required` is replaced whole.
_MERGED_LISTS = ("security_requirements", "tags")
# An import only proposes these keys, so a value that the author has chosen stays.
_PROPOSED_KEYS = {"execution": ("on_invalid_output", "send_defaults"), "response": ("error_when", "error_status")}


def revised(current: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """Returns `current` with only the source's changes from `before` to `after` applied, so an author's edits stay."""
    empty: dict[str, Any] = {key: {} for key in _SECTIONS}
    current, before, after = empty | current, empty | before, empty | after
    document = copied(_merged(current, before, after))
    for key in _MERGED_LISTS:
        document[key] = _merged_entries(current.get(key, []), before.get(key, []), after[key])
    for section, keys in _PROPOSED_KEYS.items():
        for key in keys:
            if key in current[section] and current[section][key] != before[section].get(key):
                document[section][key] = current[section][key]
    if not document["response"]:
        del document["response"]
    _restore_required_inputs(document, before, after)
    # A hand-written schema has no `before` and is replaced whole, so its x-sensitive flags are copied back.
    for key in ("input_schema", "output_schema"):
        masked = {path for path, node in subschemas(current["contract"].get(key)) if node.get("x-sensitive")}
        for path, node in subschemas(document["contract"].get(key)):
            node.update({"x-sensitive": True} if path in masked else {})
    # An OpenAPI import writes no `default`, so one that remains is the author's own and must go on being sent.
    has_defaults = any("default" in node for _, node in subschemas(document["contract"]["input_schema"]))
    if has_defaults and document["execution"]["method"] != "mcp":
        document["execution"].setdefault("send_defaults", True)
    return document


def _merged(current: Any, before: Any, after: Any, name: str = "") -> Any:
    if not all(isinstance(each, dict) for each in (current, before, after)):
        return after
    merged = {key: value for key, value in current.items() if key in after or key not in before}
    for key, value in after.items():
        # A field that the author has removed, as when binding it to a fixed value, stays removed.
        was_removed = name == "properties" and key in before and key not in current
        if (key not in before or not is_same_json(before[key], value)) and not was_removed:
            merged[key] = _merged(current.get(key), before.get(key), value, key if name != "properties" else "")
    own, old, new = (each.get("required", []) for each in (current, before, after))
    if name != "properties" and old != new and all(isinstance(each, list) for each in (own, old, new)):
        removed = set(before.get("properties", ())) - set(current.get("properties", ()))
        dropped = set(before.get("properties", ())) - set(after.get("properties", ()))
        required = [each for each in _merged_entries(own, old, new) if each not in removed | dropped]
        merged = {key: value for key, value in (merged | {"required": required}).items() if key != "required" or value}
    return merged


def _merged_entries(own: list[Any], old: list[Any], new: list[Any]) -> list[Any]:
    kept = [entry for entry in own if entry not in old or entry in new]
    return kept + [entry for entry in new if entry not in old and entry not in own]


def _restore_required_inputs(document: dict[str, Any], before: dict[str, Any], after: dict[str, Any]) -> None:
    """Brings back an input that the author removed, if the source now requires it and nothing else supplies it."""
    own, old, new = (each["contract"].get("input_schema", {}) for each in (document, before, after))
    places = (each for each in document["execution"].get("request", {}).values() if isinstance(each, dict))
    known = {*own.get("properties", ()), *old.get("required", ()), *(name for place in places for name in place)}
    for name in new.get("required", ()):
        if name not in known and name in new.get("properties", ()):
            own.setdefault("properties", {})[name] = new["properties"][name]
            own["required"] = list(dict.fromkeys([*own.get("required", ()), name]))
