"""Rules in files, the simulator and the replay."""

import json

import pytest
from hypothesis import given as for_any
from hypothesis import strategies

from skills_app.limits import Limits
from skills_app.manifests.documents import SourceFile, read_document, write_yaml
from tests.harness import unique
from tests.harness.clients import expect
from tests.harness.commands import skillward

FILE = """\
rules:
- name: 每日限额
  skills: [book_flight]
  when: |
    user.access_level != "premium"
      && input.kind != 'no'
  effect: budget
  limit: {per: user, window: 1d, max: 500.5, amount: input.price}
- name: regions
  effect: provide
  when: true
  values: {codes: ["1e3", "007", NO, "tRue", 1e3, null]}
"""


def test_rules_go_to_a_file_and_come_back_the_same(own_server, tmp_path):
    server, path = own_server(), tmp_path / "rules.yaml"

    def load(*options):
        done = server.cli(server.security, "policies", "load", path, *options)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    path.write_text(FILE)
    stray = server.rule("other")
    assert load("--dry-run", "--prune") == ["created: 每日限额", "created: regions", f"deleted: {stray}"]
    assert [rule["name"] for rule in server.security.get("/policies")["results"]] == [stray]
    assert load()[2] == f"kept, though not in the file: {stray}"
    assert server.security.get("/policies/regions")["values"] == {"codes": ["1e3", "007", "NO", "tRue", 1000.0, None]}
    assert load("--prune", "--reason", "From git.")[2] == f"deleted: {stray}"
    last = server.security.get("/events")["results"][0]
    assert last["reason"] == "From git."
    exported = server.cli(server.security, "policies", "export").stdout
    assert "name: 每日限额" in exported
    for content in (exported.encode(), FILE.replace("\n", "\r\n").encode("utf-8-sig"), FILE.encode("utf-16")):
        path.write_bytes(content)
        assert sorted(load("--prune")) == ["unchanged: regions", "unchanged: 每日限额"]
    assert server.security.get("/events")["results"][0]["id"] == last["id"]


@for_any(strategies.lists(strategies.text(strategies.characters(exclude_characters="\0", exclude_categories=["Cs"]))))
def test_any_text_is_written_as_yaml_that_reads_back(texts):
    value = {"texts": [*texts, *(f" {text}\n{text} " for text in texts)]}
    assert read_document(SourceFile("a.yaml", write_yaml(value).encode()), Limits()).value == value


@pytest.mark.parametrize(
    ("tail", "line", "words"),
    [
        ("- name: b\n  effect: deny\n  when: input.a >\n", 5, "column"),
        ("- name: b\n  efect: deny\n", 3, "effect"),
        ("- name: {name}\n  effect: deny\n", 3, "repeated"),
        ("- just text\n", 3, "object"),
        ("- name: b\n\teffect: deny\n", 4, "tab"),
    ],
)
def test_a_file_with_a_mistake_changes_nothing_and_names_the_line(server, tmp_path, tail, line, words):
    name, path = unique("rule"), tmp_path / "bad.yaml"
    path.write_text(f"rules:\n- {{name: {name}, skills: [a], effect: deny}}\n{tail.format(name=name)}")
    done = server.cli(server.security, "policies", "load", path)
    assert (done.returncode, f"{path}:{line}:" in done.stdout, words in done.stdout) == (1, True, True), done.stdout
    expect(server.security.api("GET", f"/policies/{name}"), 404)


def test_a_file_past_the_commands_own_limit_is_refused_and_never_cut_short(server, tmp_path):
    first, path = f"rules:\n- {{name: {unique('rule')}, skills: [a], effect: deny}}\n", tmp_path / "rules.yaml"
    path.write_text(f"{first}\n- {{name: {unique('rule')}, skills: [a], effect: deny}}\n")
    env = {"SKILLWARD_URL": server.url, "SKILLWARD_KEY": server.security.key}
    done = skillward("policies", "load", path, "--dry-run", env=env | {"SKILLWARD_MAX_MANIFEST_BYTES": str(len(first))})
    assert (done.returncode, done.stdout, f"limit of {len(first)} bytes" in done.stderr) == (1, "", True)


