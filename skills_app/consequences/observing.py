"""Runs an action and works out its consequences, by comparing the snapshots that calls read before and after it.

A preview runs the real action, and rolls each of its transactions back. It therefore cannot differ from the action.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

from policies.models import AuditEvent
from skills_app.calls.runtime import current_snapshot
from skills_app.calls.snapshot.entries import Snapshot, refresh_snapshot
from skills_app.changes.transaction import Change, Observer, PreviewRolledBack, RowChange, observed_by
from skills_app.consequences.agents import add_agent_consequences
from skills_app.consequences.dependents import add_dependent_consequences
from skills_app.consequences.events import add_event_consequences
from skills_app.consequences.people import ChangedAccounts, with_people
from skills_app.consequences.releases import add_release_consequences
from skills_app.consequences.rules import add_rule_consequences
from skills_app.consequences.sentences import Consequence, ConsequenceList
from skills_app.consequences.toolsets import add_toolset_consequences
from skills_app.consequences.users import add_user_consequences
from skills_app.models import Installation

T = TypeVar("T")


class _Comparison:
    def __init__(self, precondition: Callable[[], None] | None = None) -> None:
        self._precondition = precondition
        self._before = self._after = current_snapshot()
        self._events: list[AuditEvent] = []
        self._accounts = ChangedAccounts()
        self._has_begun = False

    def observer(self, *, is_preview: bool) -> Observer:
        return Observer(self._around, self._accounts.read_before, is_preview)

    @contextlib.contextmanager
    def _around(self, current: RowChange) -> Iterator[None]:
        """Reads only snapshots here, since this holds the lock. They are compared once it is released."""
        stored = current.revision - 1 if isinstance(current, Change) else Installation.objects.get().revision
        if not self._has_begun:
            if self._precondition:
                self._precondition()
            if self._before.revision != stored:
                self._before = self._after = refresh_snapshot(self._before)
            self._has_begun = True
        yield
        # An action on many skills has a transaction for each, and in a preview they all have the same revision.
        self._after = refresh_snapshot(replace(self._after, revision=stored))
        self._accounts.read_after()
        self._events += current.events

    def consequences(self) -> list[Consequence]:
        before, after, found = self._before, self._after, ConsequenceList()
        if self._events:
            changed = _changed_skills(before, after)
            before, after = with_people(before, after, changed, self._accounts)
            add_user_consequences(found, before, after, changed)
            add_agent_consequences(found, before, after, changed, self._events)
            add_release_consequences(found, before, after, changed)
            add_toolset_consequences(found, before, after, self._events)
            add_dependent_consequences(found, before, after, changed)
            add_rule_consequences(found, before, after)
            add_event_consequences(found, after, self._events)
        return found.merged()


def _changed_skills(before: Snapshot, after: Snapshot) -> list[str]:
    """Returns their names. A snapshot reuses the entry of each skill that has not changed."""
    return sorted(
        name for name in before.skills | after.skills if before.skills.get(name) is not after.skills.get(name)
    )


def preview(action: Callable[[], Any]) -> list[Consequence]:
    """Returns what the action would do, and changes nothing. Raises SkillwardError if the action would be refused."""
    comparison = _Comparison()
    with observed_by(comparison.observer(is_preview=True)), contextlib.suppress(PreviewRolledBack):
        action()
    return comparison.consequences()


def run_and_report(action: Callable[[], T], precondition: Callable[[], None]) -> tuple[T, list[Consequence]]:
    """Returns the action's result and what it did. `precondition` runs under the action's lock, and may raise."""
    comparison = _Comparison(precondition)
    with observed_by(comparison.observer(is_preview=False)):
        result = action()
    return result, comparison.consequences()
