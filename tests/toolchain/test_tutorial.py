"""Follows docs/guides/tutorial.md: it saves each file, runs each command, and looks for each line of output."""

import contextlib
import re
import subprocess

import pytest

from tests.harness import eventually, free_port
from tests.harness.commands import ROOT, clean_environment
from tests.harness.deployment import Deployment

_BLOCK = re.compile(r"(?:`(?P<file>[\w.]+)`:\n\n)?```(?P<kind>\w+)\n(?P<text>.*?)```", re.DOTALL)


@pytest.mark.slow
def test_the_tutorial_works_command_for_command(tmp_path):
    page = (ROOT / "docs/guides/tutorial.md").read_text().replace("8001", str(free_port()))
    (folder := tmp_path / "empty").mkdir()
    with contextlib.ExitStack() as stack:
        demo = stack.enter_context(contextlib.closing(Deployment(tmp_path)))
        exports = re.findall(r"export .*", demo.launch("up", "--demo", "--port", demo.port).until_ready().output())
        commands = []
        for block in _BLOCK.finditer(page):
            if block["kind"] != "console":
                (folder / block["file"]).write_text(block["text"])
                continue
            for command, *lines in (part.splitlines() for part in re.split(r"(?m)^\$ ", block["text"])[1:]):
                commands.append(command)
                log = tmp_path / f"{len(commands)}.log"
                with log.open("wb") as output:
                    shell = ["sh", "-c", "\n".join([*exports, f"exec {command}"])]
                    process = subprocess.Popen(shell, cwd=folder, env=clean_environment(), stdout=output, stderr=output)
                stack.callback(process.wait)
                stack.callback(process.terminate)
                if "# in another terminal" in command:
                    eventually(lambda: lines[-1] in log.read_text() or process.poll() is not None)  # noqa: B023
                else:
                    assert process.wait(120) == int("# exits with 1" in command), log.read_text()
                assert [line for line in lines if line not in log.read_text()] == [], log.read_text()
    assert len(commands) == page.count("\n$ ")
