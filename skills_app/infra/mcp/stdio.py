"""An MCP server that runs as a child process, and speaks JSON-RPC on its standard input and output."""

import asyncio
import contextlib
import signal
import tempfile
import time
from typing import NamedTuple

from django.conf import settings

from skills_app.formats.jsontext import to_json
from skills_app.formats.mcp import RpcMessage, read_messages
from skills_app.infra.large_payloads import LARGE_BYTES
from skills_app.infra.mcp.channels import McpChannel, SendCheck
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, ReplyTooLargeError
from skills_app.infra.processes import kill_process, start_process
from skills_app.messages import msg

_SECONDS_TO_EXIT = 2
_SECONDS_FOR_LAST_OUTPUT = 0.5
_KEPT_OUTPUT_BYTES = 32 * 1024
_RPC_KEYS = {"jsonrpc", "id"}


class ServerExitedError(Exception):
    """The process ended without answering. `output` is what it last printed, and has not been masked.

    `stage` is "starting" during the handshake, "idle" if the request had not been sent, and "working" if it had.
    """

    def __init__(self, output: str, stage: str) -> None:
        super().__init__(output, stage)
        self.output, self.stage = output, stage


class ServerCommand(NamedTuple):
    name: str
    command: list[str]
    variables: dict[str, str]


class StdioProcess(McpChannel):
    def __init__(self, server: ServerCommand) -> None:
        super().__init__()
        self._server = server
        self._process: asyncio.subprocess.Process
        # The end of what the process has printed besides messages. It is kept only in memory.
        self._output, self._is_output_cut = b"", False
        self._has_run_tools = False

    async def _run(self) -> None:
        _, command, variables = self._server
        with contextlib.ExitStack() as stack:
            try:
                folder = tempfile.TemporaryDirectory(prefix="skillward-stdio-", ignore_cleanup_errors=True)
                home = stack.enter_context(folder)
                self._process = await start_process(command, variables, home, stderr=asyncio.subprocess.PIPE)
            except OSError as error:
                self.usable = False
                cause = msg("its command cannot be started ({cause})", cause=error.strerror)
                return self._opened.set_exception(NotConnectedError(cause))
            self._opened.set_result(None)
            reading_stderr = asyncio.create_task(self._read_stderr())
            reading = asyncio.create_task(self._read(reading_stderr))
            try:
                await self._finished.wait()
            finally:
                try:
                    await _stop(self._process)
                finally:
                    reading.cancel()
                    reading_stderr.cancel()
                    self._fail_all(BrokenExchangeError())

    async def _read(self, reading_stderr: asyncio.Task[None]) -> None:
        assert self._process.stdout
        try:
            while line := await self._process.stdout.readline():
                self._last_output_at = time.monotonic()
                messages = read_messages(line, settings.LIMITS.nesting, LARGE_BYTES)
                received = [each for each in messages if each.keys() & _RPC_KEYS]
                for message in received:
                    self._receive(message)
                if not received:  # Many servers also print a banner or logs here.
                    self._keep_output(line)
            self.usable = False
            await asyncio.wait([reading_stderr], timeout=_SECONDS_FOR_LAST_OUTPUT)
        except ValueError:
            # A line was too long. Which request it answered is known only if a single request was pending.
            self._fail_all(ReplyTooLargeError() if len(self._pending) == 1 else BrokenExchangeError())
        finally:
            self._fail_all()

    async def _read_stderr(self) -> None:
        assert self._process.stderr
        while chunk := await self._process.stderr.read(_KEPT_OUTPUT_BYTES):
            self._keep_output(chunk)

    def _keep_output(self, printed: bytes) -> None:
        whole = self._output + printed
        self._output = whole[-_KEPT_OUTPUT_BYTES:]
        self._is_output_cut |= len(whole) > _KEPT_OUTPUT_BYTES

    async def send(self, message: RpcMessage, headers: dict[str, str], check: SendCheck | None = None) -> None:
        if message["method"] == "tools/call":
            # What earlier calls printed may hold their inputs, which this call would not know to mask.
            if self._has_run_tools and len(self._pending) == 1:
                self._output, self._is_output_cut = b"", False
            self._has_run_tools = True
        self.notify(message)

    def notify(self, message: RpcMessage) -> None:
        if (stdin := self._process.stdin) and not stdin.is_closing():
            stdin.write(to_json(message).encode() + b"\n")

    def _closed_error(self, message: RpcMessage, *, was_sent: bool) -> Exception:
        # A line that was cut may begin with half of a secret, which masking would not recognise.
        output = self._output.partition(b"\n")[2] if self._is_output_cut else self._output
        if self._has_run_tools and message["method"] != "tools/call":
            output = b""  # Whoever lists the tools may have no right to read what calls have printed.
        return ServerExitedError(output.decode(errors="replace"), "working" if was_sent else "idle")

    def _on_silence(self) -> None:
        self.usable = False  # The process may be hung, so later calls get another.


async def _stop(process: asyncio.subprocess.Process) -> None:
    """Stops the process as MCP prescribes: it closes its input, then sends SIGTERM, and then SIGKILL."""
    try:
        if process.stdin:
            process.stdin.close()
        if not await _exits(process):
            kill_process(process, signal.SIGTERM)
            await _exits(process)
    finally:
        kill_process(process)


async def _exits(process: asyncio.subprocess.Process) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), _SECONDS_TO_EXIT)
        return True
    return False
