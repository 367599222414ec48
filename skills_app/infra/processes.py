"""Starts and kills child processes, which inherit only PATH from the server's environment."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence

from django.conf import settings


async def start_process(
    command: Sequence[str], variables: Mapping[str, str], home: str, stderr: int = asyncio.subprocess.DEVNULL
) -> asyncio.subprocess.Process:
    """By default stderr is discarded, because it may hold payloads and credentials."""
    return await asyncio.create_subprocess_exec(
        *command,
        env={"PATH": os.environ.get("PATH", os.defpath), "HOME": home, "LANG": "C.UTF-8", **variables},
        cwd=home,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=stderr,
        limit=settings.LIMITS.reply_bytes,
        start_new_session=True,
    )


def kill_process(process: asyncio.subprocess.Process, how: signal.Signals = signal.SIGKILL) -> None:
    """Signals the process's whole group, because the process may have started others."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, how)
