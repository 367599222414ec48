"""A private PostgreSQL and Redis."""

import glob
import os
import shutil
import signal
import subprocess
import tempfile

import psycopg
import redis

from tests.harness import eventually, free_port, unique, until_frozen


class Postgres:
    def __init__(self, inside=None, fsync=True):
        self._fsync = "on" if fsync else "off"
        found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
        assert found, "PostgreSQL's initdb is not installed."
        self._bin, self._port = os.path.dirname(os.path.realpath(found)), free_port()
        self._folder = tempfile.mkdtemp(prefix="skillward-postgres-", dir=inside)
        # PostgreSQL refuses to run as root.
        self._options = {"cwd": self._folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        if os.geteuid() == 0:
            shutil.chown(self._folder, "postgres")
            self._options["user"] = "postgres"
        initdb = [f"{self._bin}/initdb", "-D", "data", "-U", "skillward", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, check=True, **self._options)
        self.start()

    @property
    def pid(self):
        return self._process.pid

    def url(self, database):
        return f"postgresql://skillward@127.0.0.1:{self._port}/{database}"

    def start(self):
        command = [f"{self._bin}/postgres", "-D", "data", "-p", str(self._port), "-h", "127.0.0.1", "-k", ""]
        command += ["-N", "300", "-c", f"fsync={self._fsync}"]
        self._process = subprocess.Popen(command, **self._options)
        ready = [f"{self._bin}/pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self._port)]
        eventually(lambda: subprocess.run(ready).returncode == 0)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def new_database(self, copy_of=None):
        name, source = unique("skillward"), copy_of.rpartition("/")[2] if copy_of else "template1"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            if copy_of:
                # A proxy may keep a session open after its client has gone, and that would block the copy.
                connection.execute(
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [source]
                )
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {source}")
        return self.url(name)

    def tool(self, name, *arguments):
        return subprocess.run([f"{self._bin}/{name}", *map(str, arguments)], check=True, capture_output=True).stdout

    def dump(self, url):
        return self.tool("pg_dump", url)

    def close(self):
        self.stop()
        shutil.rmtree(self._folder)


class Redis:
    """`arguments` are added to redis-server's own, and `options` to those of `client`."""

    def __init__(self, *arguments, **options):
        self.port, self._arguments = free_port(), arguments
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis(port=self.port, host="127.0.0.1", retry=None, **options)
        self._ports = ["--port", 0, "--tls-port", self.port] if options.get("ssl") else ["--port", self.port]
        self.start()

    def start(self):
        command = ["redis-server", *self._arguments, "--bind", "127.0.0.1", *self._ports, "--save", ""]
        self._process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
        eventually(self._answers)

    def _answers(self):
        try:
            return self.client.ping()
        except redis.ConnectionError:
            return False

    def stop(self):
        self._process.kill()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        until_frozen(self._process)

    def resume(self):
        self._process.send_signal(signal.SIGCONT)
