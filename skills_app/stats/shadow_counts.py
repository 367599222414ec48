"""What the shadows of one version add up to. It holds paths and codes, and no value of any call."""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from skills_app.formats.json_differences import ChangeKind
from skills_app.formats.path_syntax import WHOLE
from skills_app.formats.words import OTHER_WORDS
from skills_app.stats.comparison import Z_99, wilson
from skills_app.stats.totals import Totals

# The reasons for skipping a shadow, besides error codes. With BUSY it was dropped, so that no real call need wait.
BUSY, NEEDS_APPROVAL, WRITES = "BUSY", "NEEDS_APPROVAL", "WRITES"
ORIGINAL_FAILED, COPY_TOO_LARGE = "ORIGINAL_FAILED", "COPY_TOO_LARGE"
_MAX_GROUPS, _MAX_PATHS = 200, 500
MIN_CALLS_TO_LEARN, _MIN_CALLS_TO_KNOW = 3, 20


class ChangedPath(NamedTuple):
    # A `ChangeKind`, and a path such as items[*].price.
    kind: str
    path: str
    # Noise is learned for each part of a value, such as the second number in a text.
    part: str = ""

    def __str__(self) -> str:
        return f"{self.kind}#{self.part} {self.path}"

    @classmethod
    def parse(cls, text: str) -> "ChangedPath":
        head, _, path = text.partition(" ")
        kind, _, part = head.partition("#")
        return cls(kind, path, part)

    @property
    def is_of_other_words(self) -> bool:
        return (self.kind, self.part) == (ChangeKind.VALUE, OTHER_WORDS)


def group_key(paths: Iterable[ChangedPath]) -> str:
    return "\n".join(sorted(map(str, paths)))


def paths_in(key: str) -> list[ChangedPath]:
    return [ChangedPath.parse(line) for line in key.split("\n") if line]


class KnownNoise:
    """The paths that vary in most calls, as an id does. They need no second run of the active version."""

    def __init__(self) -> None:
        # For each path: in how many more calls it has varied than not, since a second run last found it steady.
        self._leads: dict[ChangedPath, int] = {}

    def covers(self, paths: Iterable[ChangedPath]) -> bool:
        return all(self._leads.get(path, 0) >= _MIN_CALLS_TO_KNOW for path in paths)

    def note(self, varied: Set[ChangedPath], steady: Set[ChangedPath]) -> None:
        # With the upper limit, a path that stops varying is soon checked again.
        rising = {path: min(self._leads.get(path, 0) + 1, 2 * _MIN_CALLS_TO_KNOW) for path in varied}
        self._leads = {path: lead - 1 for path, lead in self._leads.items() if lead > 1 and path not in steady} | rising


@dataclass
class ShadowCounts:
    # The compared calls, by the `group_key` of the paths that differed for no known reason. Counting these sets of
    # paths lets a path that is ignored or found to be noise later count for the earlier calls too.
    groups: Counter[str] = field(default_factory=Counter)
    # For each path that differed: the calls in which a second run of the active version differed there too, and
    # those in which it did not.
    varied: Counter[str] = field(default_factory=Counter)
    steady: Counter[str] = field(default_factory=Counter)
    # The shadows that failed, by error code, and those that were skipped, by reason.
    failures: Counter[str] = field(default_factory=Counter)
    skips: Counter[str] = field(default_factory=Counter)
    # The outcomes and latencies of the shadows that ran, as in `Totals`, and the latencies of their originals.
    outcomes: Counter[str] = field(default_factory=Counter)
    latencies: Counter[str] = field(default_factory=Counter)
    original_latencies: Counter[str] = field(default_factory=Counter)
    # The results that broke each guarantee. The key "" has all the results that were checked.
    guarantees: Counter[str] = field(default_factory=Counter)

    @classmethod
    def from_stored(cls, stored: dict[str, dict[str, int]]) -> "ShadowCounts":
        return cls(**{name: Counter(counts) for name, counts in stored.items()})

    def as_stored(self) -> dict[str, dict[str, int]]:
        bounded = {name: dict(getattr(self, name).most_common(_MAX_PATHS)) for name in ("varied", "steady")}
        return {name: dict(counts) for name, counts in vars(self).items()} | bounded | {"groups": self._fewer_groups()}

    def _fewer_groups(self) -> dict[str, int]:
        """Joins the rarest groups into one with all their paths. Its calls can only seem to differ more."""
        ranked = self.groups.most_common()
        kept, rest = Counter(dict(ranked[:_MAX_GROUPS])), ranked[_MAX_GROUPS:]
        if rest:
            paths = {path for key, _ in rest for path in paths_in(key)}
            key = group_key(paths if len(paths) <= _MAX_PATHS else [ChangedPath(ChangeKind.SHAPE, WHOLE)])
            kept[key] += sum(count for _, count in rest)
        return dict(kept)

    def include(self, other: "ShadowCounts") -> None:
        for name, counts in vars(other).items():
            getattr(self, name).update(counts)

    @property
    def varied_paths(self) -> list[ChangedPath]:
        return list(map(ChangedPath.parse, self.varied))

    def is_noise(self, path: ChangedPath) -> bool:
        """Returns whether the path varies so often that chance explains the calls in which a second run did not.

        If a value is random, a second run shows that at least half the time. So one change of a price does not hide
        all the wrong prices.
        """
        varied, steady = self.varied[str(path)], self.steady[str(path)]
        return varied >= MIN_CALLS_TO_LEARN and wilson(steady, steady + varied, Z_99)[0] <= 0.5

    @property
    def totals(self) -> Totals:
        (totals := Totals()).add(self.outcomes, self.latencies)
        return totals

    @property
    def original_totals(self) -> Totals:
        (totals := Totals()).add({}, self.original_latencies)
        return totals