@pytest.mark.parametrize("content", ["", "rules:\n", "name: a\neffect: deny\n"])
def test_a_file_with_no_list_never_prunes_every_rule(server, content):
    refused = server.security.request("POST", "/api/v1/policies/load?prune=true", data=content)
    assert "no list of rules" in expect(refused, 400, "VALIDATION_FAILED")["error_message"]


@pytest.mark.both_modes
def test_the_simulator_explains_each_verdict_and_spends_nothing(server):
    name, read = server.publish(), server.publish()
    budget, rate = (
        server.budget(name, 100),
        server.rule(name, "rate_limit", limit={"per": "all", "window": "1h", "max": 2}),
    )
    expect(server.agent.call(name, {"price": 60}, user="u1"), 200)
    elsewhere, false = server.rule(read), server.rule(name, when="input.price > 1000 || input.password == 'x'")
    holding = server.rule(name, "require_approval", when=f'history.exists(h, h.skill_name == "{read}")')
    failing = server.rule(name, when="consent.constraints.most < 5", mode="observe")

    def simulate(price, **fields):
        call = {
            "skill": name,
            "agent": server.agent.name,
            "user": "u1",
            "input": {"price": price, "password": "hunter2"},
        }
        found = server.security.do("POST", "/policies/simulate", call | fields)
        assert "hunter2" not in json.dumps(found)
        return found["decision"], {each["rule"]: (each["verdict"], each["explanation"]) for each in found["rules"]}

    decision, rules = simulate(41)
    verdicts = ["over_budget", "counted", "not_covered", "not_met", "not_met", "failed"]
    assert (decision, [rules[rule][0] for rule in (budget, rate, elsewhere, false, holding, failing)]) == (
        "BUDGET_EXCEEDED",
        verdicts,
    )
    assert "60 is spent, and this call asks for 41" in rules[budget][1]
    assert "input.price = 41" in rules[false][1]
    assert simulate(40, consent={"constraints": {"most": 1}})[1][failing][0] == "denied"
    assert [simulate(40, **fields)[0] for fields in ({}, {"history": [read]})] == ["allowed", "awaiting_approval"]
    assert simulate(40, rule={"name": false, "effect": "deny"})[0] == "POLICY_DENIED"
    expect(server.agent.call(name, {"price": 40, "password": "y"}, user="u1"), 200)
    assert simulate(0)[0] == "THROTTLED"
    unknown = server.security.api("POST", "/policies/simulate", {"skill": f"{name}@9.0.0", "agent": "root"})
    expect(unknown, 400, "VALIDATION_FAILED")


@pytest.mark.both_modes
def test_a_replay_counts_apart_the_calls_that_it_cannot_judge(server):
    name = server.publish(input_schema={"required": ["price"]})
    forgetful, context = server.publish(security_requirements=[{"data_retention": "0d"}]), unique("context")
    for price in (50, 150, 60, "dear"):
        server.agent.call(name, {"price": price, "token": "abcdef"}, context=context)
    expect(server.agent.call(name), 400)
    server.agent.call(forgetful, {"price": 500}, context=context)

    def replay(effect="deny", **fields):
        rule = {"name": "draft", "skills": [name, forgetful], "effect": effect, **fields}
        return server.security.do("POST", "/policies/replay", {"rule": rule})

    found = replay(when="input.price > 100")
    assert (found["calls"], found["verdicts"]) == (5, {"not_met": 2, "denied": 1, "failed": 1})
    assert (found["cannot_judge"], found["reasons"]) == (1, {"Its input is no longer kept.": 1})
    assert [server.security.get(f"/calls/{each}")["input"]["price"] for each in found["examples"]] == ["dear", 150]
    assert [replay(when=when)["cannot_judge"] for when in ("input.token == 'a'", "input['token'] == 'a'", "true")] == [
        5,
        5,
        0,
    ]
    limit = {"per": "all", "window": "9999d", "max": 110}
    assert replay("budget", limit=limit | {"amount": "input.price"})["verdicts"] == {
        "charged": 2,
        "over_budget": 1,
        "failed": 1,
    }
    assert replay("rate_limit", limit=limit | {"max": 2})["verdicts"] == {"counted": 2, "throttled": 3}
    assert replay(when="history.exists(h, h.calls >= 3)")["verdicts"] == {"not_met": 3, "denied": 2}
    expect(server.security.api("GET", "/policies/draft"), 404)
