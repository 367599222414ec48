"""Follows a guide beside the demo: it saves each file, runs each command, and looks for each line of output."""

import contextlib
import re
import subprocess

from tests.harness import eventually, unique
from tests.harness.commands import clean_environment
from tests.harness.deployment import Deployment

_BLOCK = re.compile(r"(?:`(?P<file>[\w.]+)`:\n\n)?```(?P<kind>\w+)\n(?P<text>.*?)```", re.DOTALL)


class GuideReader(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._logs, self._folder = folder, folder / "empty"
        self._folder.mkdir()

    def __enter__(self):
        self.demo = self.enter_context(contextlib.closing(Deployment(self._logs)))
        self.banner = self.demo.launch("up", "--demo", "--port", self.demo.port).until_ready().output()
        return self

    def follow(self, text):
        """Returns the output of the last command."""
        outputs = []
        for block in _BLOCK.finditer(text):
            if block["kind"] == "console":
                outputs += [self._run(*part.splitlines()) for part in re.split(r"(?m)^\$ ", block["text"])[1:]]
            elif block["kind"] != "text":
                (self._folder / block["file"]).write_text(block["text"])
        assert len(outputs) == text.count("\n$ ")
        return outputs[-1]

    def _run(self, command, *lines):
        log, exports = self._logs / f"{unique('command')}.log", re.findall(r"export .*", self.banner)
        with log.open("wb") as output:
            shell = ["sh", "-c", "\n".join([*exports, f"exec {command}"])]
            process = subprocess.Popen(shell, cwd=self._folder, env=clean_environment(), stdout=output, stderr=output)
        self.callback(process.wait)
        self.callback(process.terminate)
        if "# in another terminal" in command:
            eventually(lambda: lines[-1] in log.read_text() or process.poll() is not None)
        else:
            assert process.wait(120) == int("# exits with 1" in command), log.read_text()
        assert [line for line in lines if line not in log.read_text()] == [], log.read_text()
        return log.read_text()
