"""The real command, in a terminal, a shell and a pipe."""

import contextlib
import json
import os
import pty
import re
import select
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import manifest, reading
from tests.harness.commands import ROOT, SKILLWARD, clean_environment, run, stdout_of
from tests.harness.upstream import UpstreamReply

pytestmark = pytest.mark.slow


def environment(server, account):
    path = f"{Path(SKILLWARD[0]).parent}:{os.environ['PATH']}"
    return {"SKILLWARD_URL": server.url, "SKILLWARD_KEY": account.key, "PATH": path, "TERM": "xterm"}


class PseudoTerminal(contextlib.ExitStack):
    def __init__(self, command, env, **streams):
        super().__init__()
        self._ours, theirs = pty.openpty()
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs} | streams
        self.process = subprocess.Popen(command, env=clean_environment() | env, start_new_session=True, **streams)
        self.enter_context(self.process)
        for close in (self.process.kill, lambda: os.close(theirs), lambda: os.close(self._ours)):
            self.callback(close)
        self._written = b""

    def type(self, text):
        os.write(self._ours, text.encode())

    def written(self):
        while select.select([self._ours], [], [], 0)[0]:
            self._written += os.read(self._ours, 65536)
        return self._written.decode(errors="replace")

    def until_exit(self):
        eventually(lambda: self.written() is not None and self.process.poll() is not None)
        return self.written()


def test_a_bar_is_drawn_only_on_a_terminal_and_leaves_the_lines_whole(server, tmp_path):
    for name in (unique("bar") for _ in range(3)):
        (tmp_path / f"{name}.json").write_text(json.dumps(manifest(name)))
    command, env = [*SKILLWARD, "register", tmp_path], environment(server, server.author)
    with PseudoTerminal([*command, "--json"], env, stdout=subprocess.PIPE) as terminal:
        assert re.search(r"Registering +\[#+-+\] +1/3", terminal.until_exit())
        assert len(json.load(terminal.process.stdout)["results"]) == 3

    logged = subprocess.run(command, env=clean_environment() | env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with PseudoTerminal(command, env) as terminal:
        written = terminal.until_exit()
    assert "3/3" in written
    # A carriage return starts the line again, so what follows the last one is what stays on the screen.
    on_screen = [line.rpartition("\r")[2].replace("\x1b[K", "") for line in written.split("\r\n")]
    assert on_screen == logged.stdout.decode().split("\n")


@pytest.mark.parametrize("setup", ["", "shopt -u hostcomplete;"])
def test_bash_completes_a_command_a_name_and_a_version(server, setup):
    name = server.publish(f"{unique('tab')}_end")
    with PseudoTerminal(["bash", "--norc", "-i"], environment(server, server.owner) | {"HISTFILE": ""}) as terminal:
        terminal.type(f'{setup} eval "$(skillward completion bash)"; echo ready$?\n')
        eventually(lambda: "ready0" in terminal.written())
        terminal.type(f"skillward sho\t{name[:-2]}\t\b@1\t--js\t\n")
        eventually(lambda: "Next:" in terminal.written())
        assert f'"name": "{name}",\r\n  "version": "1.0.0"' in terminal.written()


@pytest.mark.parametrize("command", ["list", "list --json", "policies export"])
def test_a_closed_pipe_gives_no_traceback(server, command):
    reader, writer = os.pipe()
    os.close(reader)
    env = clean_environment() | environment(server, server.security)
    with open(writer, "wb") as closed:
        result = subprocess.run([*SKILLWARD, *command.split()], env=env, stdout=closed, stderr=subprocess.PIPE)
    assert (result.returncode, b"Error" in result.stderr) == (1, False), result.stderr


def test_the_commands_start_without_django():
    script = "import sys, governance.cli; print(*sys.modules)"
    assert {"django", "yaml"}.isdisjoint(stdout_of(run(sys.executable, "-c", script)).split())


def test_the_references_script_rolls_back_only_the_failing_version(server, upstream):
    (script,) = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/reference/cli.md").read_text())
    tag, replies = (
        unique("tag"),
        {"good": [UpstreamReply()], "bad": [UpstreamReply()] * 18 + [UpstreamReply(status=500)]},
    )
    for kind, each in replies.items():
        name = server.publish(f"{tag}_{kind}", tags=[tag])
        execution = reading(upstream.route(*each).url, max_retries=0)
        server.publish(name, version="1.1.0", traffic_ratio=1, tags=[tag], execution=execution)
        for _ in range(20):
            server.agent.call(name)
        eventually(lambda name=name: server.owner.get(f"/skills/{name}/rollout")["versions"][1]["calls"] == 20)
    for expected in ([f"Rolled back {tag}_bad@1.1.0."], []):
        printed = stdout_of(run(sys.executable, "-c", script, tag, env=environment(server, server.owner)))
        assert re.findall("Rolled back.*", printed) == expected
