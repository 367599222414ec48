"""The interface that both stores implement."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

# Successes are too many to keep one by one, so they are counted in this many slices of their window.
WINDOW_SLICES = 30


class Rate(NamedTuple):
    counter: str
    most: int
    seconds: float
    # False for one that is only watched, and stops nothing.
    binding: bool


class BreakerCounts(NamedTuple):
    failures_in_a_row: int
    # Within the window.
    failures: int
    successes: int


class Store(Protocol):
    def publish_change(self) -> bool:
        """Replaces the change token. False when that could not be done."""

    async def change_token(self) -> str | None:
        """Differs from every earlier token once a change has been published. None when the store cannot say."""

    async def announce(self, call_ids: list[str]) -> None:
        """Tells listeners, if it can, that these calls have ended."""

    async def listen(self, on_ended: Callable[[str], None]) -> None:
        """Runs until it is cancelled."""

    async def count_failure(self, counter: str, window_seconds: float) -> BreakerCounts:
        """With this one. Zeros when the store cannot say."""

    async def count_successes(self, counters: list[tuple[str, float]]) -> None:
        """Each with its window. It ends their runs of failures."""

    async def take_slots(self, holder: str, limits: Mapping[str, int], seconds: float) -> bool | None:
        """One of each name, or none. They come free after `seconds`, in case the holder dies. None: it cannot say."""

    async def renew_slots(self, held: Collection[tuple[str, str]], seconds: float) -> None:
        """Takes pairs of holder and name. A slot that the store has forgotten is held again."""

    async def free_slots(self, holder: str, names: Collection[str]) -> None: ...

    async def count_call(self, call: str | None, rates: Sequence[Rate]) -> list[float] | None:
        """The seconds until each rate has room, over a sliding window. None when the store cannot say.

        Unless a binding rate is full, the call is counted in each that has room. With no call, nothing is.
        """

    async def close(self) -> None: ...
