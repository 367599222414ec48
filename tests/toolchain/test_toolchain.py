"""The author's commands."""

import contextlib
import json
import subprocess
from xml.etree import ElementTree

import jsonschema
import pytest
import requests
import yaml

from tests.conftest import MANIFESTS
from tests.harness import eventually, unique
from tests.harness.clients import AccountClient, expect, manifest, reading, writing
from tests.harness.commands import SKILLWARD, clean_environment, skillward
from tests.harness.deployment import Deployment
from tests.harness.releasing import draft, releasable
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, step

ORDER = {
    "type": "object",
    "required": ["count", "size"],
    "properties": {
        "count": {"type": "integer", "minimum": 1, "maximum": 5},
        "size": {"enum": ["S", "L"]},
        "note": {"type": "string", "maxLength": 3},
    },
}
PLACE = {
    "type": "object",
    "required": ["place"],
    "additionalProperties": False,
    "properties": {"place": {"type": "string"}},
}


def save(folder, document):
    (path := folder / f"{document['name']}-{document['version']}.yaml").write_text(yaml.safe_dump(document))
    return path


def test_each_starter_is_valid_and_fits_the_published_schema(server, tmp_path):
    published = requests.get(f"{server.url}/api/manifest.schema.json", timeout=30).json()
    assert published == json.loads(skillward("schema").stdout)
    for method in ("mock", "http", "python", "sql", "workflow"):
        assert skillward("new", f"my-{method}", "--method", method, cwd=tmp_path).returncode == 0
    said = skillward("validate", tmp_path).stdout
    assert "my-mock@1.0.0 is valid, but could not leave dev" in said
    assert "5 of 5 valid. Errors: 0, blockers: 1, advice: 0." in said
    for path in (*tmp_path.glob("*.yaml"), *MANIFESTS.glob("*.yaml")):
        jsonschema.validate(yaml.safe_load(path.read_text()), published)
    (tmp_path / "my-mock.skill.yaml").write_text("mine")
    for name, words in (("my-mock", "there already"), ("天气", "lower-case"), ("../up", "lower-case")):
        assert words in skillward("new", name, cwd=tmp_path).stderr
    assert (tmp_path / "my-mock.skill.yaml").read_text() == "mine"


def test_validate_checks_files_against_each_other_and_reports(tmp_path):
    url = "https://api.example.com/x"
    for document in (
        releasable(url, "source", output_schema=PLACE),
        manifest("misread", execution=flow(step("source", "it"), output={"at": "{{ $.it.plaec }}"})),
        releasable(url, "too_new", dependencies=[{"name": "source", "version": ">=2.0.0"}]),
        releasable(url, "elsewhere", dependencies=[{"name": "sourse", "version": "*"}]),
        manifest("ping", execution=flow(step("pong"))),
        manifest("pong", execution=flow(step("ping"))),
    ):
        save(tmp_path, document)
    done = skillward("validate", tmp_path, "--report", report := tmp_path / "report.out")
    found = {
        each["name"]: {(f["severity"], f["code"]) for f in each["findings"]}
        for each in json.loads(report.read_text())["manifests"]
    }
    assert ("error", "bad_path") in found["misread"]
    assert ("blocker", "missing_dependency") in found["too_new"]
    assert ("advice", "missing_dependency") in found["elsewhere"]
    assert ("error", "dependency_cycle") in found["ping"] & found["pong"]
    assert (done.returncode, "3 of 6 valid" in done.stdout, "Did you mean source?" in done.stdout) == (1, True, True)


