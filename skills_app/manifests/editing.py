"""Changes to a manifest's document that a form makes, and which of them leave what the skill does as it is."""

from typing import Any

from skills_app.formats.durations import DURATION, parse_duration
from skills_app.formats.jsontext import is_same_json
from skills_app.manifests.manifest import DEFAULT_RETENTION, PLACES, Manifest
from skills_app.manifests.requirements import DATA_RETENTION, intended_requirement
from skills_app.schemas.exporting import copied
from skills_app.schemas.schema import subschemas

_TEXT_KEYS = ("version", "title", "description", "intent")
_SETTING_KEYS = ("timeout_ms", "max_retries", "backoff_factor", "max_concurrency", "fallback_strategy")


def set_key(mapping: dict[str, Any], key: str, value: Any) -> None:
    """Sets the key, or removes it if the value is empty."""
    if value in (None, "", [], {}):
        mapping.pop(key, None)
    else:
        mapping[key] = value


def remove_input(document: dict[str, Any], name: str) -> None:
    """Removes a top-level input from the schema and the examples, and whatever places it in the request."""
    contract, execution = document["contract"], document["execution"]
    del contract["input_schema"]["properties"][name]
    for example in contract.get("examples", ()):
        example["input"].pop(name, None)
    request = execution.get("request", {})
    for bindings in (*(request.get(place, {}) for place in PLACES), execution.get("parameters", {})):
        for key in [key for key, source in bindings.items() if source == f"input.{name}"]:
            del bindings[key]
    for key in request.keys() & {"styles", "part_types"}:
        request[key].pop(name, None)
    for key in request.keys() & {"allow_reserved", "allow_empty", "multipart_for"}:
        set_key(request, key, [each for each in request[key] if each != name])
    if request.get("whole_body") == f"input.{name}":
        del request["whole_body"]


def _requirements_but_retention(document: dict[str, Any]) -> list[dict[str, Any]]:
    others = (
        {key: value for key, value in requirement.items() if intended_requirement(key) != DATA_RETENTION}
        for requirement in document.get("security_requirements", ())
    )
    return list(filter(None, others))


def retention_of(document: dict[str, Any]) -> str:
    """Returns the retention that the document itself states, as a duration such as 30d."""
    pairs = (pair for requirement in document.get("security_requirements", ()) for pair in requirement.items())
    stated = (value for key, value in pairs if intended_requirement(key) == DATA_RETENTION and isinstance(value, str))
    return min(filter(DURATION.fullmatch, stated), key=parse_duration, default=DEFAULT_RETENTION)


def set_retention(document: dict[str, Any], duration: str) -> None:
    document["security_requirements"] = [*_requirements_but_retention(document), {DATA_RETENTION: duration}]


def _without_texts(manifest: Manifest) -> dict[str, Any]:
    document = {key: value for key, value in copied(manifest.document).items() if key not in _TEXT_KEYS}
    document["contract"].pop("examples", None)
    for _, node in subschemas(document["contract"]["input_schema"]):
        node.pop("description", None)
    return document


def differs_only_in_texts(old: Manifest, new: Manifest) -> bool:
    return is_same_json(_without_texts(old), _without_texts(new))


def _behaviour(manifest: Manifest) -> dict[str, Any]:
    document = _without_texts(manifest)
    execution = {key: value for key, value in document["execution"].items() if key not in _SETTING_KEYS}
    return document | {
        "tags": [],
        "security_requirements": _requirements_but_retention(document),
        "execution": execution,
    }


def has_same_behaviour(old: Manifest, new: Manifest) -> bool:
    """Returns whether they differ only in texts, examples, tags, retention and settings such as the timeout."""
    return is_same_json(_behaviour(old), _behaviour(new))
