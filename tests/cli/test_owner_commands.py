"""The commands for an owner's daily jobs: list, show, calls, review, rollout, rollback and switch."""

import re

import pytest

from governance.cli import connection
from tests.cli.running import as_json, failure
from tests.harness import unique
from tests.harness.clients import expect, id_of, manifest, writing
from tests.harness.commands import refused, skillward, stdout_of
from tests.harness.releasing import draft
from tests.harness.upstream import hang_up


def names_in(document):
    return [each["name"] for each in document["results"]]


def two_forced(server):
    name = server.publish()
    server.publish(name, version="1.1.0", traffic_ratio=0.2)
    return name


@pytest.mark.both_modes
def test_list_reads_every_page_and_filters_the_same_for_an_agent(server, monkeypatch):
    monkeypatch.setattr(connection, "_MAX_PAGE_SIZE", 2)
    tag, other = unique("tag"), unique("tag")
    first = server.publish(f"{tag}_a", tags=[tag], title="查快递")
    second = server.publish(f"{tag}_b", tags=[other], description="Finds PARCELS.")
    third = server.author.do("POST", "/skills", manifest(f"{tag}_c", tags=[tag]))["name"]
    # A draft's tags do not count while another version represents the skill.
    server.author.do("POST", "/skills", manifest(second, version="1.1.0", tags=[tag]))

    def listed(account, *arguments):
        return names_in(as_json(server, account, "list", *arguments))

    assert listed(server.owner, tag) == [first, second, third]
    assert listed(server.owner, "--tag", tag) == [first, third]
    assert listed(server.owner, tag, "--status", "dev") == [second, third]
    agent = server.account("agent")
    for name in (first, second, third):
        server.grant(name, agent)
    assert listed(agent) == [first, second]
    for account in (server.owner, agent):
        assert listed(account, "--tag", tag, "--tag", other, "parcels") == [second]
        assert listed(account, "--tag", tag, "快递") == [first]
    assert re.search(rf"{first} +1.0.0 +- +- +ok +tool +查快递\n", stdout_of(server.cli(server.owner, "list", tag)))
    assert as_json(server, agent, "show", first)["input_schema"] == {"type": "object"}


def test_show_gives_the_shares_reviews_grants_and_next_step(server, upstream):
    name = two_forced(server)
    draft(server, upstream.route().url, name, version="1.2.0").secured()
    shown = server.cli(server.owner, "show", name)
    for line in (
        r"1.2.0 +dev +- +ok +security approved",
        r"1.1.0 +active \(forced\) +20%",
        r"1.0.0 +active \(forced\) +80%",
        rf"Grants: +call: {server.agent.name}",
    ):
        assert re.search(line, stdout_of(shown)), shown.stdout
    document = as_json(server, server.owner, "show", name)
    assert shown.stderr == f"Next: {document['next_step']}\n"
    assert {"account": server.agent.name, "right": "call"} in document["grants"]
    assert f"{server.security.name} (security) approved" in stdout_of(server.cli(server.owner, "show", f"{name}@1.2.0"))
    assert name in failure(server, server.owner, "show", f"{name}x", code="SKILL_NOT_FOUND")["suggestion"]


def test_calls_filters_limits_and_shows_one(server):
    name = server.publish()
    ids = [id_of(server.agent.call(name, {"n": n}, user=user).json()) for n, user in enumerate(["张三", "bo", "bo"])]
    bad = id_of(expect(server.agent.call(name, []), 400))

    def found(*arguments, account=server.owner):
        document = as_json(server, account, "calls", "--skill", f"{name}@1.0.0", *arguments)
        return [call["id"] for call in document["results"]], document["has_more"]

    assert found("--limit", 0, "--since", "1h") == ([bad, *ids[::-1]], False)
    assert found("--limit", 2, "--state", "succeeded") == (ids[:0:-1], True)
    assert found("--error", "validation_failed") == ([bad], False)
    assert found("--until", "1h") == ([], False)
    assert found("--user", "张三", account=server.agent) == (ids[:1], False)
    assert re.search(rf"{bad} .* VALIDATION_FAILED", stdout_of(server.cli(server.owner, "calls", "--skill", name)))
    assert re.search(r'Input: +{"n": 1}', stdout_of(server.cli(server.security, "calls", ids[1])))
    assert "Input" not in stdout_of(server.cli(server.owner, "calls", ids[1]))
    assert "since" in refused(server.cli(server.owner, "calls", "--since", "yesterday"))


def test_calls_approves_rejects_and_settles(server, upstream):
    route = upstream.route(hang_up)
    name = server.publish(execution=writing(route.url))
    server.rule(name, "require_approval")
    approved, rejected = (server.agent.call_async(name, {"to": to}) for to in ("ann", "bo"))
    assert re.search(rf'(?s){approved}.*?{{"to": "ann"}}', stdout_of(server.cli(server.owner, "calls", "--waiting")))
    as_json(server, server.owner, "calls", rejected, "--reject", "--comment", "Not Bo.")
    assert "Not Bo." in expect(server.agent.collect(rejected), 403, "APPROVAL_DENIED")["error_message"]
    assert server.owner.name in stdout_of(server.cli(server.owner, "calls", approved, "--approve"))
    expect(server.agent.collect(approved), 502, "OUTCOME_UNKNOWN")

    unsettled = "calls", "--skill", name, "--unsettled"
    assert [call["id"] for call in as_json(server, server.owner, *unsettled)["results"]] == [approved]
    assert as_json(server, server.owner, "calls", approved, "--settle", "took_effect")["settlement"] == "took_effect"
    assert as_json(server, server.owner, *unsettled)["results"] == []


