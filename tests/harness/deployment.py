"""Skillward's own processes, embedded or scaled."""

import contextlib
import json
import os
import re
import secrets
import shutil
import signal
import sqlite3
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import psycopg

from tests.harness import eventually, free_port, unique
from tests.harness.clients import PASSWORD
from tests.harness.services import Redis

SKILLWARD = str(Path(sys.executable).with_name("skillward"))


def clean_environment():
    ours = re.compile(r"(SKILLWARD_|OTEL_|DJANGO_|DATABASE_URL|REDIS_URL).*")
    return {name: value for name, value in os.environ.items() if not ours.fullmatch(name)}


def skillward(*arguments, env=None, stdin=None, cwd=None):
    command, env = [SKILLWARD, *map(str, arguments)], clean_environment() | (env or {})
    return subprocess.run(command, env=env, input=stdin or "", cwd=cwd, capture_output=True, text=True, timeout=120)


class Process:
    def __init__(self, arguments, env, log):
        self.arguments, self.log = arguments, log
        with log.open("wb") as output:
            command = [SKILLWARD, *map(str, arguments)]
            self.popen = subprocess.Popen(command, env=env, stdout=output, stderr=output, start_new_session=True)

    def output(self):
        return self.log.read_text(errors="replace")

    def until_ready(self):
        eventually(lambda: "is ready" in self.output() or self.popen.poll() is not None)
        assert self.popen.poll() is None, self.output()
        return self

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(60)

    def kill(self):
        if self.popen.poll() is None:
            self.signal(signal.SIGKILL)
        self.popen.wait()


class Deployment:
    """One `up`, or with `postgres` a `serve`, a `worker` and a `scheduler` on a Redis of their own.

    `copy_of` is one that never started, whose data saves this one from migrating.
    """

    def __init__(self, folder, postgres=None, web_workers=1, copy_of=None, **settings):
        self.folder, self.home, self.port = folder, folder / "home", free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.postgres, self.redis = postgres, Redis() if postgres else None
        self.env = {"SKILLWARD_HOME": str(self.home)} | {
            name if name.startswith("OTEL_") else f"SKILLWARD_{name}": str(value) for name, value in settings.items()
        }
        self.commands = [["up", "--port", self.port]]
        self.processes = []
        self.root_key = copy_of and copy_of.root_key
        if copy_of:
            shutil.copytree(copy_of.home, self.home)
        if postgres:
            self.env |= {"DATABASE_URL": postgres.new_database(copy_of and copy_of.env["DATABASE_URL"])}
            self.env["REDIS_URL"] = self.redis.url
            self.env["SKILLWARD_SECRET_KEY"] = copy_of.env["SKILLWARD_SECRET_KEY"] if copy_of else secrets.token_hex(32)
            self.commands = [["serve", "--port", self.port, "--workers", web_workers], ["worker"], ["scheduler"]]
            if not copy_of:
                self.migrate()

    def migrate(self):
        migrated = self.run("migrate")
        assert migrated.returncode == 0, migrated.stderr

    def add_root(self):
        made = self.run("account", "root", "--role", "admin", "--password-stdin", stdin=PASSWORD)
        assert made.returncode == 0, made.stderr
        self.root_key = made.stdout.strip()
        return self.root_key

    def run(self, *arguments, env=None, **options):
        return skillward(*arguments, env=self.env | (env or {}), **options)

    def manage(self, *arguments):
        command = [sys.executable, Path(__file__).parents[2] / "manage.py", *arguments]
        return subprocess.run(command, env=clean_environment() | self.env, capture_output=True, text=True, timeout=1800)

    def inside(self, function, *arguments):
        """The result of a function of `tests.harness.inside`, run with this deployment's settings."""
        code = f"from tests.harness import inside; print(__import__('json').dumps(inside.{function}(*{arguments!r})))"
        done = self.manage("shell", "--no-imports", "--verbosity", "0", "-c", code)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def launch(self, *arguments):
        log = self.folder / f"{unique(arguments[0])}.log"
        self.processes.append(Process(arguments, clean_environment() | self.env, log))
        return self.processes[-1]

    def start(self):
        for process in [self.launch(*command) for command in self.commands]:
            process.until_ready()
        return self

    def running(self, *commands):
        alive = [process for process in self.processes if process.popen.poll() is None]
        return [process for process in alive if not commands or process.arguments[0] in commands]

    def kill_and_restart(self, *commands):
        for process in self.running(*commands):
            process.kill()
            self.launch(*process.arguments).until_ready()

    def logs(self):
        return "".join(process.output() for process in self.processes)

    def stored_bytes(self):
        """All that the database holds, and for SQLite all that it ever left in its files."""
        if self.postgres:
            return self.postgres.dump(self.env["DATABASE_URL"])
        return b"".join(path.read_bytes() for path in self.home.glob("db.sqlite3*"))

    def sql(self, statement, *values):
        """For what only time or an intruder could do otherwise. Returns the rows, if it gives any."""
        if self.postgres:
            with psycopg.connect(self.env["DATABASE_URL"]) as connection:
                cursor = connection.execute(statement, values)
                return cursor.description and cursor.fetchall()
        else:
            stored = [f"{value:%Y-%m-%d %H:%M:%S.%f}" if isinstance(value, datetime) else value for value in values]
            with contextlib.closing(sqlite3.connect(self.home / "db.sqlite3", 30)) as connection, connection:
                return connection.execute(statement.replace("%s", "?"), stored).fetchall()

    def set_variables(self, **values):
        with (self.home / "env").open("a", encoding="utf-8") as file:
            file.writelines(f"{name}='{value}'\n" for name, value in values.items())

    def close(self):
        for process in self.processes:
            process.kill()
        if self.redis:
            self.redis.stop()
