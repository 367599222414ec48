"""A consequence, and the list that merges the same consequence for many skills into one sentence."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from skills_app.messages import joined, listed, msg

_MAX_NAMES = 10


class About(StrEnum):
    USERS = "users"
    AGENTS = "agents"
    DEPENDENTS = "dependents"
    VERSIONS = "versions"
    RULES = "rules"
    CALLS = "calls"


class ConsequenceKind(StrEnum):
    LOSS = "loss"
    # Nobody loses anything, but the action probably does not do what was meant.
    WARNING = "warning"
    GAIN = "gain"
    CHANGE = "change"


@dataclass(frozen=True)
class Consequence:
    about: About
    kind: ConsequenceKind
    # This is worded as a state, so that it reads right both before and after the action.
    message: str
    # The skills or versions, and the accounts or users, that the message names. It lists only the first few.
    skills: list[str]
    names: list[str]
    # Figures that move with the traffic. They are kept apart, so that they do not make a confirmed preview stale.
    detail: str

    @property
    def is_serious(self) -> bool:
        return self.kind in (ConsequenceKind.LOSS, ConsequenceKind.WARNING)

    @property
    def text(self) -> str:
        return joined((self.message, self.detail))


def first_few(names: Collection[str]) -> str:
    shown = listed(list(names)[:_MAX_NAMES])
    more = len(names) - _MAX_NAMES
    return msg("{names} and {count} more", names=shown, count=more) if more > 0 else shown


class ConsequenceList:
    def __init__(self) -> None:
        self._skills: dict[tuple[Any, ...], dict[str, str]] = {}

    def add(
        self,
        about: About,
        kind: ConsequenceKind,
        template: str,
        skill: object = "",
        names: Iterable[str] = (),
        detail: str = "",
        **params: object,
    ) -> None:
        """Adds a sentence, whose `template` may use {skills} and {names} as well as `params`."""
        key = about, kind, template, tuple(sorted(names)), tuple(params.items())
        self._skills.setdefault(key, {})[str(skill)] = detail

    def merged(self) -> list[Consequence]:
        """Returns the consequences, the most serious first."""
        found = []
        for (about, kind, template, names, params), details in self._skills.items():
            skills = sorted(filter(None, details))
            message = msg(template, skills=first_few(skills), names=first_few(names), **dict(params))
            detail = next(iter(details.values())) if len(set(details.values())) == 1 else ""
            found.append(Consequence(about, kind, message, skills, list(names), detail))
        return sorted(found, key=lambda each: list(ConsequenceKind).index(each.kind))
