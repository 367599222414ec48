"""Toolsets: their members, their grants, their URLs, and what security is shown of them."""

import pytest

from skills_app.client import Agent
from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, expect, manifest, object_schema, reading, writing
from tests.harness.openapi import document, import_document, operation
from tests.harness.pages import visit
from tests.harness.releasing import draft
from tests.harness.tooling import call_tool, rpc, tool_names, with_official_client
from tests.harness.upstream import Held
from tests.harness.workflows import flow, step
from tests.people.accounts import group_of, person_of
from tests.people.directory import Directory, with_key
from tests.people.oauth import Editor

READS = {"method": "mock", "side_effects": ["none"]}


def toolset_of(server, *holders, **fields):
    name = server.security.do("POST", "/toolsets", {"name": unique("set"), **fields})["name"]
    for holder in holders:
        server.security.do("POST", f"/toolsets/{name}/grants", {"account": holder.name})
    return name


def listed(agent, **query):
    return [each["name"] for each in expect(agent.request("GET", "/skills", params=query), 200)["skills"]]


def previewed(account, method, path, body=None):
    return [each["message"] for each in account.do(method, f"{path}?preview=true", body)["consequences"]]


@pytest.mark.both_modes
def test_one_grant_covers_the_members_now_and_later(server):
    tag, agent = unique("tag"), server.account("agent")
    named, tagged, other = server.publish(), server.publish(tags=[tag]), server.publish()
    group, name = group_of(server, agent), toolset_of(server, skills=[named], tags=[tag])
    grants = f"/toolsets/{name}/grants"
    assert listed(agent) == []
    assert [server.security.api("POST", grants, {"group": group}).status_code for _ in "12"] == [201, 200]
    later, in_dev = server.publish(tags=[tag]), server.author.do("POST", "/skills", manifest(tags=[tag]))["name"]

    assert listed(agent) == sorted([named, tagged, later])
    statuses = [agent.call(each).status_code for each in (named, tagged, later, other, f"{in_dev}/1.0.0")]
    assert statuses == [200, 200, 200, 404, 404]
    shown = server.author.get(f"/toolsets/{name}")
    assert shown["members"] == sorted(f"{each}@1.0.0" for each in (named, tagged, later))
    assert (shown["future_members"], server.author.get(grants)["results"]) == ([f"{in_dev}@1.0.0"], [{"group": group}])

    server.security.do("PATCH", f"/toolsets/{name}", {"tags": []})
    assert listed(agent) == [named]
    server.security.do("DELETE", grants, {"group": group})
    expect(agent.call(named), 404, "SKILL_NOT_FOUND")
    expect(server.security.api("DELETE", grants, {"group": group}), 404, "NOT_FOUND")
    events = [event["action"] for event in server.security.get("/events", target=name)["results"][::-1]]
    assert events == ["toolset.created", "toolset.granted", "toolset.updated", "toolset.revoked"]


def test_a_deleted_toolset_leaves_no_grant_behind(server):
    skill, agent = server.publish(), server.account("agent")
    name = toolset_of(server, agent, skills=[skill])
    server.security.do("DELETE", f"/toolsets/{name}")
    assert rpc(agent, "tools/list", query=f"/{name}").status_code == 404
    toolset_of(server, name=name, skills=[skill])
    expect(agent.call(skill), 404)


@pytest.mark.parametrize("change", ["loses the tag", "writes"])
def test_the_grant_covers_only_the_versions_that_are_members(server, upstream, change):
    tag, agent, route = unique("tag"), server.account("agent"), upstream.route()
    skill = server.publish(tags=[tag], execution=reading(route.url))
    workflow = server.publish(execution=flow(step(skill)))
    server.grant(workflow, agent)
    name = toolset_of(server, agent, tags=[tag], read_only=True)
    expect(agent.call(workflow), 200)
    fields = (
        {"tags": [tag], "execution": writing(route.url)} if change == "writes" else {"execution": reading(route.url)}
    )
    server.author.do("POST", "/skills", manifest(skill, version="1.1.0", **fields))
    move = {"status": "active", "force": True, "reason": "Now.", "traffic_ratio": 1}
    said = previewed(server.admin, "POST", f"/skills/{skill}/versions/1.1.0/status", move)
    assert f"Users who move to {skill}@1.1.0 no longer get it through the toolset {name}." in said
    server.force(skill, "1.1.0", traffic_ratio=1)

    assert listed(agent) == [workflow]
    assert "is in none of the toolsets" in expect(agent.call(skill), 404, "SKILL_NOT_FOUND")["error_message"]
    refused = [agent.call(f"{skill}/1.1.0"), agent.request("GET", f"/skills/{skill}/1.1.0")]
    assert [each.status_code for each in refused] == [404, 404]
    if change == "loses the tag":
        assert "is in none of the toolsets" in agent.call(workflow).text
    expect(agent.call(f"{skill}/1.0.0"), 200)
    assert [heard.method for heard in route.heard] == ["GET", "GET"]


