"""Consents, their tokens, and whom a call is for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import DRY_RUN, LONG_TIMEOUT, expect, id_of, reading, writing
from tests.harness.upstream import Held, UpstreamReply

NEEDS_MAIL = [{"user_consent": "mail"}]


@pytest.fixture
def route(upstream):
    return upstream.route()


@pytest.fixture
def skill(server, route):
    execution = writing(route.url, request={"body": {"for": "context.user_id"}})
    return server.publish(security_requirements=NEEDS_MAIL, execution=execution)


@pytest.mark.both_modes
def test_a_token_sets_the_user_until_it_is_revoked(server, route, skill):
    consent = server.consent("李雷", "mail", "calendar")
    for user in (None, "李雷"):
        record = server.record(server.agent.call(skill, token=consent["token"], user=user))
        assert (record["status_code"], record["user"], record["consent_ids"]) == (200, "李雷", [consent["id"]])
    assert route.heard[0].json == {"for": "李雷"}
    server.issuer.do("DELETE", f"/consents/{consent['id']}")
    assert set(server.agent.at_once(6, lambda agent: agent.call(skill, token=consent["token"]).status_code)) == {403}
    assert len(route.heard) == 2
    assert consent["token"].partition(".")[2].encode() not in server.deployment.stored_bytes()
    assert [event["action"] for event in server.security.get("/events", limit=1)["results"]] == ["consent.revoked"]


def test_a_bad_token_is_refused_before_the_upstream_hears(server, route, skill):
    good, brief = server.consent("u1", "mail"), server.consent("u1", "mail", expires_in=1)
    revoked, narrow = server.consent("u1", "mail"), server.consent("u1", "calendar")
    server.security.do("DELETE", f"/consents/{revoked['id']}")
    eventually(lambda: server.issuer.get(f"/consents/{brief['id']}")["state"] == "expired")
    name, _, signature = good["token"].partition(".")
    tokens = [
        (None, "no consent"),
        (f"{name}.{signature[:-1]}{'1' if signature[-1] == '0' else '0'}", "not one that was given"),
        (f"{name}.{narrow['token'].partition('.')[2]}", "not one that was given"),
        (good["id"], "not one that was given"),
        ("é" * 3000, "not one that was given"),
        (server.consent("u1", "mail", agent=server.account("agent"))["token"], "not one that was given"),
        (server.consent("u2", "mail")["token"], "another user"),
        (brief["token"], "expired"),
        (revoked["token"], "revoked"),
        (narrow["token"], "does not cover"),
    ]
    for token, cause in tokens:
        for headers in ({}, DRY_RUN):
            reply = expect(server.agent.call(skill, token=token, user="u1", headers=headers), 403, "CONSENT_REQUIRED")
            assert cause in reply["error_message"]
            assert [detail["scope"] for detail in reply["error"]["details"]] == ["mail"]
    assert route.heard == []


def test_the_refusal_names_only_the_missing_scopes_and_links_to_the_page(server):
    name = server.publish(security_requirements=[{"user_consent": scope} for scope in ("mail", "位置", "a&b")])
    reply = expect(server.agent.call(name, token=server.consent("u1", "mail")["token"]), 403, "CONSENT_REQUIRED")
    url = f"{server.url}/consents?agent={server.agent.name}&scope=mail&scope=%E4%BD%8D%E7%BD%AE&scope=a%26b"
    assert reply["error"]["details"] == [{"scope": "位置", "url": url}, {"scope": "a&b", "url": url}]
    assert url in reply["suggestion"]


@pytest.mark.both_modes
def test_an_agent_collects_its_own_tokens_and_can_make_none(server, skill):
    agent, stranger, user = server.account("agent"), server.account("agent"), unique("user")
    server.grant(skill, agent)
    expect(agent.api("POST", "/consents", {"user": user, "agent": agent.name, "scopes": ["mail"]}), 403, "FORBIDDEN")
    old, _, consent = (server.consent(user, "mail", agent=each) for each in (agent, stranger, agent))
    server.issuer.do("DELETE", f"/consents/{old['id']}")
    assert [found["id"] for found in agent.get("/consents", user=user, valid=True)["results"]] == [consent["id"]]
    path = f"/consents/{consent['id']}/token"
    expect(agent.call(skill, token=agent.get(path)["token"]), 200)
    assert [other.api("GET", path).status_code for other in (stranger, server.admin, server.issuer)] == [404, 403, 403]
    expect(agent.api("GET", f"/consents/{old['id']}/token"), 403, "CONSENT_REQUIRED")


def test_a_person_gives_and_revokes_only_their_own(server):
    person, others = server.account(user=(user := unique("user"))), server.consent("someone else", "mail")
    given = {"user": user, "agent": server.agent.name, "scopes": ["mail"]}
    for wrong in ({"user": "someone else"}, {"agent": person.name}):
        expect(person.api("POST", "/consents", given | wrong), 403, "FORBIDDEN")
    expect(person.api("DELETE", f"/consents/{others['id']}"), 404)
    expect(person.api("DELETE", f"/consents/{person.do('POST', '/consents', given)['id']}"), 204)
    expect(server.issuer.api("POST", "/consents", given | {"agent": server.issuer.name}), 403, "FORBIDDEN")


@pytest.mark.parametrize(
    "wrong",
    [
        {"expires_in": 0},
        {"expires_in": 10**12},
        {"scopes": "mail"},
        {"user": "a\nb"},
        {"constraints": {"password": "x"}},
        {"constraints": ["x" * 20_000]},
    ],
    ids=lambda wrong: next(iter(wrong)),
)
def test_a_malformed_consent_is_refused(server, wrong):
    given = {"user": "u1", "agent": server.agent.name, "scopes": ["mail"]} | wrong
    reply = expect(server.issuer.api("POST", "/consents", given), 400, "VALIDATION_FAILED")
    assert reply["error"]["details"][0]["path"] == f"/{next(iter(wrong))}"


@pytest.mark.both_modes
def test_revoking_stops_a_queued_call_and_withholds_the_result_of_a_running_one(server, upstream):
    held, consent = Held(), server.consent("u1", "mail")
    route, token = upstream.route(held), consent["token"]
    name = server.publish(
        security_requirements=NEEDS_MAIL, execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT)
    )
    running, queued = (server.agent.call_async(name, token=token, key=f"{name}-{n}") for n in range(2))
    eventually(lambda: route.heard)
    server.issuer.do("DELETE", f"/consents/{consent['id']}")
    held.release()
    assert "was made" in expect(server.agent.collect(running), 403, "CONSENT_REQUIRED")["error_message"]
    assert "was made" not in expect(server.agent.collect(queued), 403, "CONSENT_REQUIRED")["error_message"]
    assert len(route.heard) == 1


@pytest.mark.parametrize("erases", [False, True])
def test_a_caller_who_is_already_waiting_gets_the_result_but_cannot_collect_it_later(server, upstream, erases):
    held, user = Held(UpstreamReply({"sent": True})), unique("user")
    route, consent = upstream.route(held), server.consent(user, "mail")
    name = server.publish(security_requirements=NEEDS_MAIL, execution=writing(route.url, **LONG_TIMEOUT))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(server.agent.call, name, token=consent["token"])
        eventually(lambda: route.heard)
        server.issuer.do("DELETE", f"/users/{user}" if erases else f"/consents/{consent['id']}")
        held.release()
    assert (waiting.result().status_code, '"sent"' in waiting.result().text) == (200, True)
    assert server.agent.collect(id_of(waiting.result().json())).status_code in (403, 410)


def test_a_fallback_goes_ahead_under_its_parents_consent(server, upstream, route):
    spare = {"skill": server.publish(security_requirements=NEEDS_MAIL, execution=reading(route.url))}
    name = server.publish(execution=reading(upstream.route(UpstreamReply(status=500)).url, fallback_strategy=spare))
    assert [
        server.agent.call(name, token=server.consent("u1", scope)["token"]).status_code for scope in ("mail", "other")
    ] == [200, 502]


def test_a_token_agent_cannot_name_a_user_by_header(server):
    agent, name = server.account("agent", user_source="token"), server.publish()
    server.grant(name, agent)
    refused = agent.call(name, user="boss")
    expect(refused, 403, "CONSENT_REQUIRED")
    token = server.consent("u1", agent=agent)["token"]
    assert [server.record(each)["user"] for each in (refused, agent.call(name), agent.call(name, token=token))] == [
        "",
        "",
        "u1",
    ]
    for path in ("/skills", f"/skills/{name}"):
        expect(agent.request("GET", path, headers={"X-User-ID": "boss"}), 403, "CONSENT_REQUIRED")
        expect(agent.request("GET", path, headers={"X-User-Consent-Token": token}), 200)


@pytest.mark.both_modes
def test_a_fixed_agent_acts_for_its_user_under_their_live_consents(server):
    agent = server.account("agent", user_source="fixed", user=(user := unique("user")))
    name = server.publish(security_requirements=[*NEEDS_MAIL, {"user_consent": "calendar"}])
    server.grant(name, agent)
    expect(agent.api("POST", "/consents", {"user": user, "agent": server.agent.name, "scopes": []}), 403, "FORBIDDEN")
    server.consent(user, "mail", "calendar")
    mail = server.consent(user, "mail", agent=agent, constraints={"most": 1, "zone": "a"})
    assert expect(agent.call(name), 403, "CONSENT_REQUIRED")["error_message"].endswith(": calendar.")
    server.consent(user, "calendar", agent=agent, constraints={"most": 9, "zone": "a"})
    server.rule(name, when='consent.constraints != {"zone": "a"}')
    record = server.record(agent.call(name))
    assert (record["status_code"], record["user"]) == (200, user)
    expect(agent.call(name, user="boss"), 403, "FORBIDDEN")
    server.issuer.do("DELETE", f"/consents/{mail['id']}")
    expect(agent.call(name), 403, "CONSENT_REQUIRED")


@pytest.mark.parametrize(
    "fields", [{"roles": ["agent"], "user_source": "fixed"}, {"roles": ["agent"], "user": "u1"}, {"roles": []}]
)
def test_an_account_whose_user_makes_no_sense_is_refused(server, fields):
    expect(server.admin.api("POST", "/accounts", {"name": (name := unique("odd")), **fields}), 400, "VALIDATION_FAILED")
    expect(server.admin.api("GET", f"/accounts/{name}"), 404)
