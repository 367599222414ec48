"""Reads a stream of server-sent events."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

import aiohttp

from skills_app.infra.outbound import ReplyTooLargeError

# A stream's connection can be reused only if the stream is read to its end, so the end is awaited briefly.
_SECONDS_FOR_A_STREAM_TO_END = 0.05

# Receives the data of a server-sent event, and returns True when it wants no more events.
OnEvent = Callable[[bytes], Awaitable[bool]]


async def read_events(response: aiohttp.ClientResponse, max_bytes: int, on_event: OnEvent) -> None:
    unfinished: list[bytes] = []
    data: list[bytes] = []
    size = 0
    async for chunk in response.content.iter_any():
        if (size := size + len(chunk)) > max_bytes:
            raise ReplyTooLargeError
        *lines, rest = chunk.split(b"\n")
        for end in lines:
            line, unfinished = b"".join([*unfinished, end]).removesuffix(b"\r"), []
            if line.startswith(b"data:"):
                data.append(line[5:])
            elif not line and data:
                event, data = b"\n".join(data), []
                if await on_event(event):
                    with contextlib.suppress(TimeoutError, aiohttp.ClientError):
                        await asyncio.wait_for(response.content.wait_eof(), _SECONDS_FOR_A_STREAM_TO_END)
                    return
        unfinished.append(rest)
