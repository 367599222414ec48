"""`skillward pull`, which follows each release and leaves a person's own work alone."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import skills_ref

from skills_app.client import Client
from skills_app.stats.buckets import is_covered
from tests.harness import free_port
from tests.harness.clients import expect
from tests.harness.commands import SKILLWARD, done, refused, run, skillward
from tests.packages.samples import contents_of, drafted, new_name, package, published, write_folder

_SECOND = {"scripts/run.sh": None, "scripts/run.sh/main.py": b"#!/usr/bin/env python\n", "参考/目录.md": b"2\r\n"}


@pytest.fixture
def agent(server):
    return server.account("agent")


@pytest.fixture
def pull(server, agent, tmp_path):
    def outcomes(*options, folder=tmp_path, exits=0):
        """Returns each package's outcome, with the files that were kept."""
        result = server.cli(agent, "pull", folder, "--json", *options)
        assert result.returncode == exits, result.stdout + result.stderr
        return [(each["outcome"], *each["kept"]) for each in json.loads(result.stdout)["results"]]

    return outcomes


@pytest.mark.both_modes
def test_pull_follows_a_package_through_review_a_share_and_a_rollback(server, agent, pull, tmp_path):
    name = new_name()
    first, second = package(name), package(name, "1.1.0", _SECOND)
    users = {is_covered(name, "1.1.0", f"user{n}", 0.2): f"user{n}" for n in range(100)}
    inside, outside = users[True], users[False]

    def check(**expected):
        for role, user in {"inside": inside, "outside": outside, "tester": "tester"}.items():
            if role in expected:
                pull("--user", user, folder=tmp_path / user)
                assert contents_of(tmp_path / user / name) == expected[role]
                assert not expected[role] or skills_ref.validate(tmp_path / user / name) == []

    older = drafted(server, first)
    server.grant(name, agent)
    older.approved().rollout(testers={"users": ["tester"]}, gate={"hold": "0s"})
    expect(older.move(server.owner, "active"), 409, "RELEASE_BLOCKED")
    check(tester=first, outside={})
    expect(older.move(server.owner, "active", traffic_ratio=1), 200)
    check(inside=first, outside=first)
    assert [path for path in first if os.access(tmp_path / inside / name / path, os.X_OK)] == ["scripts/run.sh"]

    newer = drafted(server, second)
    check(tester=first)
    newer.approved()
    check(tester=second, inside=first)
    expect(newer.move(server.owner, "active", traffic_ratio=0.2), 200)
    check(inside=second, outside=first)
    server.owner.do("POST", f"/skills/{name}/rollback", {"version": "1.1.0", "reason": "It misleads."})
    check(inside=first, outside=first, tester=first)

    server.owner.do("PATCH", f"/skills/{name}", {"enabled": False})
    check(inside={})
    assert not (tmp_path / inside / name).exists()
    server.owner.do("PATCH", f"/skills/{name}", {"enabled": True})
    check(inside=first)
    server.admin.do("DELETE", f"/skills/{name}/grants", {"account": agent.name, "right": "call"})
    check(inside={})


def test_a_persons_own_files_and_edits_are_never_changed(server, agent, pull, tmp_path):
    published(server, agent, first := package(name := new_name()))
    write_folder(folder := tmp_path / name, first)
    assert pull(exits=1) == [("skipped",)]
    folder.rename(tmp_path / "mine")
    assert pull() == [("written",)]

    own = {"SKILL.md": b"edited", "参考/目录.md": b"edited", "notes.txt": b"mine", "new.md": b"mine"}
    write_folder(folder, own)
    (folder / "assets/café.png").unlink()
    published(
        server, agent, second := package(name, "1.1.0", {"参考/目录.md": None, "new.md": b"", "scripts/run.sh": b"2"})
    )
    assert pull(exits=1) == [("written", "参考/目录.md", "SKILL.md", "new.md")]
    assert contents_of(folder) == second | own
    assert pull(exits=1)[0][0] == "unchanged"

    server.owner.do("PATCH", f"/skills/{name}", {"enabled": False})
    assert pull(exits=1) == [("removed", "SKILL.md", "参考/目录.md")]
    assert (contents_of(folder), contents_of(tmp_path / "mine")) == (own, first)
    for path in own.keys() - {"notes.txt"}:
        (folder / path).unlink()
    server.owner.do("PATCH", f"/skills/{name}", {"enabled": True})
    assert (pull(), pull()) == ([("written",)], [("unchanged",)])
    assert contents_of(folder) == second | {"notes.txt": b"mine"}


