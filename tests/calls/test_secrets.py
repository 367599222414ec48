import base64
import contextlib
import re
import secrets
import sqlite3

import pytest
import redis

from tests.harness import eventually, unique
from tests.harness.clients import expect, id_of, reading, writing
from tests.harness.commands import done, run
from tests.harness.forms import Session
from tests.harness.upstream import Held, UpstreamReply

MASK = "[REDACTED]"


@pytest.fixture
def marker():
    return "marker/" + secrets.token_hex(8)


def assert_kept_nowhere(server, marker, *responses):
    unmistakable = marker.removeprefix("marker/")
    assert not [response.text for response in responses if unmistakable in response.text]
    assert unmistakable not in server.deployment.logs()
    assert unmistakable.encode() not in server.deployment.stored_bytes()


@pytest.mark.both_modes
def test_a_credential_in_the_input_reaches_the_upstream_and_nothing_else(gateway, upstream, marker):
    route = upstream.route(
        lambda heard, _: UpstreamReply(heard.json), lambda heard, _: UpstreamReply({"message": f"Bad: {marker}"}, 400)
    )
    name = gateway.publish(execution=reading(route.url, method="http_post"))
    given = {"user": {"apiKey": marker, "logins": [{"password": marker}]}, "keyword": "a", "next_page_token": "b"}
    masked = given | {"user": {"apiKey": MASK, "logins": [{"password": MASK}]}}
    echoed, refused = gateway.agent.call(name, given), gateway.agent.call(name, given)
    assert route.heard[0].json == given
    assert expect(echoed, 200)["data"] == gateway.record(echoed)["input"] == masked
    assert expect(refused, 400, "UPSTREAM_REJECTED")["error_message"].endswith(f"Bad: {MASK}")
    assert_kept_nowhere(gateway, marker, echoed, refused)


def test_a_validation_error_does_not_quote_a_credential(server, marker):
    login = {"properties": {"password": {"type": "string", "maxLength": 3}}, "not": {"required": ["password"]}}
    name = server.publish(input_schema={"properties": {"login": login, "note": {"type": "integer"}}})
    refused = server.agent.call(name, {"login": {"password": marker}, "note": f"It is {marker}."})
    assert len(expect(refused, 400, "VALIDATION_FAILED")["error"]["details"]) == 3
    broken = server.agent.call(name, data=f'{{"password": "{marker}", }}'.encode())
    assert_kept_nowhere(server, marker, refused, broken, server.agent.call("no_such_skill", {"password": marker}))


@pytest.mark.both_modes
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
        lambda heard, _: UpstreamReply({"url": heard.rest, "seen": marker}),
        lambda heard, _: UpstreamReply({"message": heard.rest}, 500),
    )
    gateway.allow(upstream.origin, ECHOED=marker)
    auth = {"type": "api_key", "token_source": "env:ECHOED", "query_name": "k"}
    name = gateway.publish(execution=reading(route.url, auth=auth))
    echoed, failed = gateway.agent.call(name), gateway.agent.call(name)
    assert expect(echoed, 200)["data"] == {"url": f"?k={MASK}", "seen": MASK}
    assert_kept_nowhere(gateway, marker, echoed, failed)


@pytest.mark.parametrize(
    ("head", "echo"), [("0123456789abcdef:", "Bearer "), ("first ", "password: "), ("first;", "api_key=")]
)
def test_a_credential_is_masked_whole_where_only_its_start_looks_like_one(server, upstream, marker, head, echo):
    server.allow(upstream.origin, **{(variable := unique("TOKEN")): head + marker})
    route = upstream.route(UpstreamReply({"error": f"Bad {echo}{head}{marker}"}, 400))
    auth = {"type": "bearer_token", "token_source": f"env:{variable}"}
    refused = server.agent.call(server.publish(execution=reading(route.url, auth=auth)))
    assert expect(refused, 400)["error_message"].endswith(f"Bad {echo}{MASK}")
    assert_kept_nowhere(server, marker, refused)


def test_an_inputs_password_is_masked_whole_in_a_text_that_comes_before_it(server, marker):
    reply = server.agent.call(server.publish(), {"note": f"password=two {marker}", "password": f"two {marker}"})
    assert server.record(reply)["input"] == {"note": f"password={MASK}", "password": MASK}


def test_a_password_that_is_the_word_password_does_not_unmask_another(server, marker):
    reply = server.agent.call(server.publish(), {"note": f"password={marker}", "password": "password"})
    assert server.record(reply)["input"] == {"note": f"{MASK}={MASK}", "password": MASK}