def test_a_waiting_call_is_not_sent_once_its_version_has_left_the_toolset(server, upstream):
    tag, agent, route = unique("tag"), server.account("agent"), upstream.route(held := Held())
    skill = server.publish(tags=[tag], execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT))
    server.publish(skill, version="1.1.0", tags=[f"{tag}_b"], traffic_ratio=0)
    name = toolset_of(server, agent, tags=[tag, f"{tag}_b"])
    running = agent.call_async(skill, key="a")
    eventually(lambda: route.heard)
    waiting = agent.call_async(skill, key="b")
    server.security.do("PATCH", f"/toolsets/{name}", {"tags": [f"{tag}_b"]})
    held.release()
    assert [agent.collect(each).status_code for each in (running, waiting)] == [200, 404]
    assert len(route.heard) == 1


def test_the_url_offers_and_calls_only_members_and_grants_nothing(server):
    member = server.publish(execution=READS, examples=[{"input": {}, "output": {"text": "word " * 2000}}])
    outside, stranger = server.publish(), server.account("agent")
    name = toolset_of(server, skills=[member], max_chars=1000)
    at, agent = {"query": f"/{name}"}, server.agent

    async def names(client):
        return [tool.name for tool in (await client.list_tools()).tools]

    assert with_official_client(agent, "auto", names, **at) == [member, "skillward_result"]
    assert listed(agent, toolset=name) == [member]
    assert len(call_tool(agent, member, **at)["content"][0]["text"]) < 1500
    assert "is not in the toolset" in call_tool(agent, outside, **at)["content"][0]["text"]
    searching = {"query": f"/{name}/?mode=search"}
    found = call_tool(agent, "skillward_find", {"query": "a skill for a test"}, **searching)["structuredContent"]
    assert [each["name"] for each in found["skills"]] == [member]
    assert call_tool(agent, "skillward_call", {"name": outside}, **searching)["isError"]
    assert (tool_names(stranger, **at), call_tool(stranger, member, **at)["isError"]) == ([], True)

    expect(agent.request("GET", "/skills?toolset=none"), 404, "NOT_FOUND")
    expect(agent.request("GET", "/skills?toolset="), 400, "BAD_REQUEST")
    assert Agent(server.url, agent.key).tools("anthropic", toolset=name)[0]["name"] == member
    assert "Use /mcp/NAME" in rpc(agent, "tools/list", query=f"?toolset={name}").text


def test_a_persons_client_signs_in_at_the_url_of_a_toolset(server):
    skill, person, editor = server.publish(), person_of(server), Editor(server.url)
    url = f"{server.url}/mcp/{(name := toolset_of(server, person, skills=[skill]))}"
    challenge = editor.using({"access_token": ""}).request("POST", f"/mcp/{name}").headers["WWW-Authenticate"]
    assert person.http.get(challenge.split('"')[1]).json()["resource"] == url
    page = visit(person, at="/me")
    assert editor.ask(page, resource=url).status_code == 200
    assert tool_names(editor.using(editor.sign_in(page)), query=f"/{name}") == [skill, "skillward_result"]


def test_a_person_whom_the_directory_deletes_loses_their_toolsets(server):
    user = (directory := Directory(server)).user()
    name = toolset_of(server, with_key(server, user["userName"]))
    directory.delete(user)
    assert server.security.get(f"/toolsets/{name}/grants")["results"] == []


def privileges(version):
    return [change["message"] for change in version.read("/diff")["changes"] if change["kind"] == "privilege"]


def test_security_sees_a_version_that_would_join_a_granted_toolset(server, upstream):
    tag, agent, url = unique("tag"), server.account("agent"), upstream.route().url
    name, ungranted = toolset_of(server, agent, tags=[tag]), toolset_of(server, tags=[tag])
    joining = draft(server, url, draft(server, url).active().name, version="1.1.0", tags=[tag])
    first = draft(server, url, tags=[tag])
    joins = f"It joins the toolset {name}, and so can be called by {agent.name}."
    assert privileges(joining) == privileges(first) == [joins]
    assert f"privilege: {joins}" in server.cli(server.security, "review", first).stdout
    assert any(ungranted in change["message"] for change in first.read("/diff")["changes"])
    expect(joining.move(server.owner, "staging"), 409, "RELEASE_BLOCKED")
    expect(agent.call(f"{joining.name}/1.1.0"), 404)

    page = visit(server.security)
    page.open_version(first.name)
    page.press("Review")
    page.shows(joins)
    page.confirm("Approve", f"Once released, {first} can be called by {agent.name}, through the toolset {name}.")
    joining.active(traffic_ratio=1)
    expect(agent.call(joining.name), 200)
    assert privileges(draft(server, url, joining.name, version="1.2.0", tags=[tag])) == []


