"""Child processes that get nothing of the platform's environment, and are spoken to a line at a time."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence

from django.conf import settings


async def start_process(command: Sequence[str], variables: Mapping[str, str], home: str) -> asyncio.subprocess.Process:
    return await asyncio.create_subprocess_exec(
        *command,
        env={"PATH": os.environ.get("PATH", os.defpath), "HOME": home, "LANG": "C.UTF-8", **variables},
        cwd=home,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        # It may hold payloads and credentials.
        stderr=asyncio.subprocess.DEVNULL,
        limit=settings.LIMITS.reply_bytes,
        start_new_session=True,
    )


def kill_process(process: asyncio.subprocess.Process) -> None:
    """With its whole group, since it may have started others."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
