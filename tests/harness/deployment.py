"""Starts and stops Skillward's processes, in the embedded or the scaled mode."""

import contextlib
import json
import os
import secrets
import shutil
import signal
import sqlite3
import time
from datetime import datetime

import psycopg

from tests.harness import eventually, free_port, unique, until_frozen
from tests.harness.clients import PASSWORD
from tests.harness.commands import (
    CELERY,
    CELERY_FOR,
    MANAGE,
    SHELL,
    SKILLWARD,
    clean_environment,
    done,
    run,
    start,
    stdout_of,
)
from tests.harness.services import Redis


class ServerProcess:
    def __init__(self, command, arguments, env, log):
        self.arguments, self.log = arguments, log
        self.popen = start(*command, env=env, log=log)

    def output(self):
        return self.log.read_text(errors="replace")

    def until_ready(self):
        eventually(lambda: "is ready" in self.output() or self.popen.poll() is not None)
        assert self.popen.poll() is None, self.output()
        return self

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)

    def freeze(self):
        self.signal(signal.SIGSTOP)
        until_frozen(self.popen)

    def resume(self):
        self.signal(signal.SIGCONT)

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(60)

    def kill(self):
        if self.popen.poll() is None:
            self.signal(signal.SIGKILL)
        self.popen.wait()


class Deployment:
    """An installation: one `up` process or, given `postgres`, a `serve`, a `worker`, a `scheduler` and a private Redis.

    `copy_of` is a migrated deployment that never started. Its data is copied, which is quicker than migrating.
    `program` is the command line that starts `skillward`. `redis` takes the place of the private Redis.
    """

    def __init__(self, folder, postgres=None, web_workers=1, copy_of=None, program=SKILLWARD, redis=None, **settings):
        self.folder, self.home, self.port = folder, folder / "home", free_port()
        self.url, self.program = f"http://127.0.0.1:{self.port}", program
        self.postgres, self.redis = postgres, (redis or Redis()) if postgres else None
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
        done(self.run("migrate"))

    def add_root(self):
        made = self.run("account", "root", "--role", "admin", "--password-stdin", stdin=PASSWORD)
        self.root_key = stdout_of(made).strip()
        return self.root_key

    def run(self, *arguments, env=None, **options):
        return run(*self.program, *arguments, env=self.env | (env or {}), **options)

    def manage(self, *arguments, env=None, **options):
        return run(*MANAGE, *arguments, env=self.env | (env or {}), timeout=1800, **options)

    def inside(self, function, *arguments):
        """Runs a function of `tests.harness.inside` with this deployment's settings, and returns its result."""
        code = f"from tests.harness import inside; print(__import__('json').dumps(inside.{function}(*{arguments!r})))"
        return json.loads(stdout_of(run(*SHELL, code, env=self.env, timeout=1800)))

    def launch(self, *arguments, program=None, env=None):
        log = self.folder / f"{unique(arguments[0])}.log"
        command, whole_env = self._command(arguments, program), clean_environment() | self.env | (env or {})
        self.processes.append(process := ServerProcess(command, arguments, whole_env, log))
        process.own_env = env
        return process

    def launch_like(self, process):
        return self.launch(*process.arguments, env=process.own_env)

    def _command(self, arguments, program):
        """Workers and schedulers are started with Celery's own command, unless the test names another program."""
        celery = None if program else CELERY_FOR.get(tuple(self.program))
        if celery and arguments[0] == "worker":
            return [*celery, "worker", "--hostname", f"{unique('worker')}@%h", *arguments[1:]]
        if celery and arguments[0] == "scheduler":
            return [*celery, "beat", *arguments[1:]]
        return [*(program or self.program), *arguments]

    def celery(self, *arguments, **options):
        return run(*CELERY, *arguments, env=self.env, **options)

    def start(self):
        for process in [self.launch(*command) for command in self.commands]:
            process.until_ready()
        return self

    def running(self, *commands):
        alive = [process for process in self.processes if process.popen.poll() is None]
        return [process for process in alive if not commands or process.arguments[0] in commands]

    def stop(self):
        """Stops every process with SIGTERM, as before an upgrade, and asserts that each exits cleanly."""
        running = self.running()
        for process in running:
            process.popen.terminate()
        assert [process.popen.wait(60) for process in running] == [0] * len(running), self.logs()

    def kill_and_restart(self, *commands):
        killed = self.running(*commands)
        for process in killed:
            process.kill()
        for process in [self.launch_like(each) for each in killed]:
            process.until_ready()

    def logs(self):
        return "".join(process.output() for process in self.processes)

    def stored_bytes(self):
        """Returns a dump of PostgreSQL, or the raw bytes of SQLite's files, which may include deleted data."""
        if self.postgres:
            return self.postgres.dump(self.env["DATABASE_URL"])
        return b"".join(path.read_bytes() for path in self.home.glob("db.sqlite3*"))

    def sql(self, statement, *values):
        """Runs SQL directly, such as to age a row or to tamper with one. Returns the rows, if there are any."""
        if self.postgres:
            with psycopg.connect(self.env["DATABASE_URL"]) as connection:
                cursor = connection.execute(statement, values)
                return cursor.description and cursor.fetchall()
        else:
            stored = [f"{value:%Y-%m-%d %H:%M:%S.%f}" if isinstance(value, datetime) else value for value in values]
            with contextlib.closing(sqlite3.connect(self.home / "db.sqlite3", 30)) as connection, connection:
                return connection.execute(statement.replace("%s", "?"), stored).fetchall()

    def tables(self):
        on_postgres = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
        on_sqlite = "SELECT name FROM sqlite_master WHERE type = 'table'"
        return {name for (name,) in self.sql(on_postgres if self.postgres else on_sqlite)}

    def archive(self, **env):
        """Runs `audit archive` once the calls so far are old enough for it. Those that have a payload stay."""
        time.sleep(2)  # No state shows a call's age. It must be over 1 s, and a file that is not full waits 1 s more.
        settings = {"SKILLWARD_ARCHIVE_AFTER": "1s", "SKILLWARD_ARCHIVE_PATH": str(self.home / "archive")}
        self.home.mkdir(exist_ok=True)
        return self.run("audit", "archive", env=settings | env)

    def set_variables(self, **values):
        with (self.home / "env").open("a", encoding="utf-8") as file:
            file.writelines(f"{name}='{value}'\n" for name, value in values.items())

    def close(self):
        for process in self.processes:
            process.kill()
        if self.redis:
            self.redis.stop()
