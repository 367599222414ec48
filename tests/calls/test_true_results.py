"""What the caller gets is what the upstream gave, less real secrets, or it says how it differs."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import unique
from tests.harness.clients import expect, id_of, reading
from tests.harness.tooling import call_tool, rpc
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, reader, step, writer

LARGE, PRECISE = "99999999999999.99", "1.000000000000000001"


class TestNumbers:
    @pytest.mark.both_modes
    def test_they_keep_their_digits_both_ways_and_when_stored(self, server, upstream):
        pay, key = writer(server, upstream, UpstreamReply(f'{{"rate": {PRECISE}}}'.encode())), unique("key")
        server.rule(pay.name, "require_approval")
        call_id = id_of(expect(server.agent.call(pay.name, data=f'{{"amount": {LARGE}}}', key=key), 202))
        assert LARGE in server.security.api("GET", f"/calls/{call_id}").text
        server.owner.do("POST", f"/calls/{call_id}/decision", {"decision": "approve"})
        assert PRECISE in server.agent.collect(call_id).text
        assert pay.heard[0].body == f'{{"amount":{LARGE}}}'.encode()
        rounded = server.agent.call(pay.name, {"amount": float(LARGE)}, key=key)
        expect(rounded, 422, "IDEMPOTENCY_MISMATCH")

    def test_they_keep_their_digits_through_a_workflow_mcp_and_the_command_line(self, server, upstream):
        rate, pay = reader(server, upstream, UpstreamReply(f'{{"rate": {PRECISE}}}'.encode())), writer(server, upstream)
        name = server.publish(execution=flow(rate.step("it"), pay.step(rate="{{ $.it.rate }}", n="{{ $.input.n }}")))
        assert rpc(server.agent, "tools/call", {"name": name, "arguments": {"n": 1}}).text.count(PRECISE) == 2
        assert PRECISE in server.cli(server.agent, "call", name, f'{{"n": {LARGE}}}').stdout
        assert pay.heard[1].body == f'{{"rate":{PRECISE},"n":{LARGE}}}'.encode()

    def test_a_schema_and_a_rule_judge_the_whole_number(self, server):
        capped, ruled = server.publish(input_schema={"properties": {"n": {"maximum": 1}}}), server.publish()
        server.rule(ruled, when="input.n > 1")
        assert [server.agent.call(name, data=f'{{"n": {PRECISE}}}').status_code for name in (capped, ruled)] == [
            400,
            403,
        ]


class TestMasks:
    def test_with_many_secrets_only_the_secrets_are_masked(self, server, upstream):
        push = writer(server, upstream, {"said": "Sent to all but token-of-device-7."})
        server.rule(push.name, "require_approval")
        given = {"title": "Hello", "to": [{"device_token": f"token-of-device-{n}"} for n in range(201)]}
        call_id = id_of(expect(server.agent.call(push.name, given), 202))
        shown = server.security.get(f"/calls/{call_id}")["input"]
        assert shown == {"title": "Hello", "to": [{"device_token": "[REDACTED]"}] * 201}
        server.owner.do("POST", f"/calls/{call_id}/decision", {"decision": "approve"})
        assert expect(server.agent.collect(call_id), 200)["data"] == {"said": "Sent to all but [REDACTED]."}

    def test_what_is_no_credential_reaches_the_caller(self, server, upstream):
        server.allow(upstream.origin, JIRA_PROJECT_KEY="ACME", JIRA_API_KEY="a-real-credential")
        said = {"issue": "ACME-123", "authorization": {"status": "declined"}, "token": {"type": "word"}, "pin": "A7"}
        said |= {"resumptionToken": "abc-123", "from_token": "USDC", "tokens": ["hello"], "has_password": "yes"}
        route = upstream.route(UpstreamReply(said | {"echo": "a-real-credential"}))
        name = server.publish(execution=reading(route.url + "/${JIRA_PROJECT_KEY}?key=${JIRA_API_KEY}"))
        assert expect(server.agent.call(name), 200)["data"] == said | {"echo": "[REDACTED]"}

    def test_a_credential_whose_name_ends_like_a_paging_tokens_is_masked(self, server, upstream):
        names = ("exchange_token", "password_change_token", "emailChangeToken", "unlock_token", "session_start_token")
        paging = {"@odata.deltaToken": "page-2", "$skiptoken": "page-2", "change_token": "page-2"}
        part = reader(server, upstream, dict.fromkeys(names, "a-real-credential") | paging)
        assert expect(server.agent.call(part.name), 200)["data"] == dict.fromkeys(names, "[REDACTED]") | paging

    def test_an_upstreams_reason_for_refusing_a_password_reaches_the_caller(self, server, upstream):
        part = writer(
            server, upstream, UpstreamReply({"password": ["It is too short.", "密码太短了"], "token": "t-1234"}, 400)
        )
        said = expect(server.agent.call(part.name), 400)["error_message"]
        assert '["It is too short.","密码太短了"],"token":"[REDACTED]"' in said

    def test_a_secret_that_a_template_renames_is_not_in_the_record(self, server, upstream):
        response = {"success_template": {"data": {"it": "Config: {{ .response.body }}"}}}
        part = reader(server, upstream, {"password": "hunter2hunter2", "session_key": "s-123456"}, response=response)
        assert server.record(server.agent.call(part.name))["output"]["it"].count("[REDACTED]") == 2

    def test_a_record_keeps_no_card_password_or_private_key(self, server, upstream):
        secrets = ["7319", "4111111111111111", "hunter2hunter2", "MIIEvQIBADANBg", "pw-in-a-url", "in-a-pair"]
        given = dict(zip(("cvv", "card_number", "password_new", "private_key_pem"), secrets, strict=False))
        given |= {"url": "postgres://app:pw-in-a-url@db", "env": [{"name": "DB_PASSWORD", "value": "in-a-pair"}]}
        part = writer(server, upstream, {"card_number": 4222222222222, "dsn": "mysql://app:pw@db"})
        response = server.agent.call(part.name, given)
        assert (part.heard[0].json, response.json()["data"]["card_number"]) == (given, 4222222222222)
        record = server.record(response)
        assert record["output"] == {"card_number": "[REDACTED]", "dsn": "mysql://app:[REDACTED]@db"}
        assert [secret for secret in secrets if secret in json.dumps(record["input"])] == []
        assert record["input"]["url"] == "postgres://app:[REDACTED]@db"

    @pytest.mark.parametrize(
        "value",
        [
            {"card": {"number": "SECRET", "brand": "visa"}},
            {"ssh_key": "SECRET", "tls.key": "SECRET", "client_key_data": "SECRET", "SecretString": "SECRET"},
            {"ParameterKey": "DbPassword", "ParameterValue": "SECRET"},
            ['{"password": "SECRET"}', "password: SECRET", "密码：SECRET，谢谢", "AccountKey=SECRET;"],
            ["Bearer SECRET.0123456789", "/x?access_token=SECRET&a=1", "https://ghp_SECRET0123456789@example.com"],
        ],
    )
    def test_a_record_keeps_no_secret_in_other_common_shapes(self, server, value):
        plain = ["https://example.com/a?page_token=7", "Bearer bonds", "12:30", {"order": {"number": "A-1"}}]
        given = server.record(server.agent.call(server.publish(), {"it": value, "plain": plain}))["input"]
        assert ("SECRET" in json.dumps(given), given["plain"]) == (False, plain)

    @pytest.mark.both_modes
    def test_a_later_caller_gets_what_the_first_got_or_result_expired(self, server, upstream):
        schema = {"properties": {"name": {"x-sensitive": True}}}
        cached = {"fallback_strategy": "return_cached"}
        part = reader(
            server, upstream, {"hello": "Han Mei"}, UpstreamReply(status=500), input_schema=schema, execution=cached
        )
        given, key = {"name": "Han Mei"}, unique("key")
        first = server.agent.call(part.name, given, key=key)
        call_id, deployment = id_of(first.json()), server.deployment
        own = "WHERE call_id = %s", call_id if deployment.postgres else call_id.replace("-", "")

        def again():
            call = server.agent.call
            return [server.agent.collect(call_id), call(part.name, given, key=key), call(part.name, given)]

        assert server.record(first)["output"] == {"hello": "[REDACTED]"}
        assert [reply.json()["data"] for reply in again()] == [{"hello": "Han Mei"}] * 3
        kept_past = f"SELECT 1 FROM skills_app_callpayload {own[0]} AND sealed_until > %s"
        assert deployment.sql(kept_past, own[1], datetime.now(UTC) + timedelta(hours=23))
        past = datetime.now(UTC) - timedelta(seconds=1)
        deployment.sql(f"UPDATE skills_app_callpayload SET sealed = '', sealed_until = %s {own[0]}", past, own[1])
        codes = [(reply.json()["error"] or {}).get("code") for reply in again()]
        assert codes == ["RESULT_EXPIRED", "RESULT_EXPIRED", "UPSTREAM_ERROR"]


def test_a_gap_in_a_templates_text_is_an_error_unless_it_has_a_default(server, upstream):
    def owing(template):
        response = {"success_template": {"data": {"text": f"Owes {template} EUR"}}}
        return server.agent.call(reader(server, upstream, {"id": 1}, response=response).name)

    refusal = expect(owing("{{ .response.body.total }}"), 502, "OUTPUT_INVALID")
    assert ".response.body.total" in refusal["error_message"]
    assert expect(owing("{{ .response.body.total | default 0 }}"), 200)["data"] == {"text": "Owes 0 EUR"}


def test_a_mock_says_that_it_is_one_also_through_a_workflow(server):
    tag = unique("tag")
    name = server.publish(tags=[tag], examples=[{"query": "Refund it.", "input": {}, "output": {"refunded": True}}])
    for each in (name, server.publish(execution=flow(step(name)))):
        assert expect(server.agent.call(each), 200)["execution_metadata"]["mock"] is True
        assert "mock" in call_tool(server.agent, each)["content"][-1]["text"]
    listed = rpc(server.agent, "tools/list", query=f"?tags={tag}").json()["result"]["tools"]
    assert next(each for each in listed if each["name"] == name)["description"].startswith("This is a mock")


@pytest.mark.both_modes
@pytest.mark.parametrize(("status", "next_status"), [(422, 200), (500, 429)])
def test_a_budget_is_refunded_what_the_upstream_refused(server, upstream, status, next_status):
    pay = writer(server, upstream, UpstreamReply(status=status), UpstreamReply())
    server.budget(pay.name, 500)
    assert not server.agent.call(pay.name, {"price": 400}).ok
    assert server.agent.call(pay.name, {"price": 400}).status_code == next_status


def test_a_read_that_failed_as_retryable_runs_again_under_its_key(server, upstream):
    part, key = reader(server, upstream, UpstreamReply(status=503), {"n": 1}, {"n": 2}), unique("key")
    assert server.agent.call(part.name, key=key).json()["error"]["retryable"] is True
    assert [expect(server.agent.call(part.name, key=key), 200)["data"] for _ in range(2)] == [{"n": 1}] * 2
