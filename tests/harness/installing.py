"""An empty virtual environment outside the checkout, into which tests install Skillward with pip, as users do."""

import json
import sys
import venv

from tests.harness.commands import run, stdout_of


class Environment:
    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.folder, self.python, self.program = folder, folder / "bin/python", [folder / "bin/skillward"]

    def pip(self, *arguments):
        """Runs pip on this environment from outside it, so that not even pip is installed there."""
        ran = run(sys.executable, "-m", "pip", "--python", self.python, *arguments, cwd=self.folder, timeout=900)
        return stdout_of(ran)

    def packages(self):
        return {each["name"]: each["version"] for each in json.loads(self.pip("list", "--format", "json"))}

    def script(self, code, *arguments, env=None):
        """Runs Python code in this environment, where it cannot import from the checkout, and returns its output."""
        return stdout_of(run(self.python, "-I", "-c", code, *arguments, env=env, cwd=self.folder))