def test_no_link_is_followed(server, agent, pull, tmp_path):
    published(server, agent, package(name := new_name()))
    pull(folder=(folder := tmp_path / "skills"))
    (folder / name / "scripts").rename(elsewhere := tmp_path / "elsewhere")
    (folder / name / "scripts").symlink_to(elsewhere)
    before = contents_of(elsewhere)
    published(server, agent, package(name, "1.1.0", {"scripts/run.sh": None, "scripts/new.sh": b""}))
    assert pull(folder=folder, exits=1) == [("written", "scripts")]
    assert contents_of(elsewhere) == before


def test_an_interrupted_pull_is_finished_by_the_next(server, agent, pull, tmp_path, monkeypatch):
    published(server, agent, package(name := new_name()))
    pull()
    published(server, agent, package(name, "1.1.0", _SECOND))
    replace = Path.replace

    def interrupt(path, target):
        if target.name == "SKILL.md":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupt)
        refused(server.cli(agent, "pull", tmp_path))
    assert (tmp_path / name / "参考/目录.md").read_bytes() == b"2\r\n"
    published(server, agent, third := package(name, "1.2.0"))
    assert (pull(), contents_of(tmp_path / name)) == ([("written",)], third)


def test_a_release_during_a_pull_gives_one_whole_version(server, agent, pull, tmp_path, monkeypatch):
    published(server, agent, package(name := new_name()))
    send, waiting = Client.send, [second := package(name, "1.1.0", _SECOND)]

    def release_first(client, method, path, *rest):
        if path.endswith("/archive") and waiting:
            published(server, agent, waiting.pop())
        return send(client, method, path, *rest)

    monkeypatch.setattr(Client, "send", release_first)
    assert (pull(), contents_of(tmp_path / name)) == ([("written",)], second)


def test_a_package_of_512_files_is_one_call_and_only_a_denial_removes_it(server, agent, pull, tmp_path):
    published(server, agent, contents := package(name := new_name(), files={f"f/{n}": b"x" for n in range(508)}))
    server.rule(name, "rate_limit", limit={"per": "agent", "window": "9999d", "max": 2})
    assert [pull(), pull(), pull()] == [[("written",)], [("unchanged",)], [("unchanged",)]]
    assert pull(folder=tmp_path / "other") == [("written",)]
    assert pull(exits=1) == [("failed",)]
    for url, key in ((f"http://127.0.0.1:{free_port()}", agent.key), (server.url, "sw_wrong")):
        refused(skillward("pull", tmp_path, env={"SKILLWARD_URL": url, "SKILLWARD_KEY": key}))
    assert contents_of(tmp_path / name) == contents
    server.rule(name, when='user.id == "ada"')
    assert pull("--user", "ada") == [("removed",)]


def test_a_download_that_needs_approval_is_asked_for_once(server, agent, pull, tmp_path):
    published(server, agent, contents := package(name := new_name()))
    server.rule(name, "require_approval")
    assert [pull(exits=1), pull(exits=1)] == [[("held",)]] * 2
    (held,) = server.security.get("/calls", skill=name)["results"]
    server.security.do("POST", f"/calls/{held['id']}/decision", {"decision": "approve"})
    assert agent.request("GET", f"/calls/{held['id']}?wait=60").status_code == 200
    assert f"Written: {name}@1.0.0" in done(server.cli(agent, "pull", tmp_path))
    assert (pull(), contents_of(tmp_path / name)) == ([("unchanged",)], contents)


