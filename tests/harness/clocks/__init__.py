"""Gives a process a clock that is off, with Debian's libfaketime."""

import glob
from pathlib import Path


def skewed(seconds):
    """Returns the environment of a process whose clock is `seconds` ahead. Its monotonic clocks are left alone."""
    found = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    assert found, "libfaketime is not installed."
    return {
        "LD_PRELOAD": found[0],
        "FAKETIME": f"{seconds:+}",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        # By default, libfaketime cuts timed waits short, so threads that wait for the GIL spin.
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "PYTHONPATH": str(Path(__file__).parent),
    }