def test_a_schema_decides_what_is_sensitive(server, upstream, marker):
    route = upstream.route(UpstreamReply({"token": "public", "id_number": 123456789, "quote": f"You said {marker}"}))
    name = server.publish(
        input_schema={"properties": {"diagnosis": {"x-sensitive": True}}},
        output_schema={"properties": {"token": {"x-sensitive": False}, "id_number": {"x-sensitive": True}}},
        execution=reading(route.url),
    )
    response = server.agent.call(name, {"diagnosis": marker})
    assert expect(response, 200)["data"] == {"token": "public", "id_number": MASK, "quote": f"You said {marker}"}
    record = server.record(response)
    assert (record["input"], record["output"]["quote"]) == ({"diagnosis": MASK}, f"You said {MASK}")
    assert_kept_nowhere(server, marker)


@pytest.mark.both_modes
def test_no_retention_stores_no_payload_and_the_result_can_still_be_collected(server, upstream, marker):
    route = upstream.route(UpstreamReply({"text": marker}))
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


def test_a_password_and_an_echoed_credential_are_on_no_page_reply_or_export(server, upstream, marker):
    credential = f"{marker}-of-the-platform"
    route = upstream.route(
        lambda heard, _: UpstreamReply({"said": heard.body.decode(), "auth": heard.headers["Authorization"]})
    )
    server.allow(upstream.origin, ECHOED_TOO=credential)
    name = server.publish(execution=writing(route.url, auth={"type": "bearer_token", "token_source": "env:ECHOED_TOO"}))
    given, session = {"password": marker, "note": f"It is {marker}."}, Session(server.security)
    server.rule(name, when='has(input.fail) && {"a": true}[input.password]')
    server.rule(name, "require_approval")
    failed, held = server.agent.call(name, given | {"fail": 1}), server.agent.call(name, given)
    expect(failed, 403, "POLICY_DENIED")
    page = f"skills_app/call/{id_of(held.json())}"
    seen = [failed, held, session.get(""), session.get(f"{page}/decide/")]
    assert MASK in seen[-1].text
    server.security.do("POST", f"/calls/{id_of(held.json())}/decision", {"decision": "approve"})
    seen.append(server.agent.collect(id_of(held.json())))
    assert expect(seen[-1], 200)["data"]["auth"].endswith(MASK)
    assert route.heard[0].json == given
    seen += [session.get(f"{page}/change/"), session.get(f"skills_app/call/{id_of(failed.json())}/change/")]
    seen += [server.security.api("GET", f"/{kind}/export") for kind in ("events", "calls")]
    assert {response.status_code for response in seen} == {200, 202, 403}
    assert_kept_nowhere(server, marker, *seen)


@pytest.mark.scaled
def test_the_broker_hears_of_no_input_user_or_token(own_server, upstream):
    server, words = own_server(), {name: secrets.token_hex(8) for name in ("input", "user", "context")}
    name, token = server.publish(execution=writing(upstream.route().url)), server.consent(words["user"])["token"]
    server.rule(name, "rate_limit", limit={"per": "user", "window": "1m", "max": 5})
    with redis.Redis.from_url(server.deployment.redis.url).monitor() as monitor:
        reply = expect(server.agent.call(name, {"text": words["input"]}, token=token, context=words["context"]), 200)
        heard = ""
        while "skillward:ended" not in heard:
            heard += monitor.next_command()["command"] + "\n"
    heard += "".join(base64.b64decode(body).decode() for body in re.findall(r'"body": "([^"]+)"', heard))
    assert heard.count(id_of(reply)) >= 2
    assert not [word for word in (*words.values(), token) if word in heard]


def test_git_ignores_the_whole_home(server):
    folder = server.deployment.folder
    done(run("git", "init", "--quiet", cwd=folder))
    assert "home" not in done(run("git", "status", "--porcelain", "--untracked-files", cwd=folder))


@pytest.mark.parametrize("is_being_read", [False, True])
@pytest.mark.slow
def test_an_erased_users_text_is_in_no_file_of_the_home(server, upstream, marker, is_being_read):
    name, user = server.publish(execution=writing(upstream.route(UpstreamReply({"note": marker})).url)), unique("user")
    server.issuer.do("PUT", f"/users/{user}", {"attributes": {"note": marker}})
    for size in (1, 10, 1000):
        for each in (user, "someone else"):
            expect(server.agent.call(name, {"note": marker * size}, user=user), 200)
            expect(server.agent.call(server.publish(), {"note": "other" * size}, user=each), 200)

    def files_with_it():
        contents = {}
        for path in server.deployment.home.rglob("*"):
            with contextlib.suppress(IsADirectoryError, FileNotFoundError):
                contents[path.name] = path.read_bytes()
        return [name for name, content in contents.items() if marker.encode() in content]

    with contextlib.closing(sqlite3.connect(server.deployment.home / "db.sqlite3", isolation_level=None)) as reader:
        if is_being_read:
            reader.executescript("BEGIN; SELECT COUNT(*) FROM skills_app_call")
        server.security.do("DELETE", f"/users/{user}")
        expect(server.agent.call(server.publish()), 200)
    assert eventually(lambda: not files_with_it()) if is_being_read else files_with_it() == []
