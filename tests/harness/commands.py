"""Ways to run the `skillward` command."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from click.testing import CliRunner

from governance.cli import main
from tests.harness.forking import ForkedProcess, can_fork

ROOT = Path(__file__).parents[2]
# Each of these lists is the start of a command line.
SKILLWARD = [str(Path(sys.executable).with_name("skillward"))]
LAUNCHER = [sys.executable, "-P", str(Path(__file__).with_name("launcher.py"))]
CELERY = [str(Path(sys.executable).with_name("celery")), "-A", "governance"]
CELERY_FOR = {tuple(SKILLWARD): CELERY, tuple(LAUNCHER): [*LAUNCHER, "celery", "-A", "governance"]}
MANAGE = [sys.executable, str(ROOT / "manage.py")]
SHELL = [*MANAGE, "shell", "--no-imports", "--verbosity", "0", "-c"]


def clean_environment():
    ours = re.compile(r"(SKILLWARD_|OTEL_|DJANGO_|DATABASE_URL|REDIS_URL).*")
    return {name: value for name, value in os.environ.items() if not ours.fullmatch(name)}


def run(*command, env=None, stdin="", cwd=None, timeout=120):
    """Runs a command in a new process, which has no terminal on which to ask for a password."""
    command, env = list(map(str, command)), clean_environment() | (env or {})
    if _is_forked(command, env):
        return _run_forked(command, env, stdin, cwd, timeout)
    options = {"env": env, "input": stdin, "cwd": cwd, "timeout": timeout}
    return subprocess.run(command, capture_output=True, text=True, start_new_session=True, **options)


def start(*command, env, log):
    """Starts a command in a session of its own, with all of its output going to the file `log`."""
    command = list(map(str, command))
    with log.open("wb") as output:
        if _is_forked(command, env):
            return _fork(command, env, [os.devnull, log, log])
        return subprocess.Popen(command, env=env, stdout=output, stderr=output, start_new_session=True)


def _is_forked(command, env):
    return any(command[: len(each)] == each for each in (LAUNCHER, SHELL)) and can_fork(env)


def _fork(command, env, streams, cwd=None):
    texts = {name: os.fsdecode(value) for name, value in env.items()}
    return ForkedProcess(command[1:], texts, streams, cwd)


def _run_forked(command, env, stdin, cwd, timeout):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for path, text in zip(streams, (stdin, "", ""), strict=True):
            path.write_text(text)
        process = _fork(command, env, streams, cwd)
        try:
            return subprocess.CompletedProcess(command, process.wait(timeout), *map(Path.read_text, streams[1:]))
        finally:
            process.send_signal(signal.SIGKILL)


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
