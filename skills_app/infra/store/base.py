"""The interface that both stores implement."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

# Successes are too many to store one by one, so a breaker's window is cut into this many slices, each with a count.
WINDOW_SLICES = 30


class Rate(NamedTuple):
    counter: str
    max_calls: int
    seconds: float
    # False if the rule is only observed, in which case a full rate refuses no call.
    binding: bool


class BreakerCounts(NamedTuple):
    failures_in_a_row: int
    # These two count only the calls within the breaker's window.
    failures: int
    successes: int


class Store(Protocol):
    # A sentence that says why the store was last unavailable. A store that refuses writes counts as unavailable.
    problem: str

    def publish_change(self) -> bool:
        """Replaces the change token, so that every process refreshes its snapshot. Returns whether that succeeded."""

    def publish_rows(self, keys: Collection[str]) -> bool:
        """Like `publish_change`, for a change to nothing but these cached rows. A key has no space or comma."""

    def take_changed_rows(self) -> Sequence[str]:
        """Returns, once, the keys of published rows for which the token stayed the same. Read the token first."""

    async def change_token(self) -> str | None:
        """Returns a token that differs after every published change, or None if the store is unavailable."""

    async def identify(self) -> str | None:
        """Returns a value that only the processes which share this store get, or None if the store is unavailable."""

    async def announce(self, announcements: list[str]) -> None:
        """Tells the listeners that calls have ended or changed. An announcement has no spaces, and may be lost."""

    async def listen(self, on_ended: Callable[[str], None]) -> None:
        """Calls `on_ended` with each announcement, until the task is cancelled."""

    async def set_fields(self, name: str, fields: Mapping[str, str], seconds: float) -> bool:
        """Sets some fields of a hash, which then expires after `seconds`. Returns False if the store is unavailable."""

    async def get_fields(self, name: str) -> dict[str, str]:
        """Returns all the fields of a hash. There are none if the store is unavailable."""

    async def count_failure(self, counter: str, window_seconds: float) -> BreakerCounts:
        """Counts a failure, and returns the counts including it. Returns zeros if the store is unavailable."""

    async def count_successes(self, counters: list[tuple[str, float]]) -> None:
        """Counts a success for each pair of counter and window in seconds, and resets its failures in a row."""

    async def take_slots(self, holder: str, limits: Mapping[str, int], seconds: float) -> bool | None:
        """Takes a slot under every name or under none, and returns which. Returns None if the store is unavailable.

        The slots expire after `seconds`, in case the holder dies.
        """

    async def renew_slots(self, held: Collection[tuple[str, str]], seconds: float) -> None:
        """Extends the slot of each pair of holder and name. A slot that the store has lost is taken again."""

    async def free_slots(self, holder: str, names: Collection[str]) -> None: ...

    def slot_holders(self, names: Collection[str]) -> set[str] | None:
        """Returns those who hold a slot under any of these names, or None if the store is unavailable."""

    async def count_call(self, call: str | None, rates: Sequence[Rate]) -> list[float] | None:
        """Returns the seconds until each rate's sliding window has room, or None if the store is unavailable.

        The call is counted in each rate that has room, unless a binding rate is full. If `call` is None, nothing is.
        """

    async def close(self) -> None: ...