@pytest.mark.slow
def test_of_several_pulls_at_once_one_writes(server, agent, tmp_path):
    published(server, agent, contents := package(name := new_name(), files={f"f/{n}": b"x" for n in range(500)}))
    env = {"SKILLWARD_URL": server.url, "SKILLWARD_KEY": agent.key}
    with ThreadPoolExecutor(3) as pool:
        printed = list(pool.map(lambda _: done(run(*SKILLWARD, "pull", ".", env=env, cwd=tmp_path)), range(3)))
    assert sorted(text.partition(":")[0] for text in printed) == ["Unchanged", "Unchanged", "Written"]
    assert contents_of(tmp_path / name) == contents


def test_a_rejected_download_is_not_asked_for_again_until_the_next_version(server, agent, pull):
    published(server, agent, package(name := new_name()))
    server.rule(name, "require_approval")
    pull(exits=1)
    (held,) = server.security.get("/calls", skill=name)["results"]
    server.security.do("POST", f"/calls/{held['id']}/decision", {"decision": "reject", "comment": "No."})
    assert [pull(), pull()] == [[("refused",)]] * 2
    published(server, agent, package(name, "1.1.0"))
    assert pull(exits=1) == [("held",)]


@pytest.mark.parametrize(("user_source", "outcome"), [("header", "unchanged"), ("token", "removed")])
def test_an_ended_consent_removes_the_packages_that_need_it(server, tmp_path, user_source, outcome):
    agent, (needing, free) = server.account("agent", user_source=user_source), sorted([new_name(), new_name()])
    published(server, agent, package(needing, more="  user_consent: reports\n"))
    published(server, agent, package(free))
    consent = server.consent("u1", "reports", agent=agent)
    done(server.cli(agent, "pull", tmp_path, "--consent-token", consent["token"]))
    refused(server.cli(agent, "pull", tmp_path, "--consent-token", "mistyped"))
    server.issuer.do("DELETE", f"/consents/{consent['id']}")
    done(result := server.cli(agent, "pull", tmp_path, "--json", "--consent-token", consent["token"]))
    assert [each["outcome"] for each in json.loads(result.stdout)["results"]] == ["removed", outcome]
    assert not (tmp_path / needing).exists()


def test_a_deactivated_users_packages_are_removed(server, agent, pull, tmp_path):
    published(server, agent, package(name := new_name()))
    pull("--user", name)
    server.issuer.do("PUT", f"/users/{name}", {"active": False})
    assert (pull("--user", name), contents_of(tmp_path / name)) == ([("removed",)], {})


def test_a_server_is_known_by_its_url_or_by_the_key(server, agent, pull, tmp_path):
    def elsewhere(account, *options):
        env = {"SKILLWARD_URL": server.url.replace("127.0.0.1", "localhost"), "SKILLWARD_KEY": account.key}
        return skillward("pull", tmp_path, *options, env=env)

    published(server, agent, contents := package(name := new_name()))
    pull()
    assert "Unchanged" in done(elsewhere(agent))
    assert pull() == [("unchanged",)]
    other = server.account("agent")
    refused(unlisted := elsewhere(other))
    published(server, other, package(name, "1.1.0"))
    refused(listed := elsewhere(other))
    assert all("Skipped" in each.stdout and "--take-over" in each.stdout for each in (unlisted, listed))
    assert contents_of(tmp_path / name) == contents
    assert "Written" in done(elsewhere(other, "--take-over"))
    server.owner.do("PATCH", f"/skills/{name}", {"enabled": False})
    assert "Removed" in done(server.cli(other, "pull", tmp_path))


def test_what_has_taken_the_place_of_a_folder_is_named_or_left(server, agent, pull, tmp_path):
    published(server, agent, package(name := new_name()))
    pull()
    write_folder(folder := tmp_path / name, {"data": b"mine", "assets/.DS_Store": b"\0"})
    published(server, agent, package(name, "1.1.0", {"data/x.csv": b"", "assets/café.png": None, "assets": b"1"}))
    assert (pull(exits=1), (folder / "assets").read_bytes()) == ([("written", "data")], b"1")
    shutil.rmtree(folder)
    write_folder(folder, own := {"SKILL.md": b"mine"})
    assert (pull(exits=1), contents_of(folder)) == ([("skipped",)], own)
