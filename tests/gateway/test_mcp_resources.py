"""Resources and prompts as clients get them, and that everything which governs a call governs them."""

import base64
import json

import pytest

from skills_app.client import Agent
from tests.harness import unique
from tests.harness.clients import DRY_RUN, expect, manifest, object_schema
from tests.harness.mcp_servers.scripted_library import ScriptedLibrary, ask, prompt, read, resource
from tests.harness.pages import visit
from tests.harness.tooling import STATELESS, call_id_in, call_tool, text, tool, tool_names

HANDSHAKE = "2025-11-25"
CARD = "4111 1111 1111 1111"
GUIDE = resource("docs://指南.md", "guide", title="指南", description="How to pack.", mimeType="text/markdown")


@pytest.fixture(scope="module")
def agent(shared_server):
    return shared_server.account("agent")


@pytest.fixture(scope="module")
def library(shared_server, upstream, agent):
    resources = GUIDE, resource("docs://pages/{+path}", "page"), resource("docs://people/{id}", "person")
    lists = {"tools": [tool("ship")], "prompts": [prompt("greet", "name", optional=["tone"], description="Greets.")]}
    return ScriptedLibrary(upstream, *resources, **lists).released(shared_server, agent)


def names_in(result, field):
    return [each["name"] for each in result[field]]


@pytest.mark.parametrize(("revision", "not_found"), [(HANDSHAKE, -32002), (STATELESS, -32602)])
def test_a_client_lists_and_reads_by_the_upstreams_own_uris(server, agent, library, revision, not_found):
    prefix, options = library.prefix, {"revision": revision}
    listed = GUIDE | {"name": f"{prefix}_guide", "_meta": {"skillward/version": "1.0.0"}}
    assert ask(agent, "resources/list", **options)["resources"] == [listed]
    templates = ask(agent, "resources/templates/list", **options)["resourceTemplates"]
    assert [each["uriTemplate"] for each in templates] == ["docs://pages/{+path}", "docs://people/{id}"]

    exact = {"uri": GUIDE["uri"], "text": '\ufeff{ "a" :1.0}\r\n\t密码 password=hunter22 \0', "_meta": {"a": 1}}
    library.answers[GUIDE["uri"]] = {"contents": (contents := [exact, {"uri": "docs://x", "blob": "AP+A/w=="}])}
    assert read(agent, "docs://%E6%8C%87%E5%8D%97.md", **options)["contents"] == contents
    record = server.security.get(f"/calls/{call_id_in(read(agent, 'docs://pages/a/周 报', **options))}")
    assert (record["input"], library.read[-1]) == ({"path": "a/周 报"}, "docs://pages/a/%E5%91%A8%20%E6%8A%A5")

    library.answers["docs://people/0"] = {"error": {"code": -32002, "message": "Nobody has that id."}}
    for account, uri in ((agent, "docs://none"), (server.agent, GUIDE["uri"]), (agent, "docs://people/0")):
        error = read(account, uri, **options)
        assert (error["code"], error["data"]) == (not_found, {"uri": uri})
    assert "Nobody has that id." in error["message"]
    sent = len(library.read)
    for uri in ("docs://pages/a/%2E%2E/b", f"{prefix}_guide", None, "docs://pages/" + "a" * 8000):
        assert read(agent, uri, **options, headers={"Mcp-Name": uri})["code"] == -32602
    assert len(library.read) == sent


@pytest.mark.parametrize("revision", [HANDSHAKE, STATELESS])
def test_a_client_lists_and_gets_prompts(agent, library, revision):
    def get(name, arguments):
        return ask(agent, "prompts/get", {"name": name, "arguments": arguments}, revision=revision)

    (listed,) = ask(agent, "prompts/list", revision=revision)["prompts"]
    assert [(each["name"], each["required"]) for each in listed["arguments"]] == [("name", True), ("tone", False)]
    name, said = listed["name"], text('["greet", {"name": "小明"}]')
    assert get(name, {"name": "小明"})["messages"] == [{"role": "user", "content": said}]
    for wrong in ((name, {}), (name, {"name": "a", "other": "b"}), ("none", {}), (f"{library.prefix}_ship", {})):
        assert get(*wrong)["code"] == -32602


