"""Guarantees at registration, on real and shadow results, in the diff and in `skillward test`."""

import pytest

from skills_app.manifests.guarantees import find_breaches
from skills_app.manifests.manifest import Guarantee
from tests.harness import eventually
from tests.harness.clients import expect, id_of, manifest, object_schema, reading, writing
from tests.harness.pages import visit
from tests.harness.tooling import call_tool
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, reader
from tests.shadows.pairs import Pair, posting

WITHIN = {
    "name": "within-limit",
    "holds": "size(output.items) <= input.limit",
    "message": "More items than were asked for.",
}
LIMITED = {"input_schema": object_schema(limit={"type": "integer", "default": 2, "minimum": 1}), "guarantees": [WITHIN]}
TWO = {"items": ["a", "b"], "id": 10**30}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"guarantees": [WITHIN | {"holds": "size(output.items <"}]}, "within-limit cannot be used: line 1"),
        ({"guarantees": [WITHIN | {"holds": "user.internal"}]}, "it reads user"),
        ({"guarantees": [WITHIN | {"holds": "size(output)"}]}, "wrong type"),
        ({"guarantees": [WITHIN | {"holds": "input.limt > 0"}]}, "cannot have limt"),
        ({"guarantees": [WITHIN, WITHIN]}, "is repeated"),
        ({"guarantees": [{"name": "a"}]}, "holds is missing"),
        (
            {"examples": [{"input": {"limit": 1}, "output": TWO}]},
            "Example 1 breaks a guarantee. The guarantee within-limit",
        ),
        ({"examples": [{"input": {}, "output": {}}]}, "it reads items, which is missing"),
        ({"examples": [{"input": {}, "ignore": ["a..b"]}]}, "is not a path"),
    ],
)
def test_a_guarantee_that_cannot_work_or_that_an_example_breaks_is_refused(server, fields, cause):
    refusal = expect(server.author.api("POST", "/skills", manifest(**LIMITED | fields)), 400, "MANIFEST_INVALID")
    assert cause in refusal["error_message"]


@pytest.mark.both_modes
def test_a_breach_is_invalid_output_and_the_skills_page_counts_both(gateway, upstream):
    loop = {"name": "named", "holds": "output.items.all(user, user != '')"}
    part = reader(gateway, upstream, TWO, TWO, TWO, {}, **LIMITED | {"guarantees": [WITHIN, loop]})
    for given in ({}, {"limit": 2}):
        assert expect(gateway.agent.call(part.name, given), 200)["data"] == TWO
    reply = expect(gateway.agent.call(part.name, {"limit": 1}), 502, "OUTPUT_INVALID")
    assert reply["error_message"] == "The guarantee within-limit does not hold. More items than were asked for."
    assert [each["guarantee"] for each in reply["error"]["details"]] == ["within-limit"]
    assert "cannot be evaluated" in expect(gateway.agent.call(part.name), 502, "OUTPUT_INVALID")["error_message"]
    gateway.until_chained()
    counts = gateway.owner.get(f"/skills/{part.name}")["guarantees"]
    assert [(each["name"], each["held"], each["broken"]) for each in counts] == [
        ("within-limit", 2, 2),
        ("named", 3, 1),
    ]
    (page := visit(gateway.owner)).open_row("skill", part.name)
    page.shows(WITHIN["message"], "3 calls")
    page.open_call(id_of(reply))
    page.shows("The result broke these guarantees: within-limit.")
    assert gateway.agent.request("GET", f"/skills/{part.name}").json()["guarantees"][0] == WITHIN


def test_a_breach_that_is_passed_on_is_told_to_the_model_and_still_counts_against_the_gate(server, upstream):
    pair = Pair(server, upstream, TWO, TWO, new_fields=LIMITED, new_execution={"on_invalid_output": "pass"})
    pair.version.rollout(shadow=None, testers={"agents": [server.agent.name]})
    reply = pair.call({"limit": 1})
    assert (reply["data"], reply["execution_metadata"]["output_mismatch"][0]["guarantee"]) == (TWO, "within-limit")
    result = call_tool(server.agent, pair.name, {"limit": 1})
    assert (result["isError"], WITHIN["message"] in result["content"][-1]["text"]) == (False, True)
    assert "0 of 2 calls succeeded" in expect(pair.activate(), 409)["error_message"]