def test_test_tries_each_edge_and_writes_junit(server, upstream, tmp_path):
    route = upstream.route(lambda heard, _: UpstreamReply({"place": 5 if heard.json["count"] == 5 else "Oslo"}))
    contract = {"input_schema": ORDER, "output_schema": PLACE}
    contract["examples"] = [{"input": {"count": 2, "size": "S"}, "output": {"place": "Lima"}}]
    name = server.publish(execution=reading(route.url, method="http_post"), **contract)
    done = server.cli(server.author, "test", f"{name}@1.0.0", "--junit", tmp_path / "junit.xml")
    cases = {
        case.get("name"): case.find("failure") for case in ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    }
    assert list(cases) == [
        "example 1",
        "count is missing",
        *(
            f"count is {n}, by its {bound}"
            for n, bound in ((1, "minimum"), (0, "minimum"), (5, "maximum"), (6, "maximum"))
        ),
        *("size is missing", 'size is "L"', "size is none of its choices"),
        *(f"note has {n} characters, by its maxLength" for n in (3, 4)),
    ]
    failed = {case: failure.get("message")[:14] for case, failure in cases.items() if failure is not None}
    assert (done.returncode, failed, len(route.heard)) == (1, {"count is 5, by its maximum": "OUTPUT_INVALID"}, 5)
    assert "FAIL  example 1" in server.cli(server.author, "test", f"{name}@1.0.0", "--exact").stdout


def test_test_fails_a_skill_that_turns_everything_down(server, upstream):
    name = server.publish(execution=reading(upstream.route(UpstreamReply(status=404)).url), input_schema=ORDER)
    assert "FAIL  some input succeeds" in server.cli(server.author, "test", f"{name}@1.0.0").stdout


def test_test_runs_a_write_only_when_asked(server, upstream):
    route = upstream.route()
    skill = f"{server.publish(execution=writing(route.url), input_schema=ORDER)}@1.0.0"
    assert (server.cli(server.author, "test", skill).returncode, route.heard) == (0, [])
    assert (server.cli(server.author, "test", skill, "--run-writes").returncode, bool(route.heard)) == (0, True)


def test_test_fails_a_version_that_a_released_dependent_would_not_fit(server, upstream):
    server.allow(upstream.origin)
    name = server.publish(execution=reading(upstream.route().url), output_schema=PLACE)
    reads = {"output": {"at": "{{ $.it.place }}"}}
    loose = server.publish(execution=flow(step(name, "it") | {"version": "*"}, **reads))
    pinned = server.publish(execution=flow(step(name, "it"), **reads))
    renamed = PLACE | {"required": ["city"], "properties": {"city": {"type": "string"}}}
    draft(server, upstream.route(UpstreamReply({"city": "Oslo"})).url, name, version="2.0.0", output_schema=renamed)
    done = server.cli(server.admin, "test", f"{name}@2.0.0")
    assert f"FAIL  {loose}@1.0.0 still fits" in done.stdout
    assert (f"ok    {pinned}@1.0.0 still fits" in done.stdout, done.returncode) == (True, 1)


def test_doctor_names_each_cause(server, upstream, tmp_path):
    document = releasable(upstream.route().url)
    name, path, agent = document["name"], save(tmp_path, document), server.account("agent")

    def causes(route):
        done = server.cli(server.admin, "doctor", path, f"{server.url}/skills/{route}", "--agent", agent.name)
        found = [line.partition(":")[0] for line in done.stdout.splitlines() if line[0].islower()]
        assert (done.returncode == 0) == (agent.call(route).status_code == 200) == (not found), done
        return found

    assert causes(name) == ["not_registered"]
    server.author.do("POST", "/skills", document)
    assert causes(f"{name}/1.0.0") == ["grant", "status"]
    server.grant(name, agent)
    server.force(name, traffic_ratio=0)
    assert causes(name) == ["ratio"]
    assert causes(f"{name.upper()}/v1.0") == ["letter_case", "v_prefix", "two_part_version"]
    assert causes(f"{name}/1.0.0") == []
    server.grant(server.publish(name, version="1.1.0", execution=flow(step("calculate", expression="1"))), agent)
    assert causes(f"{name}/1.1.0") == ["step"]


