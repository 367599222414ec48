"""Works out what the test of a saved example must allow to differ, and which known differences it cannot find."""

from collections import defaultdict
from functools import cache
from typing import Any

from skills_app.formats.json_differences import ChangeKind, values_in
from skills_app.formats.jsontext import Path
from skills_app.formats.path_syntax import write_path
from skills_app.formats.tolerances import MAX_TOLERATED_PATHS, Tolerance, is_same_path, tolerance_problem
from skills_app.formats.word_changes import parts_at
from skills_app.formats.words import OTHER_WORDS, is_id, may_be_a_time, words_of
from skills_app.releases.shadow_report import ShadowReport
from skills_app.schemas.redaction import leaf_texts
from skills_app.stats.shadow_counts import MIN_CALLS_TO_LEARN, ChangedPath

# The manifest's schema has the same limit.
_MAX_IGNORED_WORDS = 1000
_MAX_TIME_ZONE_LENGTH = len("+08:00")


def exact_fields(report: ShadowReport, given: Any, output: Any, replaced: list[Path]) -> dict[str, Any]:
    """Returns `exact` with what may differ, or nothing if so much may differ that no output can be compared.

    `replaced` has the paths at which the output has no real value.
    """
    noise = list(filter(report.counts.is_noise, report.counts.varied_paths))
    paths, words = _VaryingWords(report, noise, given).paths_and_words(output)
    whole = (each for each in noise if each.kind == ChangeKind.SHAPE or each.is_of_other_words)
    reordered = (each.path for each in noise if each.kind == ChangeKind.ORDER)
    found = {
        "ignore": [*report.rollout.shadow_ignore, *(each.path for each in whole), *map(write_path, replaced), *paths],
        "unordered": [*report.rollout.shadow_unordered, *reordered],
        "ignore_words": words,
    }
    found = {key: list(dict.fromkeys(values)) for key, values in found.items()}
    has_too_many = any(len(found[key]) > MAX_TOLERATED_PATHS for key in Tolerance._fields)
    has_too_many |= len(found["ignore_words"]) > _MAX_IGNORED_WORDS
    if has_too_many or any(tolerance_problem("ignore", path) for path in found["ignore"]):
        return {}
    return {"exact": True} | {key: values for key, values in found.items() if values}


def untested_paths(report: ShadowReport, example: dict[str, Any]) -> list[str]:
    """Returns the paths at which shadows have differed, and at which the example's test would accept any value."""
    tolerance = Tolerance(example.get("ignore", ()))
    held = {write_path(path) for path, _ in values_in(example["output"])} if example.get("exact") else set()
    tested = [path for path in held if not tolerance.allows(ChangeKind.VALUE, path)]
    return [each.path for each in report.paths if not any(is_same_path(each.path, path) for path in tested)]


class _VaryingWords:
    """A word varies if it is noise, or if it is an id that is not in the input, known to differ or known to stay."""

    def __init__(self, report: ShadowReport, noise: list[ChangedPath], given: Any) -> None:
        differing, varied = report.counted, report.counts.varied_paths
        self._noise_at = cache(lambda name: {each.part for each in noise if is_same_path(each.path, name)})
        self._varied_at = cache(lambda name: {each.part for each in varied if is_same_path(each.path, name)})
        self._differing_at = cache(lambda name: [each for each in differing if is_same_path(each.path, name)])
        # Shadows say nothing about the ids inside a field that only one version has.
        has_same_fields = all(each.kind == ChangeKind.VALUE for each in differing)
        self._knows_ids = has_same_fields and report.compared >= MIN_CALLS_TO_LEARN
        self._given = {word for text in leaf_texts(given) for word in words_of(text)}

    def paths_and_words(self, output: Any) -> tuple[list[str], list[str]]:
        """Returns the paths that hold nothing but varying words, and the varying words in all the other places."""
        by_path, mixed, in_keys = defaultdict[str, list[str]](list), set[str](), list[str]()
        for path, value in values_in(output):
            name = write_path(path)
            if path and isinstance(path[-1], str):
                in_keys += self._in_key(name, path[-1])
            if isinstance(value, dict | list):
                mixed.add(name)
            elif value is not None:
                by_path[name] += (varying := self._in_value(name, path, words := words_of(value)))
                if varying[:1] != words[:1] or len("".join(words[1:])) > _MAX_TIME_ZONE_LENGTH:
                    mixed.add(name)
        usable = (name for name, words in by_path.items() if words and not tolerance_problem("ignore", name))
        paths = [name for name in usable if name not in mixed and not self._differing_at(name)]
        return paths, [word for name, words in by_path.items() if name not in paths for word in words] + in_keys

    def _in_value(self, name: str, path: Path, words: list[str]) -> list[str]:
        noise, wrong = self._noise_at(name), {each.part for each in self._differing_at(name)}
        numbered = (pair for pair in zip(words, parts_at(path, words), strict=True) if pair[1] != OTHER_WORDS)

        def varies(word: str, part: str) -> bool:
            if part in wrong:  # In another call, this part may have been the wrong price where here it is an id.
                return part in noise and is_id(word)
            # A shadow runs too soon after its original to show that a date or a time changes.
            stays = self._knows_ids and part not in self._varied_at(name) and not may_be_a_time(word)
            return part in noise or (self._is_new_id(word) and not stays)

        return [word for word, part in numbered if varies(word, part)]

    def _in_key(self, name: str, key: str) -> list[str]:
        """A name such as address_1 looks like an id, so a key needs a few digits unless shadows saw it vary."""
        if any(each.kind == ChangeKind.KEY for each in self._differing_at(name)):
            return []
        may_vary = sum(map(str.isdigit, key)) >= 4 or "" in self._noise_at(name)
        return list(filter(self._is_new_id, words_of(key))) if may_vary else []

    def _is_new_id(self, word: str) -> bool:
        return is_id(word) and word not in self._given
