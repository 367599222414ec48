"""Ways to run the `skillward` command."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from governance.cli import main

ROOT = Path(__file__).parents[2]
# Each of these lists is the start of a command line.
SKILLWARD = [str(Path(sys.executable).with_name("skillward"))]
LAUNCHER = [sys.executable, "-P", str(Path(__file__).with_name("launcher.py"))]
CELERY = [str(Path(sys.executable).with_name("celery")), "-A", "governance"]
CELERY_FOR = {tuple(SKILLWARD): CELERY, tuple(LAUNCHER): [*LAUNCHER, "celery", "-A", "governance"]}
MANAGE = [sys.executable, str(ROOT / "manage.py")]


def clean_environment():
    ours = re.compile(r"(SKILLWARD_|OTEL_|DJANGO_|DATABASE_URL|REDIS_URL).*")
    return {name: value for name, value in os.environ.items() if not ours.fullmatch(name)}


def run(*command, env=None, stdin="", cwd=None, timeout=120):
    """Runs a command in a new process, which has no terminal on which to ask for a password."""
    options = {"env": clean_environment() | (env or {}), "input": stdin, "cwd": cwd, "timeout": timeout}
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, start_new_session=True, **options)


def done(result):
    """Asserts that a command succeeded, and returns its standard output and standard error."""
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def stdout_of(result):
    """Asserts that a command succeeded, and returns its standard output."""
    done(result)
    return result.stdout


def source_at(commit, folder):
    """Unpacks that commit of this repository in the folder, and returns where its source is."""
    done(run("git", "archive", "--output", folder / "source.zip", commit, cwd=ROOT))
    shutil.unpack_archive(folder / "source.zip", folder / "source")
    return folder / "source"


def refused(result):
    """Asserts that a command failed without a traceback, and returns its standard error."""
    assert (result.returncode > 0, "Traceback" in result.stderr) == (True, False), result.stdout + result.stderr
    return result.stderr


def skillward(*arguments, env=None, cwd="."):
    """Runs the command in this process, which is quicker. Use it only for commands that need no database or Django."""
    unset = dict.fromkeys(os.environ.keys() - clean_environment().keys())
    with contextlib.chdir(cwd):
        result = CliRunner().invoke(
            main, list(map(str, arguments)), env=unset | (env or {}), catch_exceptions=False, prog_name="skillward"
        )
    return subprocess.CompletedProcess(arguments, result.exit_code, result.stdout, result.stderr)