@pytest.mark.parametrize("handling", ["fail", "pass"])
def test_a_shadow_that_breaks_a_guarantee_has_failed(server, upstream, handling):
    pair = Pair(server, upstream, TWO, TWO, new_fields=LIMITED, new_execution={"on_invalid_output": handling})
    for limit in (1, 2):
        pair.call({"limit": limit})
    assert (pair.counts(2), pair.report()["failed_with"]) == ((1, 0, 1, 0), {"OUTPUT_INVALID": 1})
    assert "within-limit" in pair.samples()[0]["error_message"]
    assert [(each["held"], each["broken"]) for each in server.owner.get(f"/skills/{pair.name}")["guarantees"]] == [
        (1, 1)
    ]
    assert "1 of 2 calls succeeded" in expect(pair.activate(), 409)["error_message"]


def test_a_workflow_and_a_write_keep_guarantees_and_a_mock_need_not(server, upstream):
    part = reader(server, upstream, TWO)
    workflow = server.publish(execution=flow(part.step("it"), output="{{ $.it }}"), **LIMITED)
    expect(server.agent.call(workflow, {"limit": 1}), 502, "OUTPUT_INVALID")
    write = server.publish(execution=writing(upstream.route(UpstreamReply(TWO)).url), **LIMITED)
    assert "Do not send it again" in expect(server.agent.call(write, {"limit": 1}), 502)["suggestion"]
    expect(server.agent.call(server.publish(examples=[{"input": {}, "output": TWO}], **LIMITED), {"limit": 1}), 200)


def test_a_probe_that_breaks_a_guarantee_leaves_the_breaker_open(server, upstream):
    breaker = {"circuit_breaker": {"consecutive": 1, "probe_every": "1s"}}
    part = reader(server, upstream, TWO, execution=breaker, examples=[{"input": {"limit": 1}}], **LIMITED)
    expect(server.agent.call(part.name, {"limit": 1}), 502, "OUTPUT_INVALID")
    assert eventually(lambda: "within-limit" in str(state := server.breaker(part.name)) and state)["state"] == "open"


def test_a_dropped_or_changed_guarantee_is_breaking_and_reviewers_read_each(server, upstream):
    def named(name, holds="true", message="It is wrong."):
        return {"name": name, "holds": holds, "message": message}

    execution = reading(upstream.route().url)
    name = server.publish(execution=execution, guarantees=[named(each) for each in ("dropped", "changed", "reworded")])
    newer = [named("changed", "1 < 2"), named("reworded", message="数量不对。"), named("new")]
    findings = server.author.do(
        "POST", "/skills", manifest(name, version="1.1.0", execution=execution, guarantees=newer)
    )
    assert "breaking_change" in [each["code"] for each in findings["findings"]]
    changes = server.security.get(f"/skills/{name}/versions/1.1.0/diff")["changes"]
    assert [(each["kind"], each["message"]) for each in changes] == [
        ("breaking", "It no longer has the guarantee dropped."),
        ("breaking", 'The guarantee changed was "true", and is now "1 < 2".'),
        ("other", "It has a new guarantee: new."),
        ("other", "The guarantee reworded is worded differently."),
    ]
    (page := visit(server.security)).open_version(name, "1.1.0")
    page.press("Review")
    page.shows("数量不对。")


def test_the_test_command_finds_the_boundary_at_which_a_guarantee_breaks(server, upstream):
    good = {"name": "has-items", "holds": "has(output.items)"}
    route = upstream.route(UpstreamReply(TWO))
    name = server.publish(execution=posting(route.url), **LIMITED | {"guarantees": [WITHIN, good]})
    result = server.cli(server.author, "test", f"{name}@1.0.0")
    assert result.returncode == 1
    assert "FAIL  limit is 1, by its minimum: OUTPUT_INVALID: The guarantee within-limit" in result.stdout
    assert "guarantee has-items: it held for" in result.stdout


@pytest.mark.parametrize(
    ("holds", "said"),
    [
        ("output.price * 2 > 0", "it mixes an integer and a double, without double()."),
        ("size(output.next) > 0", "it uses a value that is null."),
        ("timestamp(output.day) > timestamp(0)", "a text is not a whole time, such as 2026-01-05T09:00:00Z."),
        ('output["价格"] < 1', "does not hold. 太贵。"),
    ],
)
def test_a_breach_names_its_cause(holds, said):
    data = {"price": 1.5, "next": None, "day": "2026-01-05", "价格": 2}
    (breach,) = find_breaches([Guarantee("g", holds, "太贵")], {}, data)
    assert breach.describe().endswith(said)