def test_security_sees_it_in_an_import_in_a_later_grant_and_when_it_is_forced(server, upstream):
    tag, agent = unique("tag"), server.account("agent")
    approved = draft(server, upstream.route().url, tags=[tag]).secured()
    name = toolset_of(server, tags=[tag])
    said = previewed(server.security, "POST", f"/toolsets/{name}/grants", {"account": agent.name})
    assert said == [f"Once released, {approved} can be called by {agent.name}, through the toolset {name}."]
    server.security.do("POST", f"/toolsets/{name}/grants", {"account": agent.name})

    joins = f"It joins the toolset {name}, and so can be called by {agent.name}."
    batch = import_document(server, document({"/a": {"get": operation("read", tags=[tag])}}), upstream.origin)
    visit(server.security, at=f"/admin/skills_app/import/{batch['id']}/change/").shows(joins)
    forced = server.publish(tags=[tag])
    ((detail,),) = server.deployment.sql(f"SELECT detail FROM skills_app_alert WHERE skill_name = '{forced}'")
    assert agent.name in detail


def test_nobody_in_security_widens_their_own_toolset(server):
    skill, officer = server.publish(), server.account("security")
    name = toolset_of(server, officer, read_only=True)
    expect(officer.api("POST", f"/toolsets/{toolset_of(server)}/grants", {"account": officer.name}), 403, "FORBIDDEN")
    for wider in ({"skills": [skill]}, {"tags": ["any"]}, {"read_only": False}):
        expect(officer.api("PATCH", f"/toolsets/{name}", wider), 403, "FORBIDDEN")
    assert officer.do("PATCH", f"/toolsets/{name}", {"description": "客服"})["description"] == "客服"


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"name": "客服"}, "part of its URL"),
        ({"name": "a/b"}, "part of its URL"),
        ({"skills": ["calculat"]}, "Did you mean calculate?"),
        ({"tags": ["a, b"]}, "No version can have the tag"),
        ({"max_chars": 0}, "max_chars"),
        ({"tag": ["a"]}, "did you mean tags?"),
    ],
)
def test_a_mistake_in_a_toolset_is_named(server, fields, says):
    response = server.security.api("POST", "/toolsets", given := {"name": unique("set"), **fields})
    assert (response.status_code, says in response.text) == (400, True), response.text
    assert given["name"] not in [each["name"] for each in server.security.get("/toolsets", limit=1000)["results"]]


def test_a_preview_points_out_a_tag_that_no_version_has(server):
    server.publish(tags=[tag := unique("tag")])
    said = previewed(server.security, "POST", "/toolsets", {"name": unique("set"), "tags": [tag, f"{tag}s"]})
    assert [each for each in said if "has the tag" in each] == [f"No version has the tag {tag}s yet."]


def test_the_admin_makes_a_toolset_and_shows_what_it_costs(server):
    tag, agent, name = unique("tag"), server.account("agent"), unique("set")
    schema = object_schema(city={"type": "string", "description": "城市" * 50})
    skill = server.publish(tags=[tag], description="x" * 400, input_schema=schema)
    page = visit(server.security, at="/admin/skills_app/toolset/add/")
    page.fill(name=name, tags=tag)
    page.press("Save")
    page.press("Grant it")
    page.fill(account=agent.name)
    page.press("Grant it")
    tokens = server.security.get(f"/toolsets/{name}")["tokens"]
    # The description is 100 tokens, the Chinese is 100, and the rest is the name and the schema's keys.
    assert 200 < tokens < 260
    page.shows(f"{skill}@1.0.0", agent.name, f"One tool, about {tokens} tokens")
    page.goto(f"/admin/connect/?toolset={name}&agent={agent.name}")
    assert page.text("#url") == f"{server.url}/mcp/{name}?max_chars=40000"
    assert f"{name}?max_chars=40000 One tool, about {tokens} tokens" in page.text("#toolsets")
    assert skill in page.text("#offered")
    page.goto(f"/admin/skills_app/accountgrant/matrix/?q={skill}&agent={agent.name}")
    page.shows(f"{name} toolset")
    page.goto(f"/admin/skills_app/accountgrant/?q={agent.name}")
    page.shows(skill, f"{name} toolset")
    assert f"through the toolset {name}" in server.cli(server.owner, "show", skill).stdout
