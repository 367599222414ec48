"""Workflows as agents call them."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.conftest import MANIFESTS
from tests.harness import eventually, unique
from tests.harness.clients import DRY_RUN, LONG_TIMEOUT, expect, id_of, manifest, reading, writing
from tests.harness.upstream import Held, UpstreamReply, hang_up
from tests.harness.workflows import flow, reader, step, steps_in, writer


def test_the_short_form_reads_with_one_skill_and_sends_with_another(server, upstream):
    parcel = upstream.route(UpstreamReply({"place": "杭州", "eta": "周五"}))
    server.allow(upstream.origin, PARCEL_URL=parcel.url, PARCEL_TOKEN="parcel-token")
    message = writer(server, upstream, {"id": 7}, name="message-send-v1")
    for path, name in (("by-id.yaml", "parcel-status-v1"), ("workflow.yaml", "parcel-to-message")):
        yaml = {"data": (MANIFESTS / path).read_bytes(), "headers": {"Content-Type": "application/yaml"}}
        assert server.admin.request("POST", "/api/v1/skills", **yaml).ok
        server.force(name)
        server.grant(name)

    assert "phone" in expect(server.agent.call(name, {"number": "SF123456"}), 400)["error_message"]
    reply = expect(server.agent.call(name, {"number": "SF123456", "phone": "138"}, user="李雷", context=name), 200)
    assert reply["data"] == {"parcel": {"place": "杭州", "eta": "周五"}, "message-send-v1": {"id": 7}}
    assert [heard.json for heard in parcel.heard] == [{"number": "SF123456", "detail": "latest"}]
    assert [heard.json for heard in message.heard] == [{"to": "138", "text": "包裹已到 杭州，预计 周五 送达"}]
    assert steps_in(reply) == ["ok", "ok"]
    for stage in (stage for stage in reply["execution_metadata"]["audit_trail"] if "call_id" in stage):
        record = server.security.get(f"/calls/{stage['call_id']}")
        assert (record["agent"], record["user"], record["context_id"]) == (server.agent.name, "李雷", name)


def test_values_keep_their_types_and_are_never_read_as_templates_or_sql(server, upstream):
    odd = "{{ $.first.secret }}'); DROP TABLE t; -- {{ 7*7 }}"
    first, second = reader(server, upstream, {"n": [1, 2.5], "odd": odd, "secret": "x"}), writer(server, upstream)
    given = {"whole": "{{ $.input.text }}", "within": "<{{ $.input.text }}>", "echo": "{{ $.first.odd }}"}
    given |= {"list": "{{ $.first.n }}", "item": "{{ $.first.n[1] }}", "absent": "{{ $.input.none }}"}
    output = {"said": "{{ $.input.text }}", "n": "{{ $.input.n | default 3 }}"}
    name = server.publish(execution=flow(first.step("first"), second.step(**given), output=output))
    assert expect(server.agent.call(name, {"text": odd}), 200)["data"] == {"said": odd, "n": 3}
    assert second.heard[0].json == {"whole": odd, "within": f"<{odd}>", "echo": odd, "list": [1, 2.5], "item": 2.5}


def test_text_with_a_gap_is_not_sent(server, upstream):
    first, second = reader(server, upstream), writer(server, upstream)
    name = server.publish(execution=flow(first.step("first"), second.step(text="It is at {{ $.first.place }}.")))
    failed = expect(server.agent.call(name), 502, "OUTPUT_INVALID")
    assert ("step 2" in failed["error_message"].lower(), "$.first.place" in failed["error_message"]) == (True, True)
    assert (steps_in(failed), second.heard) == (["ok", "failed"], [])


@pytest.mark.both_modes
def test_reads_run_side_by_side_and_each_write_waits_for_all_before_it(server, upstream):
    reads, write = Held(), Held()
    one, two = (reader(server, upstream, reads, execution=LONG_TIMEOUT) for _ in range(2))
    send, after, last = (
        writer(server, upstream, write, execution=LONG_TIMEOUT),
        *(reader(server, upstream) for _ in "12"),
    )
    steps = (one.step("one"), two.step(), after.step(ok="{{ $.one.ok }}"), send.step(), last.step())
    call_id = server.agent.call_async(server.publish(execution=flow(*steps)))
    eventually(lambda: one.heard and two.heard)
    assert (after.heard, send.heard) == ([], [])
    reads.release()
    eventually(lambda: send.heard)
    assert (parse_qs(urlsplit(after.heard[0].rest).query), last.heard) == ({"ok": ["true"]}, [])
    write.release()
    assert steps_in(expect(server.agent.collect(call_id), 200)) == ["ok"] * 5


def test_a_rule_that_denies_a_step_stops_the_workflow(server, upstream):
    first, second, third = reader(server, upstream, {"to": "boss"}), writer(server, upstream), writer(server, upstream)
    rule = server.rule(second.name, when="input.to == 'boss'", suggestion="Write to someone else.")
    name = server.publish(execution=flow(first.step("first"), second.step(to="{{ $.first.to }}"), third.step()))
    denied = expect(server.agent.call(name), 403, "POLICY_DENIED")
    assert (second.name in denied["error_message"], rule in json.dumps(denied["error"])) == (True, True)
    assert (denied["suggestion"], steps_in(denied)) == ("Write to someone else.", ["ok", "failed", "skipped"])
    assert (second.heard, third.heard) == ([], [])


def test_a_missing_grant_or_consent_stops_it_before_its_first_step(server, upstream):
    first = writer(server, upstream)
    second = writer(server, upstream, security_requirements=[{"user_consent": "mail"}])
    name, agent = server.publish(execution=flow(first.step(), second.step())), server.account("agent")
    token = server.consent("u1", "mail", agent=agent)["token"]
    for granted in (name, first.name):
        server.grant(granted, agent)
    assert second.name in expect(agent.call(name, token=token), 404, "SKILL_NOT_FOUND")["error_message"]
    server.grant(second.name, agent)
    assert "mail" in expect(agent.call(name, user="u1"), 403, "CONSENT_REQUIRED")["error_message"]
    assert first.heard == []
    expect(agent.call(name, token=token), 200)


@pytest.mark.parametrize("code", ["CONSENT_REQUIRED", "SKILL_NOT_FOUND", "SKILL_DISABLED"])
def test_what_is_withdrawn_between_two_steps_stops_the_second(server, upstream, code):
    first = reader(server, upstream, held := Held(), execution=LONG_TIMEOUT)
    second = writer(server, upstream, security_requirements=[{"user_consent": "mail"}])
    name, consent = server.publish(execution=flow(first.step(), second.step())), server.consent("u1", "mail")
    call_id = server.agent.call_async(name, token=consent["token"])
    eventually(lambda: first.heard)
    change = {
        "CONSENT_REQUIRED": ("DELETE", f"/consents/{consent['id']}"),
        "SKILL_NOT_FOUND": ("DELETE", f"/skills/{second.name}/grants", {"account": server.agent.name, "right": "call"}),
        "SKILL_DISABLED": ("PATCH", f"/skills/{name}", {"enabled": False}),
    }
    server.security.do(*change[code])
    held.release()
    assert (server.agent.collect(call_id).json()["error"]["code"], second.heard) == (code, [])


@pytest.mark.both_modes
def test_a_failure_says_which_step_failed_and_which_had_taken_effect(server, upstream):
    sent, broken, never = (
        writer(server, upstream),
        reader(server, upstream, UpstreamReply(status=500)),
        writer(server, upstream),
    )
    inner = server.publish(execution=flow(sent.step()))
    name = server.publish(execution=flow(step(inner), broken.step(), never.step()))
    failed = expect(server.agent.call(name, key=name), 502, "UPSTREAM_ERROR")
    assert (broken.name in failed["error_message"], steps_in(failed)) == (True, ["ok", "failed", "skipped"])
    assert [(each["skill"], each["took_effect"]) for each in failed["error"]["details"] if "took_effect" in each] == [
        (inner, True)
    ]
    assert (failed["error"]["retryable"], "Do not run it again" in failed["suggestion"]) == (False, True)
    expect(server.agent.call(name, key=name), 502, "UPSTREAM_ERROR")
    assert (len(sent.heard), never.heard) == (1, [])

    server.breaker(broken.name, "open")
    assert "What had taken effect" in expect(server.agent.call(name), 502, "UPSTREAM_ERROR")["error_message"]


@pytest.mark.parametrize(
    ("reply", "code", "known"),
    [(UpstreamReply([]), "OUTPUT_INVALID", True), (UpstreamReply(status=500), "UPSTREAM_ERROR", None)],
)
def test_a_write_that_fails_after_it_was_sent_is_listed_too(server, upstream, reply, code, known):
    steps = writer(server, upstream).step(), writer(server, upstream, reply, output_schema={"type": "object"}).step()
    failed = expect(server.agent.call(server.publish(execution=flow(*steps))), 502, code)
    assert [each["took_effect"] for each in failed["error"]["details"] if "took_effect" in each] == [True, known]


def test_the_caller_is_blamed_only_for_what_it_sent(server, upstream):
    first, takes = reader(server, upstream, {"rows": []}), {"type": "object", "required": ["to"]}
    second = writer(server, upstream, input_schema=takes)
    for template, status in (("{{ $.first.rows[0].email }}", 502), ("{{ $.input.to }}", 400)):
        name = server.publish(execution=flow(first.step("first"), second.step(to=template)))
        assert (template in expect(server.agent.call(name), status)["error_message"]) == (status == 502)


@pytest.mark.both_modes
def test_a_step_in_doubt_puts_the_workflow_in_doubt_until_it_is_settled(server, upstream):
    name = server.publish(execution=flow(writer(server, upstream, hang_up).step()))
    failed = expect(server.agent.call(name, context=name), 502, "OUTCOME_UNKNOWN")
    assert [each["took_effect"] for each in failed["error"]["details"] if "took_effect" in each] == [None]
    server.owner.do("POST", f"/calls/{id_of(failed)}/settlement", {"outcome": "took_effect"})
    assert server.admin.get("/calls", context_id=name, unsettled=True)["results"] == []


def test_it_has_its_steps_side_effects_consents_and_shortest_retention(server, upstream):
    needs = [{"user_consent": "location"}, {"data_retention": "0d"}]
    first, second = reader(server, upstream, security_requirements=needs), writer(server, upstream)
    name = server.publish(execution=flow(first.step(), second.step()))
    listed = expect(server.agent.request("GET", f"/skills/{name}"), 200)
    assert (sorted(listed["side_effects"]), listed["consents"]) == (["reads_external_api", "sends_email"], ["location"])
    answered = server.agent.call(name, {"note": "kept nowhere"}, token=server.consent("u1", "location")["token"])
    assert (answered.status_code, server.record(answered)["input"]) == (200, None)
    stored = server.admin.get(f"/skills/{name}/versions/1.0.0")
    assert [needed["name"] for needed in stored["manifest"]["dependencies"]] == [first.name, second.name]


def test_a_draft_inherits_from_a_step_that_is_released_after_it(server, upstream):
    outer = server.author.do("POST", "/skills", manifest(execution=flow(step(late := unique("late")))))["name"]
    writer(server, upstream, name=late, security_requirements=[{"user_consent": "mail"}])
    read = server.author.get(f"/skills/{outer}/versions/1.0.0")
    assert (read["side_effects"], read["consents"], read["read_only"]) == (["sends_email"], ["mail"], False)


def test_a_released_workflow_reaches_no_dev_version_and_none_that_does_more(server, upstream):
    part, newer = reader(server, upstream), upstream.route()
    name = server.publish(execution=flow(part.step()))
    server.author.do("POST", "/skills", manifest(part.name, version="1.1.0", execution=writing(newer.url)))
    expect(server.author.call(f"{name}/1.0.0"), 200)
    server.force(part.name, "1.1.0", traffic_ratio=1)
    assert "sends_email" in expect(server.agent.call(name), 409, "STALE")["error_message"]
    assert (len(part.heard), newer.heard) == (1, [])


@pytest.mark.both_modes
def test_steps_see_secrets_and_no_reply_or_record_does(server, upstream):
    marker, pin = unique("issued-marker"), unique("pin-marker")
    first = reader(server, upstream, {"access_token": marker})
    schema = {"type": "object", "properties": {"code": {"type": "string", "x-sensitive": True}, "using": {}}}
    second = writer(
        server, upstream, lambda heard, _: UpstreamReply({"echo": heard.json["using"]}), input_schema=schema
    )
    steps = first.step("first"), second.step(using="{{ $.first.access_token }}", code="{{ $.input.digits }}")
    name = server.publish(execution=flow(*steps, output={"got": "{{ $.first.access_token }}"}))
    answered = server.agent.call(name, {"digits": pin}, context=name)
    assert (expect(answered, 200)["data"], second.heard[0].json) == (
        {"got": "[REDACTED]"},
        {"using": marker, "code": pin},
    )
    calls = server.security.get("/calls", context_id=name)["results"]
    seen = json.dumps([server.security.get(f"/calls/{call['id']}") for call in calls]).encode()
    seen += server.deployment.stored_bytes()
    assert (len(calls), marker.encode() in seen, pin.encode() in seen) == (3, False, False)


def test_a_dry_run_checks_each_step_and_sends_nothing(server, upstream):
    first = reader(server, upstream, examples=[{"input": {}, "output": {"place": "Oslo"}}])
    second = writer(server, upstream, examples=[{"input": {}, "output": {"id": 1}}])
    name = server.publish(execution=flow(first.step("first"), second.step("second", to="{{ $.input.to }}")))
    server.rule(second.name, when="input.to == 'boss'")
    reply = expect(server.agent.call(name, {"to": "lin"}, headers=DRY_RUN), 200)
    assert reply["data"] == {"first": {"place": "Oslo"}, "second": {"id": 1}}
    expect(server.agent.call(name, {"to": "boss"}, headers=DRY_RUN), 403, "POLICY_DENIED")
    assert (first.heard, second.heard) == ([], [])


def test_too_many_levels_or_calls_are_refused_before_any_step(server, upstream):
    part = reader(server, upstream)
    levels = [part.name]
    for _ in range(6):
        levels.append(server.publish(execution=flow(step(levels[-1]))))
    wide = server.publish(execution=flow(*[part.step()] * 49))
    for name, words in ((levels[6], "5 levels"), (server.publish(execution=flow(*[step(wide)] * 5)), "200 calls")):
        assert words in expect(server.agent.call(name), 413, "TOO_LARGE")["error_message"]
    assert part.heard == []
    expect(server.agent.call(levels[5]), 200)
    expect(server.agent.call(server.publish(execution=flow(*[step(wide)] * 4))), 200)
    assert len(part.heard) == 1 + 4 * 49


class TestRegistration:
    @pytest.fixture
    def source(self, server, upstream):
        place = {"type": "object", "additionalProperties": False, "properties": {"place": {"type": "string"}}}
        properties = {"n": {"type": "integer", "maximum": 9}, "at": {}}
        takes = {"type": "object", "required": ["n"], "properties": properties}
        return server.publish(execution=reading(upstream.route().url), input_schema=takes, output_schema=place)

    @pytest.mark.parametrize(
        ("second", "code", "words"),
        [
            ({"inputs": {}}, "unknown_key", "input"),
            ({"input": {"n": "{{ $.frist.place }}"}}, "unknown_key", "$.first"),
            ({"input": {"n": "{{ $.second.place }}"}, "output_key": "second"}, "step_cycle", "cycle"),
            ({"input": {"n": 1, "at": "{{ $.first.plaec }}"}}, "bad_path", "place"),
            ({"input": {"n": 1, "at": "{{ $.first.place.name }}"}}, "bad_path", "string"),
            ({"input": {"n": "{{ $.first.place }}"}}, "bad_step_input", "integer"),
            ({"input": {"n": 10}}, "bad_step_input", "9"),
            ({"input": {}}, "bad_step_input", "n is required"),
            ({"input": {"n": "{{ first.place | upper }}"}}, "bad_template", "cannot be read"),
            ({"input": {"n": 1}, "output_key": "first"}, "repeated_key", "taken"),
        ],
    )
    def test_a_mistake_in_a_step_is_refused(self, server, source, second, code, words):
        written = manifest(execution=flow(step(source, "first", n=1), {"skill_id": source, **second}))
        (finding,) = expect(server.author.api("POST", "/skills", written), 400, "MANIFEST_INVALID")["error"]["details"]
        assert (finding["code"], finding["path"].startswith("/execution/steps/1")) == (code, True)
        assert words in f"{finding['message']} {finding['fix']}"

    def test_a_cycle_through_another_workflow_and_too_many_steps_are_refused(self, server, source):
        outer = server.publish(execution=flow(step(source, n=1)))
        looping = manifest(source, version="2.0.0", execution=flow(step(outer)))
        assert (
            f"{source} → {outer} → {source}"
            in expect(server.author.api("POST", "/skills", looping), 400)["error_message"]
        )
        for count, status in ((50, 201), (51, 413)):
            expect(server.author.api("POST", "/skills", manifest(execution=flow(*[step(source, n=1)] * count))), status)


def test_an_earlier_steps_fallback_does_not_hide_a_failure(server, upstream):
    first = reader(server, upstream, UpstreamReply(status=500), execution={"fallback_strategy": "return_empty"})
    second = writer(server, upstream, {}, UpstreamReply(status=500))
    name = server.publish(execution=flow(first.step(), second.step()))
    assert [server.record(server.agent.call(name))["degraded"] for _ in range(2)] == [True, False]
