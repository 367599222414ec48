import hashlib

import pytest

from tests.harness import unique
from tests.harness.clients import expect, manifest


def version_for(server, name, user, agent=None):
    response = (agent or server.agent).request("GET", f"/skills/{name}", headers={"X-User-ID": user})
    return response.json().get("version")


def statuses(server, name):
    return {version["version"]: version["status"] for version in server.admin.get(f"/skills/{name}")["versions"]}


def bucket(name, version, user):
    return int.from_bytes(hashlib.sha256(f"{name}:{version}:{user}".encode()).digest()[:8], "big") % 10_000


def test_users_are_routed_by_their_bucket_and_anyone_left_sees_no_skill(server):
    name = server.publish(traffic_ratio=0.5)
    server.publish(name, version="1.1.0", traffic_ratio=0.3)
    for user in (f"用户{number}" for number in range(60)):
        newer, older = bucket(name, "1.1.0", user) < 3000, bucket(name, "1.0.0", user) < 5000
        wanted = "1.1.0" if newer else "1.0.0" if older else None
        reply = expect(server.agent.call(name, user=user), 200 if wanted else 404)
        assert reply["execution_metadata"]["skill_version"] == version_for(server, name, user.encode()) == wanted


def test_a_first_version_starts_with_everyone_and_a_second_with_nobody(server):
    name = server.publish()
    server.publish(name, version="1.1.0")
    assert [version["traffic_ratio"] for version in server.admin.get(f"/skills/{name}")["versions"]] == [0, 1]
    assert version_for(server, name, "anyone") == "1.0.0"
    expect(server.agent.call(f"{name}/1.1.0"), 200)


def test_a_third_version_replaces_a_partial_rollout_or_follows_a_finished_one(server):
    name = server.publish()
    server.publish(name, version="1.1.0", traffic_ratio=0.3)
    server.publish(name, version="1.1.1", traffic_ratio=1)
    assert statuses(server, name) == {"1.0.0": "active", "1.1.0": "deprecated", "1.1.1": "active"}
    server.publish(name, version="1.2.0")
    assert statuses(server, name) == {
        "1.0.0": "deprecated",
        "1.1.0": "deprecated",
        "1.1.1": "active",
        "1.2.0": "active",
    }
    assert server.agent.call(f"{name}/1.0.0").headers["Deprecation"].startswith("@")


def test_a_dev_version_is_reached_only_by_a_developer_who_pins_it(server):
    name = server.author.do("POST", "/skills", manifest())["name"]
    server.grant(name)
    for path in (name, f"{name}/1.0.0"):
        assert "1.0.0" not in expect(server.agent.call(path), 404, "SKILL_NOT_FOUND")["suggestion"]
    assert f"/skills/{name}/1.0.0" in expect(server.author.call(name), 404, "SKILL_NOT_FOUND")["suggestion"]
    expect(server.author.call(f"{name}/1.0.0"), 200)


def test_a_skill_without_a_grant_looks_like_one_that_does_not_exist(server):
    name, stranger = server.publish(), server.account("agent")
    closed, missing = (expect(stranger.call(n), 404, "SKILL_NOT_FOUND") for n in (name, f"{name}x"))
    for key in ("error_message", "suggestion"):
        assert closed[key] == missing[key].replace(f"{name}x", name)
    assert name in expect(server.agent.call(f"{name}x"), 404, "SKILL_NOT_FOUND")["suggestion"]
    expect(server.admin.call(name), 404, "SKILL_NOT_FOUND")


@pytest.mark.both_modes
def test_the_kill_switch_and_inactive_versions_answer_410_at_once(server):
    name = server.publish()
    for _ in range(3):
        server.security.do("PATCH", f"/skills/{name}", {"enabled": False})
        expect(server.agent.call(name), 410, "SKILL_DISABLED")
        server.owner.do("PATCH", f"/skills/{name}", {"enabled": True})
        expect(server.agent.call(name), 200)
    server.security.do("POST", f"/skills/{name}/versions/1.0.0/status", {"status": "inactive"})
    expect(server.agent.call(name), 410, "SKILL_DISABLED")
    expect(server.agent.call(f"{name}/1.0.0"), 410, "SKILL_DISABLED")


def test_force_is_for_an_admin_with_a_reason_and_leaves_a_mark(server):
    name = server.author.do("POST", "/skills", manifest())["name"]
    path, move = f"/skills/{name}/versions/1.0.0/status", {"status": "active", "force": True, "reason": "紧急修复"}
    expect(server.owner.api("POST", path, {"status": "active"}), 409, "RELEASE_BLOCKED")
    expect(server.owner.api("POST", path, move), 403, "FORBIDDEN")
    expect(server.admin.api("POST", path, move | {"reason": " "}), 400, "VALIDATION_FAILED")
    assert server.admin.do("POST", path, move)["forced"] is True
    event = server.admin.get("/events", target=f"{name}@1.0.0")["results"][0]
    assert (event["action"], event["actor"], event["reason"]) == ("version.forced", "root", "紧急修复")
    assert (event["before"], event["after"]) == ({"status": "dev"}, {"status": "active", "traffic_ratio": 1})


def test_an_agent_lists_what_it_can_call_a_page_at_a_time(server):
    tag = unique("tag")
    names = sorted(server.publish(tags=[tag]) for _ in range(3))
    server.publish(tags=[tag], traffic_ratio=0)
    server.author.do("POST", "/skills", manifest(names[0], version="2.0.0", tags=["only-in-dev"]))
    first = server.agent.request("GET", f"/skills?tags={tag},only-in-dev&limit=2").json()
    rest = server.agent.request("GET", f"/skills?tags={tag}&cursor={first['next']}").json()
    assert [(s["name"], s["version"]) for s in first["skills"] + rest["skills"]] == [(n, "1.0.0") for n in names]
    assert rest["next"] is None
    assert server.agent.request("GET", "/skills?tags=only-in-dev").json()["skills"] == []
    assert server.account("agent").request("GET", "/skills").json() == {"skills": [], "next": None}
