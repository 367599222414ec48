"""Python runs this at startup in a process with a skewed clock.

Under libfaketime 0.9.10, time.sleep fails with EINVAL: https://github.com/wolfcw/libfaketime/issues/426
"""

import select
import time


def _sleep(seconds):
    select.select([], [], [], seconds)


time.sleep = _sleep
