"""Lets a thread that works through a large payload give way to the process's other threads.

A call takes the GIL dozens of times, and beside a busy thread it would wait each time. So the busy thread sleeps
between short bursts, for as long as the others have work, but it always keeps a share of the time.
"""

import threading
import time

_BURST_SECONDS, _SLEEP_SECONDS = 0.004, 0.002
# The longest sleep, as a multiple of the burst before it.
_MAX_SLEEP_RATIO, _MAX_SLEEP_SECONDS = 2, 0.06
# The other threads are idle if they used less than this share of a core.
_IDLE_SHARE = 0.1


class _Burst(threading.local):
    # This is None on any thread that does not give way, such as the event loop's.
    began: float | None = None
    others_had_used = 0.0


_burst = _Burst()


def _used_by_others() -> float:
    return time.process_time() - time.thread_time()


def begin_burst() -> None:
    """Makes this thread give way from now on."""
    _burst.began, _burst.others_had_used = time.thread_time(), _used_by_others()


def give_way() -> None:
    """Call this between the steps of long work."""
    if _burst.began is None or (worked := time.thread_time() - _burst.began) < _BURST_SECONDS:
        return
    # After a long step, the others may have used nothing only because they could not get the GIL.
    if worked > 2 * _BURST_SECONDS or _used_by_others() - _burst.others_had_used > _IDLE_SHARE * worked / 2:
        until = time.monotonic() + min(worked * _MAX_SLEEP_RATIO, _MAX_SLEEP_SECONDS)
        while time.monotonic() < until:
            before = _used_by_others()
            time.sleep(_SLEEP_SECONDS)
            if _used_by_others() - before < _IDLE_SHARE * _SLEEP_SECONDS:
                break
    begin_burst()