def test_each_kind_is_in_its_own_lists(server, agent, library):
    def listed(**query):
        return [each["name"].split("_")[-1] for each in agent.request("GET", "/skills", params=query).json()["skills"]]

    prefix = library.prefix
    assert (listed(), listed(kind="prompt"), listed(kind="resource")) == (
        ["ship"],
        ["greet"],
        ["guide", "page", "person"],
    )
    assert (listed(q="how to pack"), listed(q="how to pack", kind="resource")) == ([], ["guide"])
    assert agent.request("GET", f"/skills/{prefix}_page").json()["uri"] == "docs://pages/{+path}"
    assert [each["name"] for each in Agent(server.url, agent.key).tools("anthropic")] == [f"{prefix}_ship"]
    expect(agent.request("GET", "/skills?kind=package&as=openai"), 400, "BAD_REQUEST")
    assert tool_names(agent) == [f"{prefix}_ship", "skillward_result"]
    server.grant(
        agent.request("GET", "/skills?kind=prompt").json()["skills"][0]["name"], reader := server.account("agent")
    )
    assert tool_names(reader) == ["skillward_result"]
    assert names_in(ask(agent, "prompts/list", query="?mode=search"), "prompts") == [f"{prefix}_greet"]
    assert read(agent, "docs://people/1", query="?mode=search")["contents"][0]["uri"] == "docs://people/1"

    given = {"name": unique("set"), "skills": [f"{prefix}_person", f"{prefix}_greet"]}
    assert server.security.do("POST", "/toolsets", given)["tokens"] == 0
    in_toolset = {"query": f"/{given['name']}"}
    templates = ask(agent, "resources/templates/list", **in_toolset)
    assert names_in(templates, "resourceTemplates") == [f"{prefix}_person"]
    assert read(agent, GUIDE["uri"], **in_toolset)["data"] == {"uri": GUIDE["uri"]}
    page = visit(server.security).goto(f"/admin/connect/?agent={agent.name}")
    page.shows("is offered 5 skills", "One tool, about", f"[resource] {prefix}_guide")


def test_the_python_client_keeps_a_blob_out_of_a_models_text(server, agent, library):
    library.answers["docs://people/photo"] = {
        "contents": [{"uri": "docs://p", "mimeType": "image/png", "blob": "AP+A"}]
    }
    reply = Agent(server.url, agent.key).call(f"{library.prefix}_person", {"id": "photo"})
    assert reply.files == [{"media_type": "image/png", "base64": "AP+A", "filename": "docs://p"}]
    assert "AP+A" not in reply.text


def test_a_size_budget_cuts_text_and_says_how_to_read_on_but_keeps_a_blob_whole(agent, library):
    long, blob = "行 of text\n" * 200, {"uri": "docs://b", "blob": base64.b64encode(bytes(range(256)) * 400).decode()}
    library.answers["docs://people/blob"] = {"contents": [blob]}
    library.answers["docs://people/long"] = {"contents": [{"uri": "docs://l", "text": long}]}
    assert read(agent, "docs://people/blob", query="?max_chars=1500")["contents"] == [blob]
    first, note = (result := read(agent, "docs://people/long", query="?max_chars=1500"))["contents"]
    cursor = result["_meta"]["skillward/reply"]["execution_metadata"]["truncated"]["next"]
    assert cursor in note["text"]
    rest = call_tool(agent, "skillward_result", {"call_id": call_id_in(result), "cursor": cursor})
    assert first["text"] + rest["structuredContent"]["data"]["contents"][0]["text"] == long


def test_an_upstreams_errors_are_errors_and_its_refusals_open_no_breaker(server, agent, library):
    library.answers["docs://people/throws"] = {"error": {"code": -32603, "message": "The disk is full."}}
    library.answers["docs://people/garbled"] = {"contents": [{"uri": "docs://g", "blob": "not base64"}]}
    for _ in range(11):
        error = read(agent, "docs://people/throws")
        assert (error["data"]["code"], "The disk is full." in error["message"]) == ("UPSTREAM_REJECTED", True)
    assert read(agent, "docs://people/garbled")["data"]["code"] == "OUTPUT_INVALID"
    sent = len(library.read)
    assert "dry run" in read(agent, "docs://people/1", headers=DRY_RUN)["contents"][-1]["text"]
    assert len(library.read) == sent


def test_rules_and_redaction_apply_to_texts_and_leave_other_blobs_whole(server, upstream):
    def as_blob(content):
        return {"uri": "crm://f", "blob": base64.b64encode(content).decode()}

    agent, variable = server.account("agent"), unique("TOKEN")
    server.allow(upstream.origin, **{variable: "Zq7x"})
    library = ScriptedLibrary(upstream, resource("crm://{id}", "file"), prompts=[prompt("brief")])
    library.released(server, agent, auth={"type": "bearer_token", "token_source": f"env:{variable}"})
    names = [f"{library.prefix}_file", f"{library.prefix}_brief"]
    server.rule(names[0], when='input.id == "老板"')
    assert read(agent, "crm://%E8%80%81%E6%9D%BF")["data"]["code"] == "POLICY_DENIED"
    assert library.read == []

    server.rule(names, "mask", phase="result", mask={"kinds": ["payment_card"], "paths": ["staff[*].pay"]})
    staff = json.dumps({"staff": [{"pay": 90001, "password": "hunter2222"}], "note": f"Zq7x, {CARD}"})
    masked = json.dumps({"staff": [{"pay": "[REDACTED]", "password": "[REDACTED]"}], "note": "[REDACTED], [REDACTED]"})
    binary = {"uri": "crm://b", "blob": "//79Zq7xAAAA"}
    library.answers["crm://1"] = {"contents": [{"uri": "crm://1", "text": staff}, binary, as_blob(CARD.encode())]}
    *contents, note = read(agent, "crm://1")["contents"]
    assert contents == [{"uri": "crm://1", "text": masked}, binary, as_blob(b"[REDACTED]")]
    assert "A rule has replaced" in note["text"]
    library.answers["brief"] = {"messages": [{"role": "assistant", "content": text(staff)}]}
    assert ask(agent, "prompts/get", {"name": names[1]})["messages"][0] == {
        "role": "assistant",
        "content": text(masked),
    }


