"""Runs a client in a process of its own. The test sends it one line of JSON at a time, and reads one line back."""

import contextlib
import json
import select
import subprocess
import tempfile
from pathlib import Path

from tests.harness.commands import ROOT, clean_environment
from tests.peers import NODE_MODULES

PROGRAMS = Path(__file__).with_name("programs")


def peer_environment(**variables):
    """Tracing is off, so that nothing is sent to a vendor."""
    untraced = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    return clean_environment() | untraced | {"PYTHONPATH": str(ROOT), "NODE_PATH": str(NODE_MODULES)} | variables


@contextlib.contextmanager
def started(interpreter, program, *arguments):
    """Yields a function that sends the program a value, and returns its answer."""
    command = [interpreter, PROGRAMS / program, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(command, env=peer_environment(), text=True, stderr=errors, **pipes) as process,
    ):

        def exchange(value):
            print(json.dumps(value), file=process.stdin, flush=True)
            # The time limit only keeps a test from hanging.
            line = process.stdout.readline() if select.select([process.stdout], [], [], 180)[0] else ""
            errors.seek(0)
            assert line, errors.read()
            answer = json.loads(line)
            assert "crash" not in answer, answer["crash"]
            return answer

        try:
            yield exchange
        finally:
            process.kill()


def held_calls(server, name):
    return server.security.get("/calls", skill=name, state="awaiting_approval")["results"]


def decide(server, call_id, decision="approve"):
    server.security.do("POST", f"/calls/{call_id}/decision", {"decision": decision, "comment": "As agreed."})
