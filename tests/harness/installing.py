"""Skillward as its users get it: installed by pip into an empty virtual environment, outside the checkout."""

import json
import sys
import venv

from tests.harness.commands import run, stdout_of


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python, self.program = folder, folder / "bin/python", [folder / "bin/skillward"]

    def pip(self, *arguments):
        """It is run from outside, so that not even pip is in the environment."""
        ran = run(sys.executable, "-m", "pip", "--python", self.python, *arguments, cwd=self.folder, timeout=900)
        return stdout_of(ran)

    def packages(self):
        return {each["name"]: each["version"] for each in json.loads(self.pip("list", "--format", "json"))}

    def script(self, code, *arguments, env=None):
        """What it printed. It cannot import from the checkout."""
        return stdout_of(run(self.python, "-I", "-c", code, *arguments, env=env, cwd=self.folder))
