"""Registering at `/skills`, and the filters of lists."""

import json

import yaml

from tests.harness import unique
from tests.harness.clients import expect, manifest


def test_a_manifest_posted_to_skills_is_registered(server):
    for body in (
        lambda document: {"json": document},
        lambda document: {"data": yaml.safe_dump(document), "headers": {"Content-Type": "application/yaml"}},
        lambda document: {"files": {"yaml": ("skill.json", json.dumps(document))}},
    ):
        registered = expect(server.author.request("POST", "/skills", **body(document := manifest())), 201)
        assert registered == server.author.get(f"/skills/{document['name']}/versions/1.0.0")
    expect(server.author.request("POST", "/skills", json=document), 200)
    expect(server.author.request("POST", "/skills", json={"name": "a"}), 400, "MANIFEST_INVALID")
    expect(server.agent.request("POST", "/skills", json=manifest()), 403, "FORBIDDEN")
    assert server.author.request("PUT", "/skills").headers["Allow"] == "GET, POST"


def test_both_lists_of_skills_filter_by_category_and_tier(server):
    weather = unique("天气")
    domain, foundation = (server.publish(category=weather, tier=tier) for tier in ("domain", "foundation"))
    server.author.do("POST", "/skills", manifest(domain, version="2.0.0", category="other", tier="foundation"))
    for query, names in (
        ({}, {domain, foundation}),
        ({"tier": "foundation"}, {foundation}),
        ({"tier": "composite"}, set()),
    ):
        managed = server.author.get("/skills", category=weather, **query)["results"]
        offered = expect(server.agent.request("GET", "/skills", params={"category": weather, **query}), 200)["skills"]
        assert [{skill["name"] for skill in found} for found in (managed, offered)] == [names, names]


def test_every_list_refuses_a_filter_that_it_would_ignore(server):
    skill = f"/skills/{server.publish()}"
    lists = [
        "/skills",
        "/accounts",
        "/accounts/root/keys",
        "/groups",
        "/destinations",
        "/users",
        "/consents",
        "/imports",
    ]
    lists += ["/policies", "/calls", "/calls/export", "/events", "/events/export", f"{skill}/grants"]
    lists += [f"{skill}/versions/1.0.0/reviews", f"{skill}/versions/1.0.0/dependents"]
    for path in ("/skills", *(f"/api/v1{each}" for each in lists)):
        assert (
            "'colour'" in expect(server.admin.request("GET", f"{path}?colour=red"), 400, "BAD_REQUEST")["error_message"]
        )
    for path in ("/skills", "/api/v1/skills"):
        assert expect(server.admin.request("GET", f"{path}?catgory=a"), 400)["suggestion"] == "Use category."
        expect(server.admin.request("GET", f"{path}?limit=1&_=123"), 200)
        for query in ("tier=gold", "category=a&category=b"):
            expect(server.admin.request("GET", f"{path}?{query}"), 400)
    expect(server.admin.api("GET", "/consents?valid=yes"), 400, "VALIDATION_FAILED")