def test_watch_keeps_dev_versions_in_step_with_their_files(server, tmp_path):
    (folder := tmp_path / "skills").mkdir()
    document, log = manifest(output_schema="./out.json"), tmp_path / "log"
    (schema := folder / "out.json").write_text('{"type": "object"}')
    path = save(folder, document)

    def stored():
        return server.author.api("GET", f"/skills/{document['name']}/versions/1.0.0").text

    env = clean_environment() | {"SKILLWARD_URL": server.url, "SKILLWARD_KEY": server.author.key}
    with log.open("wb") as output:
        watcher = subprocess.Popen([*SKILLWARD, "register", folder, "--watch"], env=env, stdout=output, stderr=output)
    try:
        eventually(lambda: "digest" in stored())
        path.write_text("name: [half typed")
        eventually(lambda: "error" in log.read_text())
        save(folder, document | {"description": "Saved again."})
        eventually(lambda: "Saved again." in stored())
        schema.write_text('{"type": "object", "title": "From the schema file"}')
        eventually(lambda: "From the schema file" in stored())
    finally:
        watcher.kill()
        watcher.wait()


@pytest.mark.parametrize("file", ["flat.skill.yaml", "by-id.yaml", "workflow.yaml"])
def test_a_downloaded_version_registers_unchanged(server, tmp_path, file):
    document = yaml.safe_load((MANIFESTS / file).read_text().replace("./schemas", str(tmp_path)))
    document["id" if "id" in document else "name"] = name = unique("downloaded")
    for key in ("input_schema", "output_schema"):
        if isinstance(document.get(key), str):
            document[key] = json.loads((MANIFESTS / "schemas" / document[key].rpartition("/")[2]).read_text())
    document["description"] = "是: yes\n  no # 1e3 ${X}"
    server.author.do("POST", "/skills", document)
    skill = f"{name}@{document.get('version', '1.0.0')}"
    assert server.cli(server.author, "download", skill, "-o", tmp_path / "it.yaml").returncode == 0
    assert f"Unchanged: {skill}" in server.cli(server.author, "register", tmp_path / "it.yaml").stdout


@pytest.mark.slow
class TestMock:
    @pytest.fixture
    def start(self, tmp_path):
        needs = {"security_requirements": [{"user_consent": "location"}], "input_schema": ORDER, "output_schema": PLACE}
        save(tmp_path, manifest("order", execution=writing("${NOT_SET}/orders"), **needs))
        save(tmp_path, manifest("both", execution=flow(step("order", "it", count=1, size="S"))))
        with contextlib.closing(Deployment(tmp_path)) as deployment:

            def started(*options):
                for process in deployment.running():
                    assert process.stop() == 0
                deployment.launch("mock", tmp_path, "--port", deployment.port, *options).until_ready()
                return AccountClient(deployment.url, "anyone", "any-key")

            yield started
            assert not deployment.home.exists()

    def test_it_serves_the_real_routes_with_valid_data(self, start):
        agent, given = start("--latency", "150"), {"count": 1, "size": "S"}
        reply = expect(agent.call("order", given, user="李雷"), 200)
        jsonschema.validate(reply["data"], PLACE)
        assert reply["execution_metadata"]["duration_ms"] >= 150
        expect(agent.call("order", given | {"count": 9}), 400, "VALIDATION_FAILED")
        assert expect(agent.call("both/1.0.0"), 200)["data"] == {"it": reply["data"]}
        assert [skill["name"] for skill in agent.request("GET", "/skills").json()["skills"]] == ["both", "order"]
        asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "order", "arguments": given}}
        assert agent.request("POST", "/mcp", json=asked).json()["result"]["structuredContent"] == reply["data"]

    def test_the_same_seed_gives_the_same_faults(self, start):
        def statuses(seed):
            agent = start("--failure-rate", 0.3, "--consent-refusal-rate", 0.3, "--seed", seed)
            return [agent.call("order", {"count": 1, "size": "S"}).status_code for _ in range(25)]

        first = statuses(1)
        assert set(first) == {200, 403, 502}
        assert statuses(1) == first != statuses(2)
