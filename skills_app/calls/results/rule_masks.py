"""Applies `mask` rules to every part of an outcome: its data, blocks and headers, or its error's text."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from policies.rules import CompiledRule
from skills_app.calls.live import Outcome
from skills_app.calls.results.masking import masked_beside_data, with_data, with_masked_note
from skills_app.detection.field_paths import by_last_name, is_at_any_depth, masked_at
from skills_app.detection.repeats import MIN_REPEAT_BYTES, Repeats
from skills_app.detection.scanning import Scan
from skills_app.formats.jsontext import at_pointer
from skills_app.formats.path_syntax import read_path
from skills_app.schemas.redaction import MASK

# The keys of an outcome that may quote an upstream's error.
ERROR_TEXTS = ("error_message", "suggestion", "server_output")
# Beside the data, even a value of this many bytes is taken for a repeat.
_MIN_REPEAT = 2
# An error's text may have been shortened in the middle of a value, and no detector knows the part that is left.
_CUT_SHORT = re.compile(r"(?:[\d +(-]{0,40}\d|[A-Za-z0-9@._+/=-]{1,200})[ -]?(?=…)")
# MCP servers and SQL skills put a result inside one of these, which whoever writes a path may not think of.
_WRAPPERS = (("result",), ("rows",), ("content",), ("content", "text"))
# So do resources and prompts, by the name of their list.
_MESSAGE_WRAPPERS = ((), ("text",), ("resource",), ("resource", "text"))
_LIST_WRAPPERS = {
    "contents": (("contents",), ("contents", "text")),
    "messages": tuple(("messages", "content", *rest) for rest in _MESSAGE_WRAPPERS),
}


def _map_beside_data(outcome: Outcome, convert: Callable[[Any], Any]) -> Outcome:
    """Applies `convert` to everything but the data that may hold an upstream's text."""
    if error := outcome["error"]:
        # Our own sentences can be translated only as the objects that they are, so an unchanged one is kept.
        def unless_same(old: Any) -> Any:
            return old if (new := convert(old)) == old else new

        texts = {key: unless_same(outcome[key]) for key in ERROR_TEXTS if key in outcome}
        details = [{key: unless_same(value) for key, value in detail.items()} for detail in error["details"]]
        return outcome | texts | {"error": error | {"details": details}}
    outcome = masked_beside_data(outcome, convert)
    if mismatches := (metadata := outcome.get("execution_metadata", {})).get("output_mismatch"):
        mismatches = [each | {key: convert(each[key]) for key in ("path", "message")} for each in mismatches]
        outcome = outcome | {"execution_metadata": metadata | {"output_mismatch": mismatches}}
    if blocks := outcome.get("blocks"):
        outcome = outcome | {"blocks": [each | {"block": _with_blob(each["block"], convert)} for each in blocks]}
    return outcome


def _with_blob(block: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    if not (isinstance(resource := block.get("resource"), dict) and "blob" in resource):
        return block
    file = convert({"uri": "", "blob": resource["blob"]})
    return block | {"resource": resource | {"blob": file.get("blob", "")}}


def beside_data(outcome: Outcome) -> list[Any]:
    """Returns everything but the data that may hold an upstream's text."""
    parts: list[Any] = []

    def collect(part: Any) -> Any:
        parts.append(part)
        return part

    _map_beside_data(outcome, collect)
    return parts


class RuleMasks:
    """The masks of some rules, and what they have masked so far."""

    def __init__(self, scan: Scan, rules: Sequence[CompiledRule], *, any_shape: bool = False) -> None:
        """With `any_shape`, the outcome is not the one that the paths were written for, so only their names count."""
        self._scan, self._kinds = scan, {kind for rule in rules for kind in rule.masked_kinds}
        paths = {text: read_path(text) for rule in rules for text in rule.masked_paths}
        self._paths = {text: by_last_name(path) for text, path in paths.items()} if any_shape else paths
        self._kind_by_text: dict[str, str] = {}
        self._texts_by_path: dict[str, list[str]] = {text: [] for text in paths}

    @property
    def kinds(self) -> set[str]:
        return set(self._kind_by_text.values())

    @property
    def paths(self) -> set[str]:
        return {path for path, texts in self._texts_by_path.items() if texts}

    def has_applied(self, rule: CompiledRule) -> bool:
        return not (self.kinds.isdisjoint(rule.masked_kinds) and self.paths.isdisjoint(rule.masked_paths))

    def texts(self, min_bytes: int = MIN_REPEAT_BYTES) -> set[str]:
        """Returns the masked values that are long enough to be recognized elsewhere."""
        at_paths = (text for texts in self._texts_by_path.values() for text in texts)
        return {text for text in (*self._kind_by_text, *at_paths) if len(text.encode(errors="replace")) >= min_bytes}

    def learn(self, value: Any) -> None:
        """Notes the values to mask in something that the outcome was made from, and may repeat under other names.

        It has another shape than the outcome, so only the paths that hold at any depth apply to it.
        """
        for text, path in self._paths.items():
            if is_at_any_depth(path):
                masked_at(value, path, self._texts_by_path[text])

    def learn_from_result(self, data: Any) -> None:
        """Notes the values at the paths, as they were written, in the result that the outcome will become part of."""
        for text, texts in self._texts_by_path.items():
            masked_at(data, read_path(text), texts)

    def of_data(self, data: Any) -> Any:
        masked = self._by_path_and_kind(data)
        return Repeats(self.texts()).masked(masked)

    def of_outcome(self, outcome: Outcome) -> Outcome:
        data = self._by_path_and_kind(outcome["data"])
        masked = _map_beside_data(outcome, self._by_path_and_kind)
        if outcome["error"] and self._kinds:
            masked = _map_beside_data(masked, _without_cut_values)
        if not (self.kinds or self.paths):
            return masked
        data = Repeats(self.texts()).masked(data)
        if outcome["error"] or "blocks" in outcome or "execution_metadata" in outcome:
            masked = _map_beside_data(masked, Repeats(self.texts(_MIN_REPEAT)).masked)
        if blocks := masked.get("blocks"):
            masked = masked | {"blocks": [_without_masked_path(each, data) for each in blocks]}
        return with_masked_note(with_data(masked, data), self.kinds, self.paths)

    def _by_path_and_kind(self, value: Any) -> Any:
        value = self._at_paths(value)
        return self._scan.masked(value, self._kinds, self._kind_by_text) if self._kinds else value

    def _at_paths(self, value: Any) -> Any:
        for text, path in self._paths.items():
            value = masked_at(value, path, self._texts_by_path[text])
            for wrapper in _wrappers_of(value) if isinstance(value, dict) and not is_at_any_depth(path) else ():
                value = masked_at(value, (*wrapper, *path), self._texts_by_path[text])
        return value


def _wrappers_of(value: dict[str, Any]) -> list[tuple[str, ...]]:
    return [*_WRAPPERS, *(each for key, wrappers in _LIST_WRAPPERS.items() if key in value for each in wrappers)]


def _without_cut_values(value: Any) -> Any:
    return _CUT_SHORT.sub(MASK, value) if isinstance(value, str) and "…" in value else value


def _without_masked_path(packed: dict[str, Any], data: Any) -> dict[str, Any]:
    """A block is stored as the path of the part that it repeats, and a key on that path may have been masked."""
    try:
        at_pointer(data, packed.get("path", ""))
    except LookupError:
        return packed | {"path": ""}
    return packed
