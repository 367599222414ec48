"""Rules that ask another skill whether a call or a result may pass."""

import pytest

from tests.harness import eventually
from tests.harness.clients import DRY_RUN, expect, object_schema, reading
from tests.harness.tooling import Scripted, text
from tests.harness.upstream import Held, UpstreamReply, hang_up
from tests.harness.workflows import flow, reader, writer
from tests.results.test_result_rules import CARD, MASK, mask
from tests.runners.test_python_runner import list_toys, python

YES, NO = {"allow": True}, {"allow": False, "reason": f"It shows {CARD}."}


def checker(server, upstream, *replies, **fields):
    """Releases a checker that no agent has a grant on. Returns its name and the questions that it has been asked."""
    route = upstream.route(*(UpstreamReply(each) if isinstance(each, dict) else each for each in replies))
    execution = reading(route.url, method="http_post", **fields.pop("execution", {}))
    name = server.publish(execution=execution, **fields)
    server.admin.do("DELETE", f"/skills/{name}/grants", {"account": server.agent.name, "right": "call"})
    return name, route.heard


def check(server, skill, name, phase="result", **fields):
    return server.rule(skill, "check", checker=name, phase=phase, **fields)


@pytest.mark.both_modes
def test_a_checker_is_asked_before_a_call_is_sent_and_a_no_denies_it(server, upstream):
    mail, (name, asked) = writer(server, upstream), checker(server, upstream, YES, NO)
    rule = check(server, mail.name, name, "call", when="input.price > 1")
    server.budget(mail.name, 10)
    expect(server.agent.call(mail.name, {"price": 4}, headers=DRY_RUN), 200)
    passed, denied, unasked = (server.agent.call(mail.name, {"price": price}) for price in (4, 6, 1))
    assert [each.json for each in asked] == [
        {"skill": mail.name, "phase": "call", "value": {"price": n}} for n in (4, 6)
    ]
    assert expect(denied, 403, "POLICY_DENIED")["error"]["details"] == [{"rule": rule, "message": NO["reason"]}]
    verdicts = [server.record(each)["rules"].get(rule) for each in (passed, denied, unasked)]
    assert (verdicts, [heard.json["price"] for heard in mail.heard]) == (["checked", "denied", None], [4, 1])
    expect(server.agent.call(name), 404, "SKILL_NOT_FOUND")


def test_a_checker_gets_the_masked_result_and_its_reason_gives_nothing_away(gateway, upstream):
    part = reader(gateway, upstream, {"to": "li@example.com", "card": CARD})
    name, asked = checker(gateway, upstream, YES, NO)
    rule = check(gateway, part.name, name)
    mask(gateway, part.name, {"kinds": ["email"]})
    assert expect(gateway.agent.call(part.name), 200)["data"] == {"to": MASK, "card": CARD}
    assert asked[0].json == {"skill": part.name, "phase": "result", "value": {"to": MASK, "card": CARD}}
    reply = expect(withheld := gateway.agent.call(part.name), 403, "RESULT_WITHHELD")
    assert reply["error"]["details"] == [{"rule": rule, "message": f"It shows {MASK}."}]
    assert gateway.record(withheld)["rules"][rule] == "withheld"


@pytest.mark.parametrize(
    ("answer", "fields", "cause"),
    [
        (UpstreamReply({"message": CARD}, 500), {}, "failed with UPSTREAM_ERROR"),
        (hang_up, {}, "failed with NETWORK_ERROR"),
        (Held(), {"execution": {"timeout_ms": 100}}, "failed with TIMEOUT"),
        ({"allow": "true"}, {}, "has no allow"),
        (UpstreamReply([True]), {}, "has no allow"),
        (YES, {"input_schema": object_schema(["text"], text={})}, "refuses the question"),
    ],
)
def test_a_checker_that_fails_withholds_and_says_that_the_write_took_effect(server, upstream, answer, fields, cause):
    part = writer(server, upstream, {"card": CARD})
    rule = check(server, part.name, checker(server, upstream, answer, **fields)[0])
    reply = expect(response := server.agent.call(part.name), 403, "RESULT_WITHHELD")
    assert (cause in reply["error_message"], CARD in response.text) == (True, False)
    assert (reply["error"]["details"][-1]["took_effect"], server.record(response)["rules"]) == (True, {rule: "failed"})


def test_stopping_a_checker_is_warned_of_and_stops_what_it_checks(server, upstream):
    mail, (name, asked) = writer(server, upstream), checker(server, upstream, YES)
    rule = check(server, mail.name, name, "call")
    server.breaker(name, "open")
    assert "CIRCUIT_OPEN" in expect(server.agent.call(mail.name), 403, "POLICY_DENIED")["error_message"]
    off = {"enabled": False, "reason": "A test."}
    assert f"{rule} stops everything" in server.owner.api("PATCH", f"/skills/{name}?preview=true", off).text
    server.owner.do("PATCH", f"/skills/{name}", off)
    assert "switched off" in expect(server.agent.call(mail.name), 403, "POLICY_DENIED")["error_message"]
    assert "switched off" in server.security.do("PATCH", f"/policies/{rule}", {"mode": "observe"})["warnings"][0]
    assert server.record(server.agent.call(mail.name))["rules"] == {rule: "observed:failed"}
    assert (asked, len(mail.heard)) == ([], 1)


def test_only_a_read_that_works_on_its_own_can_be_a_checker(server, upstream):
    read = reader(server, upstream)
    unfit = {
        writer(server, upstream).name: "not read-only",
        server.publish(execution=flow(read.step())): "calls other skills",
        reader(server, upstream, security_requirements=[{"user_consent": "mail"}]).name: "consent",
    }
    for name, cause in unfit.items():
        rule = {"name": name, "skills": [read.name], "effect": "check", "checker": name}
        assert cause in expect(server.security.api("POST", "/policies", rule), 400)["error_message"]


def test_a_grant_that_is_revoked_while_the_checker_thinks_stops_the_write(server, upstream):
    mail, (name, asked) = writer(server, upstream), checker(server, upstream, held := Held(UpstreamReply(YES)))
    check(server, mail.name, name, "call")
    call_id = server.agent.call_async(mail.name)
    eventually(lambda: asked)
    server.admin.do("DELETE", f"/skills/{mail.name}/grants", {"account": server.agent.name, "right": "call"})
    held.release()
    expect(server.agent.collect(call_id), 404, "SKILL_NOT_FOUND")
    assert mail.heard == []


def test_a_python_checker_also_sees_the_texts_beside_a_tools_data_and_can_check_itself(server, upstream):
    guard = list_toys(server).publish(execution=python("guard", max_concurrency=1))
    route = upstream.route(Scripted(result={"content": [text("A secret.")], "structuredContent": {"ok": True}}))
    tool = server.publish(execution={"method": "mcp", "endpoint": route.url, "tool": "t", "side_effects": ["none"]})
    for phase in ("call", "result"):
        check(server, [tool, guard], guard, phase)
    assert "It is secret." in expect(server.agent.call(tool), 403, "RESULT_WITHHELD")["error_message"]
    assert (
        "It is secret." in expect(server.agent.call(guard, {"value": "secret"}), 403, "POLICY_DENIED")["error_message"]
    )
