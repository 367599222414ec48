import secrets

import pytest

from tests.harness import eventually
from tests.harness.clients import expect, reading, writing
from tests.harness.upstream import Held, Reply

MASK = "[REDACTED]"


@pytest.fixture
def marker():
    return "marker/" + secrets.token_hex(8)


def assert_kept_nowhere(server, marker, *responses):
    unmistakable = marker.removeprefix("marker/")
    assert not [response.text for response in responses if unmistakable in response.text]
    assert unmistakable not in server.deployment.logs()
    assert unmistakable.encode() not in server.deployment.stored_bytes()


def record_of(server, response):
    return server.security.get(f"/calls/{response.json()['execution_metadata']['call_id']}")


def test_a_credential_in_the_input_reaches_the_upstream_and_nothing_else(gateway, upstream, marker):
    route = upstream.route(
        lambda heard, _: Reply(heard.json), lambda heard, _: Reply({"message": f"Bad: {marker}"}, 400)
    )
    name = gateway.publish(execution=reading(route.url, method="http_post"))
    given = {"user": {"apiKey": marker, "logins": [{"password": marker}]}, "keyword": "a", "next_page_token": "b"}
    masked = given | {"user": {"apiKey": MASK, "logins": [{"password": MASK}]}}
    echoed, refused = gateway.agent.call(name, given), gateway.agent.call(name, given)
    assert route.heard[0].json == given
    assert expect(echoed, 200)["data"] == record_of(gateway, echoed)["input"] == masked
    assert expect(refused, 400, "UPSTREAM_REJECTED")["error_message"].endswith(f"Bad: {MASK}")
    assert_kept_nowhere(gateway, marker, echoed, refused)


def test_a_validation_error_does_not_quote_a_credential(server, marker):
    login = {"properties": {"password": {"type": "string", "maxLength": 3}}, "not": {"required": ["password"]}}
    name = server.publish(input_schema={"properties": {"login": login, "note": {"type": "integer"}}})
    refused = server.agent.call(name, {"login": {"password": marker}, "note": f"It is {marker}."})
    assert len(expect(refused, 400, "VALIDATION_FAILED")["error"]["details"]) == 3
    broken = server.agent.call(name, data=f'{{"password": "{marker}", }}'.encode())
    assert_kept_nowhere(server, marker, refused, broken, server.agent.call("no_such_skill", {"password": marker}))


def test_a_waiting_calls_working_copy_is_encrypted(server, upstream, marker):
    held = Held()
    route = upstream.route(held)
    call_id = server.agent.call_async(server.publish(execution=writing(route.url)), {"password": marker})
    eventually(lambda: route.heard)
    assert_kept_nowhere(server, marker)
    held.release()
    expect(server.agent.collect(call_id), 200)


def test_the_platforms_credential_is_masked_wherever_it_comes_back(gateway, upstream, marker):
    route = upstream.route(
        lambda heard, _: Reply({"url": heard.rest, "seen": marker}),
        lambda heard, _: Reply({"message": heard.rest}, 500),
    )
    gateway.allow(upstream.origin, ECHOED=marker)
    auth = {"type": "api_key", "token_source": "env:ECHOED", "query_name": "k"}
    name = gateway.publish(execution=reading(route.url, auth=auth))
    echoed, failed = gateway.agent.call(name), gateway.agent.call(name)
    assert expect(echoed, 200)["data"] == {"url": f"?k={MASK}", "seen": MASK}
    assert_kept_nowhere(gateway, marker, echoed, failed)


def test_a_schema_decides_what_is_sensitive(gateway, upstream, marker):
    route = upstream.route(Reply({"token": "public", "id_number": 123456789, "quote": f"You said {marker}"}))
    name = gateway.publish(
        input_schema={"properties": {"diagnosis": {"x-sensitive": True}}},
        output_schema={"properties": {"token": {"x-sensitive": False}, "id_number": {"x-sensitive": True}}},
        execution=reading(route.url),
    )
    response = gateway.agent.call(name, {"diagnosis": marker})
    assert expect(response, 200)["data"] == {"token": "public", "id_number": MASK, "quote": f"You said {marker}"}
    record = record_of(gateway, response)
    assert (record["input"], record["output"]["quote"]) == ({"diagnosis": MASK}, f"You said {MASK}")
    assert_kept_nowhere(gateway, marker)


def test_no_retention_stores_no_payload_and_the_result_can_still_be_collected(server, upstream, marker):
    route = upstream.route(Reply({"text": marker}))
    name = server.publish(security_requirements=[{"data_retention": "0d"}], execution=reading(route.url))
    call_id = server.agent.call_async(name, {"text": marker})
    assert expect(server.agent.collect(call_id), 200)["data"] == {"text": marker}
    record = server.security.get(f"/calls/{call_id}")
    assert (record["state"], record["input"], record["output"]) == ("succeeded", None, None)
    assert_kept_nowhere(server, marker)


def test_authors_and_owners_see_calls_without_their_payloads(server):
    call_id = expect(server.agent.call(server.publish(), {"a": 1}), 200)["execution_metadata"]["call_id"]
    readers = [server.author, server.owner, server.security, server.account("auditor"), server.agent]
    assert [reader.get(f"/calls/{call_id}")["input"] for reader in readers] == [None, None, *[{"a": 1}] * 3]
    stranger = server.account("agent")
    expect(stranger.api("GET", f"/calls/{call_id}"), 404, "NOT_FOUND")
    assert stranger.get("/calls")["results"] == []


def test_api_keys_are_stored_only_as_hashes(server):
    agent = server.account("agent")
    assert_kept_nowhere(server, agent.key[10:], server.admin.api("GET", f"/accounts/{agent.name}/keys"))
