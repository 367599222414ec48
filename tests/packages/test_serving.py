"""Reading a package's files over REST and MCP."""

import base64
import hashlib
import random

import pytest

from tests.harness.clients import expect
from tests.harness.tooling import call_tool, rpc, tool_names, with_official_client
from tests.packages.samples import IMAGE, SCRIPT, drafted, new_name, package, published


@pytest.fixture
def agent(server):
    return server.account("agent")


def read(agent, name, path="SKILL.md", headers=None, **query):
    return agent.request("GET", f"/skills/{name}/files/{path}", headers=headers, params=query)


@pytest.mark.both_modes
def test_a_file_is_sent_as_a_download_and_its_read_is_recorded(server, agent):
    large = random.Random(0).randbytes(4 * 1024 * 1024)
    contents = package(name := new_name(), files={"a b#1.html": b"<script>1</script>", "large.bin": large})
    published(server, agent, contents)
    assert [file["path"] for file in agent.request("GET", f"/skills/{name}/files").json()["files"]] == sorted(contents)
    for path, content in contents.items():
        response = read(agent, name, path.replace("#", "%23"), {"X-User-ID": "ada"})
        assert response.content == content
        assert response.headers["Content-Disposition"].startswith("attachment")
        assert "sandbox" in response.headers["Content-Security-Policy"]
    record = server.security.get(f"/calls/{response.headers['X-Call-ID']}")
    assert (record["input"], record["user"], record["version"]) == ({"paths": ["large.bin"]}, "ada", "1.0.0")
    assert "has no file" in expect(read(agent, name, "..%2Fother%2FSKILL.md"), 404, "NOT_FOUND")["error_message"]


def test_grants_drafts_consents_rules_and_the_kill_switch_apply(server, agent):
    name = published(server, agent, package(new_name())).name
    expect(read(server.account("agent"), name), 404, "SKILL_NOT_FOUND")
    server.grant(tool := server.publish(), agent)
    assert "not a package" in expect(read(agent, tool), 404)["error_message"]

    drafted(server, package(name, "2.0.0", more="  user_consent: reports.read\n"))
    for route in ("files", "files/SKILL.md", "archive"):
        expect(agent.request("GET", f"/skills/{name}/{route}?version=2.0.0"), 404, "SKILL_NOT_FOUND")
    server.force(name, "2.0.0", traffic_ratio=1)
    expect(read(agent, name, headers={"X-User-ID": "ada"}), 403, "CONSENT_REQUIRED")
    token = server.consent("ada", "reports.read", agent=agent)["token"]
    headers = {"X-User-ID": "ada", "X-User-Consent-Token": token}
    assert b"2.0.0" in read(agent, name, headers=headers | {"Idempotency-Key": "k"}).content

    server.rule(name, when='skill.kind == "package" && input.paths.exists(p, p.startsWith("scripts/"))')
    assert read(agent, name, headers=headers).ok
    expect(read(agent, name, "scripts/run.sh", headers), 403, "POLICY_DENIED")
    expect(agent.request("GET", f"/skills/{name}/archive", headers=headers), 403, "POLICY_DENIED")

    server.owner.do("PATCH", f"/skills/{name}", {"enabled": False})
    expect(read(agent, name, headers=headers), 410, "SKILL_DISABLED")
    expect(read(agent, name, headers=headers | {"Idempotency-Key": "k"}), 410, "SKILL_DISABLED")


def test_mcp_lists_each_users_version_and_serves_the_bytes_of_its_digests(server, agent):
    contents = package(name := new_name(), files={"bom.csv": b"\xef\xbb\xbfa\r\n", "empty": b""})
    published(server, agent, contents)
    drafted(server, package(name, "1.1.0")).staged().rollout(testers={"users": ["tester"]})

    def result(method, user="ada", **params):
        body = rpc(agent, method, params, headers={"X-User-ID": user}).json()
        return body.get("result") or body["error"]["code"]

    (entry,) = result("skills/list")["skills"]
    assert result("skills/get", uri=entry["uri"])["skill"] == entry
    assert result("skills/get", "tester", uri=entry["uri"])["skill"]["frontmatter"]["metadata"] == {"version": "1.1.0"}
    assert "1.1.0" in result("resources/read", "tester", uri=entry["uri"])["contents"][0]["text"]
    for resource, path in zip(entry["resources"], sorted(contents), strict=True):
        (given,) = result("resources/read", uri=resource["uri"])["contents"]
        content = given["text"].encode() if "text" in given else base64.b64decode(given["blob"])
        assert (content, resource["digest"]) == (contents[path], f"sha256:{hashlib.sha256(content).hexdigest()}")
    (child,) = result("resources/directory/read", uri=f"skill://{name}/参考")["resources"]
    assert (child["name"], child["mimeType"]) == ("目录.md", "text/markdown")
    for method in ("skills/get", "resources/read", "resources/directory/read"):
        assert {result(method, uri=uri) for uri in ("skill://other/SKILL.md", f"skill://{name}/none")} == {-32602}
    assert name not in tool_names(agent)


def test_the_official_client_reads_a_package_as_ordinary_resources(server, agent):
    name = published(server, agent, package(new_name())).name

    async def work(client):
        assert [each.name for each in (await client.list_resources()).resources] == [name]
        assert (await client.read_resource(f"skill://{name}/scripts/run.sh")).contents[0].text == SCRIPT.decode()
        return (await client.read_resource(f"skill://{name}/assets/caf%C3%A9.png")).contents[0].blob

    assert base64.b64decode(with_official_client(agent, "legacy", work)) == IMAGE


def test_an_mcp_client_collects_a_file_once_its_read_is_approved(server, agent):
    published(server, agent, contents := package(name := new_name()))
    server.rule(name, "require_approval")
    held = {
        "call_id": rpc(agent, "resources/read", {"uri": f"skill://{name}/SKILL.md"}).json()["error"]["data"]["call_id"]
    }
    assert "pending" in call_tool(agent, "skillward_result", held | {"wait": 0})["content"][0]["text"]
    server.security.do("POST", f"/calls/{held['call_id']}/decision", {"decision": "approve"})
    (block,) = call_tool(agent, "skillward_result", held)["content"]
    assert block["resource"]["text"].encode() == contents["SKILL.md"]