def test_a_template_cannot_read_what_a_narrower_skill_governs(server, upstream):
    agent, pay = server.account("agent"), "file:///hr/pay.csv"
    library = ScriptedLibrary(upstream, resource("file:///{+path}", "any"), resource(pay, "pay"))
    library.imported(server)
    broad, narrow = f"{library.prefix}_any", f"{library.prefix}_pay"
    server.force(broad)
    server.grant(broad, agent)
    assert "contents" in read(agent, pay)  # A dev version takes nothing away.

    server.force(narrow)
    library.read.clear()
    for uri in (pay, "file:///HR//pay%2Ecsv"):
        assert read(agent, uri)["data"] == {"uri": uri}
    assert narrow not in str(expect(agent.call(broad, {"path": "hr/pay.csv"}), 404, "SKILL_NOT_FOUND"))
    assert ask(agent, "resources/subscribe", {"uri": pay}, revision=HANDSHAKE)["code"] == -32002
    server.grant(narrow, agent)
    server.rule(narrow, when='user.id == "intern"')
    assert read(agent, pay, meta={"user-id": "intern"})["data"]["code"] == "POLICY_DENIED"
    server.admin.do("PATCH", f"/skills/{narrow}", {"enabled": False, "reason": "A leak."})
    assert read(agent, pay)["data"]["code"] == "SKILL_DISABLED"
    assert ask(agent, "resources/list")["resources"] == []
    server.force(narrow, status="inactive")
    assert read(agent, pay)["data"] == {"uri": pay}
    assert "contents" in read(agent, "file:///hr/other.csv")
    assert library.read == ["file:///hr/other.csv"]


def test_a_uri_that_two_servers_have_is_read_only_where_the_url_offers_one(server, upstream):
    agent, uri = server.account("agent"), "docs://readme"
    both = [ScriptedLibrary(upstream, resource(uri, "readme")).released(server, agent) for _ in range(2)]
    error = read(agent, uri)
    assert [each.prefix in error["message"] for each in both] == [True, True]
    for each in both:
        assert read(agent, uri, query=f"?tags={each.prefix}")["contents"][0]["text"] == f"{each.prefix} has {uri}"


def test_a_uri_is_found_in_the_users_own_version_and_needs_their_consent(server, upstream):
    agent, name, library = server.account("agent"), unique("notes"), ScriptedLibrary(upstream)
    for version, status, uri in (("1.0.0", "active", "n://old/{id}"), ("2.0.0", "staging", "n://new/{id}")):
        execution = {"method": "mcp", "endpoint": library.url, "resource": uri, "side_effects": ["reads_external_api"]}
        fields = {"input_schema": object_schema(["id"], id={"type": "integer"}), "execution": execution}
        needs = [{"user_consent": "notes.read"}]
        server.author.do("POST", "/skills", manifest(name, version=version, security_requirements=needs, **fields))
        server.force(name, version, status)
    server.grant(name, agent)
    server.owner.do("PATCH", f"/skills/{name}/rollout", {"testers": {"users": ["ann"]}})
    assert read(agent, "n://old/7", meta={"user-id": "bob"})["data"]["code"] == "CONSENT_REQUIRED"
    ann, bob = (
        {"user-id": user, "consent-token": server.consent(user, "notes.read", agent=agent)["token"]}
        for user in ("ann", "bob")
    )
    assert "contents" not in read(agent, "n://new/1", meta=bob)
    read(agent, "n://old/2", meta=bob)
    read(agent, "n://new/3", meta=ann)
    read(agent, "n://old/4", meta=ann, query=f"?pin={name}@1.0.0")
    assert library.read == ["n://old/2", "n://new/3", "n://old/4"]


@pytest.mark.parametrize(
    ("uri", "schema", "cause"),
    [
        ("n://{id}", object_schema(), "differ in: id"),
        ("n://{id}", object_schema(id={}), "cannot do without"),
        ("n://{id:3}", object_schema(["id"], id={}), "not supported"),
        ("SKILL://a/SKILL.md", object_schema(), "kept for packages"),
    ],
)
def test_a_manifest_whose_uri_cannot_work_is_refused(server, uri, schema, cause):
    execution = {"method": "mcp", "endpoint": "stdio:notes", "resource": uri}
    refused = server.author.api("POST", "/skills", manifest(input_schema=schema, execution=execution))
    assert cause in str(expect(refused, 400, "MANIFEST_INVALID"))
