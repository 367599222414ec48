"""What Skillward needs of SQLite."""

import sqlite3
import sys

import pytest

from governance import environment
from governance.home import Home
from skills_app.infra.sqlite import durable_connection
from tests.harness.commands import ROOT, refused, run, skillward

OLD_VERSION = (3, 34, 1)


@pytest.mark.parametrize("command", [["up", "--port", 0], ["migrate"], ["backup", "new.zip"], ["restore", __file__]])
def test_an_old_sqlite_is_refused_before_anything_is_written(monkeypatch, tmp_path, command):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", OLD_VERSION)
    assert "needs SQLite 3.35" in refused(skillward(*command, cwd=tmp_path))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [["governance/__main__.py", "audit", "verify"], ["manage.py", "showmigrations"]],
    ids=lambda each: each[0],
)
def test_an_old_sqlite_is_refused_by_the_commands_that_open_an_existing_home(tmp_path, command):
    (tmp_path / "db.sqlite3").touch()
    (tmp_path / "secret_key").write_text("k" * 32)
    code = f"""import runpy, sqlite3, sys
sqlite3.sqlite_version_info, sys.argv = {OLD_VERSION}, {command}
runpy.run_path(sys.argv[0], run_name="__main__")"""
    assert "needs SQLite 3.35" in refused(run(sys.executable, "-c", code, env={"SKILLWARD_HOME": tmp_path}, cwd=ROOT))


def test_every_commit_and_checkpoint_is_synced_in_full(monkeypatch, tmp_path):
    from django.db.utils import ConnectionHandler

    def levels(connection):
        names = ("synchronous", "fullfsync", "checkpoint_fullfsync")
        return [connection.execute(f"PRAGMA {name}").fetchone()[0] for name in names]

    monkeypatch.delenv("DATABASE_URL", raising=False)
    monkeypatch.setenv("SKILLWARD_HOME", str(tmp_path))
    django = ConnectionHandler({"default": environment.database(Home())})["default"]
    through_django = django.get_new_connection(django.get_connection_params())
    with durable_connection(Home().database, timeout=1) as outside_django:
        assert levels(through_django) == levels(outside_django) == [2, 1, 1]
    through_django.close()
