"""A whole catalog goes from one installation to another."""

import pytest

from tests.catalog.folders import Checkout, last_event
from tests.harness.clients import expect, manifest, reading
from tests.harness.commands import skillward
from tests.harness.openapi import document, import_document, operation
from tests.harness.releasing import ReleaseHelper, draft
from tests.harness.workflows import flow, step

SECRETS = ("variable-secret", "client-secret")


def fill(server, upstream):
    admin, url = server.admin, upstream.route().url
    weather = draft(server, url, "weather", tags=["天气"], title="天气 😀").active()
    draft(server, url, "weather", version="1.1.0").active(traffic_ratio=0.2)
    server.override("weather", timeout_ms=1234, backoff_factor=1.5)
    gate = {"hold": "90m", "p95_ms": None, "max_differing": 0.01}
    testers = {"users": ["007"], "agents": [server.agent.name]}
    weather.rollout(gate=gate, testers=testers, shadow={"ratio": 0.1, "ignore": ["at"]}, pause_on_drift=True)
    server.publish("a_trip", execution=flow(step("weather")), security_requirements=[])
    server.publish("weather", version="2.0.0", traffic_ratio=1)
    server.publish("checker", execution=reading(url))
    import_document(server, document({"/a": {"get": operation("read")}}), upstream.origin, prefix="crm")
    destination = server.allow("https://api.example.com", API_TOKEN="from the environment")
    admin.do("PUT", f"/destinations/{destination['id']}/secrets/API_TOKEN", {"value": SECRETS[0]})
    urls = {name: f"https://api.example.com/{name}" for name in ("authorize_url", "token_url")}
    provider = {"name": "crm", "origins": ["https://api.example.com"], "client_id": "id", "client_secret": SECRETS[1]}
    admin.do("POST", "/providers", provider | urls)
    admin.do("POST", "/detectors", {"name": "工号", "pattern": r"EMP-\d+"})
    for group in ("客服", "approvers", "unused"):
        admin.do("POST", "/groups", {"name": group, "members": [server.agent.name]})
    server.rule("weather", "mask", phase="result", mask={"kinds": ["工号"]})
    server.rule("a_trip", "require_approval", approvers=["group:approvers"], when="true &&\n  true")
    server.rule("a_trip", "check", checker="checker")
    admin.do("POST", "/toolsets", {"name": "trips", "skills": ["a_trip"], "tags": ["天气"], "max_chars": 9000})
    admin.do("POST", "/toolsets/trips/grants", {"group": "客服"})
    for right in ("call", "develop"):
        admin.do("POST", "/grants", {"group": "客服", "skills": ["weather", "calculate"], "right": right})


@pytest.mark.both_modes
def test_a_catalog_goes_to_an_empty_installation_and_comes_back_the_same(own_server, upstream, tmp_path):
    test, production = own_server(on=None), own_server()
    fill(test, upstream)
    first, second = Checkout(test, tmp_path / "first"), Checkout(production, tmp_path / "second")
    first.run("export", account=test.author)
    assert "No changes" in first.run("plan", "--prune")
    text = b"".join(first.contents.values()).decode()
    assert not any(each in text for each in (*SECRETS, "from the environment", "unused"))
    assert first.contents["rules.yaml"] == test.admin.api("GET", "/policies/export").content

    before, planned = last_event(production), first.run("plan", code=2, on=production)
    assert last_event(production) == before
    for line in (
        "+ version weather@1.0.0",
        "!     privilege: It joins the toolset trips, and so can be called by 客服.",
        "+     gate.hold: 90m",
        "!     No value travels with it. Set these on this installation: API_TOKEN.",
        "!     Its checker checker has no active version, so the rule fails until it has.",
    ):
        assert line in planned.splitlines(), planned
    first.run("apply", "--reason", "Commit 1a2b.", on=production)
    second.run("export")
    assert second.contents == first.contents
    assert "No changes" in first.run("apply", "--prune", on=production)

    names = ("weather", "a_trip", "checker", "crm_read")
    versions = [production.admin.get(f"/skills/{name}/versions/1.0.0") for name in names]
    assert {(each["status"], bool(each["review_requested_at"])) for each in versions} == {("dev", True)}
    assert production.admin.get("/events", target="weather@1.0.0")["results"][-1]["reason"] == "Commit 1a2b."
    assert production.deployment.sql("SELECT count(*) FROM skills_app_alert WHERE kind = 'review'") == [(1,)]

    production.admin.do("PATCH", "/groups/客服", {"members": [production.agent.name]})
    digest = production.admin.get("/skills/weather/versions/1.0.0")["digest"]
    weather = ReleaseHelper(production, "weather", "1.0.0", digest)
    expect(weather.move(production.owner, "staging"), 409, "RELEASE_BLOCKED")
    production.force("weather")
    expect(production.agent.call("weather"), 200)
    assert weather.read()["overrides"] == {"timeout_ms": 1234, "backoff_factor": 1.5}
    testers = {"users": ["007"], "agents": [test.agent.name]}  # This agent has no account here.
    assert weather.rollout(testers=testers)["testers"] == testers

    # The workflow goes on calling the major version that it was reviewed with.
    production.force("weather", "2.0.0", traffic_ratio=1)
    production.force("a_trip")
    second.run("export")
    assert second.contents == first.contents
    assert {"version": "a_trip@1.0.0", "ranges": {"weather": "^1.0.0"}} in second.read("versions")
    assert skillward("validate", first.path).stdout == skillward("validate", first.path / "skills").stdout

    # Pruning removes what a folder lacks, but never a version, and never by a file's absence.
    empty = Checkout(production, tmp_path / "empty").write(rules=[])
    assert "The folder lacks destinations.yaml, providers.yaml" in empty.run("apply", "--prune", code=1)
    sections = ("destinations", "providers", "detectors", "overrides", "rollouts", "toolsets", "grants")
    assert "- provider crm" in empty.write(**{name: [] for name in sections}).run("apply", "--prune")
    second.run("export")
    assert [name for name in (*sections, "rules") if second.read(name)] == ["destinations"]
    assert [each["origin"] for each in second.read("destinations")] == ["python:skills_app.foundation"]
    assert second.contents.keys() == first.contents.keys()
    assert production.admin.get("/calls")["results"]


def test_export_removes_only_the_files_of_versions_that_were_withdrawn(own_server, tmp_path):
    server = own_server()
    for version in ("1.0.0", "1.1.0"):
        server.publish("mail", version=version)
    server.publish("retired")
    rejected = server.author.do("POST", "/skills", manifest("mail", version="1.2.0"))
    folder = Checkout(server, tmp_path).write(skills=[manifest("mine")])
    folder.run("export")
    server.force("mail", "1.1.0", "inactive")
    server.force("retired", status="inactive")
    ReleaseHelper(server, "mail", "1.2.0", rejected["digest"]).review(
        server.security, "security", "reject", comment="No."
    )

    result = folder.json("export")
    assert result["removed"] == ["skills/mail/1.1.0.skill.yaml", "skills/mail/1.2.0.skill.yaml"]
    assert (result["written"], result["others"]) == ([], ["skills/mine/1.0.0.skill.yaml"])
    assert {"skills/retired/1.0.0.skill.yaml", *result["others"]} < folder.contents.keys()
