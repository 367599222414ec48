"""Cuts down the large input and outcome of a call that ended at admission, so that refusals cannot fill the disk.

Pass only values that have been redacted, since a secret that has been cut in two would no longer be recognized.
"""

from itertools import islice
from typing import Any

from skills_app.calls.live import Outcome
from skills_app.formats.jsontext import checked_to_json, from_json
from skills_app.infra.large_payloads import is_large
from skills_app.messages import joined, msg, shorten

MAX_WHOLE_BYTES = 4096
# A real input is an object, so a stored text that begins in this way can only be a sample.
SAMPLE_PREFIX = '["sample",'
_MORE = "…"
# What is added after the room has run out keeps a sample within MAX_WHOLE_BYTES, at the default limit on nesting.
_INPUT_ROOM, _OUTCOME_ROOM = 1800, 600
_MAX_ITEMS, _MAX_TEXT_LENGTH, _MAX_KEY_LENGTH, _MAX_SENTENCE_BYTES = 5, 120, 60, 500


def input_to_store(redacted: Any) -> Any:
    return redacted if _fits(redacted) else ["sample", _PayloadSampler(_INPUT_ROOM).sample(redacted)]


def read_stored_input(text: str) -> tuple[Any, bool]:
    """Returns a stored input, and whether it is only a sample."""
    return (from_json(text)[1], True) if text.startswith(SAMPLE_PREFIX) else (from_json(text or "null"), False)


def outcome_to_store(outcome: Outcome) -> Outcome:
    """Returns the outcome of a refusal or a dry run, or else a sample of it that has `sample` in its metadata."""
    if _fits(outcome):
        return outcome
    sampler, error = _PayloadSampler(_OUTCOME_ROOM), outcome["error"]
    sample = outcome | {"execution_metadata": outcome.get("execution_metadata", {}) | {"sample": True}}
    if not error:
        return sample | {"data": sampler.sample(outcome["data"])}
    details = [sampler.sample(detail) for detail in error["details"][:_MAX_ITEMS] if sampler.room > 0]
    message = joined((_cut(outcome["error_message"]), msg("(Only a sample of this error was kept.)")))
    return sample | {
        "error_message": message,
        "suggestion": _cut(outcome["suggestion"]),
        "error": error | {"details": details},
    }


def _fits(value: Any) -> bool:
    return not is_large(value) and len(checked_to_json(value)) <= MAX_WHOLE_BYTES


def _cut(text: str) -> str:
    kept = text[:_MAX_SENTENCE_BYTES]
    while len(checked_to_json(kept)) > _MAX_SENTENCE_BYTES:
        kept = kept[: len(kept) * 3 // 4]
    return text if kept == text else kept + _MORE


class _PayloadSampler:
    """Keeps a value's shape, and the beginning of each text and list, until its room in bytes has run out."""

    def __init__(self, room: int) -> None:
        self.room = room

    def sample(self, value: Any) -> Any:
        self.room -= len("[],")
        if isinstance(value, list):
            items = [self.sample(item) for item in value[:_MAX_ITEMS] if self.room > 0]
            return items if len(items) == len(value) else [*items, _MORE]
        if isinstance(value, dict):
            pairs = islice(value.items(), max(self.room, 0))
            fields = {self._scalar(key, _MAX_KEY_LENGTH): self.sample(item) for key, item in pairs if self.room > 0}
            return fields if len(fields) == len(value) else fields | {_MORE: _MORE}
        return self._scalar(value, _MAX_TEXT_LENGTH)

    def _scalar(self, value: Any, max_length: int) -> Any:
        if len(text := str(value)) > max_length:  # A number may be long too.
            value = shorten(text, max_length)
        self.room -= len(checked_to_json(value))
        return value