@pytest.mark.both_modes
def test_a_review_is_listed_read_and_given_only_for_the_content_that_was_read(server, upstream):
    url = upstream.route().url
    name = draft(server, url).name
    assert "input_schema:" in stdout_of(server.cli(server.security, "review", f"{name}@1.0.0"))
    server.force(name)
    version = draft(server, url, name, version="1.1.0", execution=writing(url))
    skill = str(version)

    def waits_for(account):
        return [each["role"] for each in as_json(server, account, "review")["results"] if each["name"] == name]

    assert waits_for(server.security) == []
    failure(server, server.author, "release", skill, code="RELEASE_BLOCKED")
    assert (waits_for(server.security), waits_for(server.owner)) == (["security"], [])
    shown = stdout_of(server.cli(server.security, "review", skill))
    assert re.search(r"privilege: .*sends_email", shown)
    assert version.digest in shown

    changed = draft(server, url, name, version="1.1.0", description="Something else.")
    failure(server, server.security, "review", skill, "--approve", "--digest", version.digest, code="STALE")
    failure(server, server.security, "review", skill, "--approve", "--digest", "", code="VALIDATION_FAILED")
    failure(server, server.author, "review", skill, "--approve", code="FORBIDDEN")
    assert "--role" in refused(server.cli(server.admin, "review", skill, "--approve"))
    assert changed.read()["reviews"] == []

    approval = "review", skill, "--approve", "--digest", changed.digest
    assert [as_json(server, server.security, *approval)["is_new"] for _ in range(2)] == [True, False]
    assert as_json(server, server.author, "release", skill)["status"] == "staging"
    assert (waits_for(server.security), waits_for(server.owner)) == ([], ["owner"])
    stdout_of(server.cli(server.admin, "review", skill, "--reject", "--role", "owner", "--comment", "太慢"))
    reviews = {(each["role"], each["decision"], each["comment"]) for each in changed.read()["reviews"]}
    assert reviews == {("security", "approve", ""), ("owner", "reject", "太慢")}


def test_a_repeated_rollback_leaves_the_older_version_active(server):
    name = two_forced(server)
    failure(server, server.author, "rollback", name, code="FORBIDDEN")
    done = as_json(server, server.owner, "rollback", name, "--reason", "Wrong prices.")
    assert (done["version"], done["status"], done["status_reason"]) == ("1.1.0", "inactive", "Wrong prices.")
    assert f"{name}@1.0.0" in failure(server, server.owner, "rollback", name, code="RELEASE_BLOCKED")["suggestion"]
    failure(server, server.owner, "rollback", f"{name}@1.1.0", code="STALE")
    assert server.owner.get(f"/skills/{name}/rollout")["version"] == "1.0.0"

    assert "has no active version" in stdout_of(server.cli(server.owner, "rollback", f"{name}@1.0.0"))
    assert "nothing to roll back" in refused(server.cli(server.owner, "rollback", name))


def test_rollout_sets_the_share_and_the_ramp_and_switch_stops_the_skill(server):
    name = two_forced(server)
    failure(server, server.owner, "rollout", f"{name}@1.0.0", "--ratio", 0.5, code="STALE")
    assert as_json(server, server.owner, "rollout", name, "--ratio", 0)["traffic_ratio"] == 0
    started = server.cli(server.owner, "rollout", f"{name}@1.1.0", "--ramp", "--steps", "0.3,1", "--hold", "2h")
    assert "30%, 100%, each for 2h" in stdout_of(started)
    stopped = as_json(server, server.owner, "rollout", name, "--stop-ramp")
    assert (stopped["ramp"], stopped["traffic_ratio"]) == (None, 0.3)

    stdout_of(server.cli(server.owner, "switch", name, "off", "--reason", "An outage."))
    expect(server.agent.call(name), 410, "SKILL_DISABLED")
    assert as_json(server, server.owner, "switch", name, "on")["enabled"] is True


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("rollback a@", "neither NAME nor NAME@VERSION"),
        ("review a", "Name the version too"),
        ("review --approve", "Name the version to approve"),
        ("review a@1.0.0 --approve --reject", "not both"),
        ("review a@1.0.0 --comment Fine", "Add --approve or --reject"),
        ("calls track_parcel", "use --skill NAME"),
        ("calls --reject", "Name the call"),
        ("calls --waiting --skill a", "takes no filter"),
        ("rollout a --hold 1h", "Add --ramp"),
        ("rollout a --ramp --steps 5,20", "such as 0.05,0.2,1"),
        ("switch a@1.0.0 off", "every version"),
    ],
)
def test_a_mistake_in_the_arguments_is_named_before_any_request(arguments, words):
    result = skillward(*arguments.split(), env={"SKILLWARD_KEY": "a key", "SKILLWARD_URL": "no server"})
    assert (result.returncode, words in result.stderr) == (2, True), result.stderr
