"""Whatever is kept between calls belongs to one agent and one user. Sessions have a file of their own."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, expect, id_of, manifest, reading, writing
from tests.harness.commands import done
from tests.harness.pages import visit
from tests.harness.tooling import call_id_in, call_tool
from tests.harness.upstream import Held, UpstreamReply
from tests.harness.workflows import reader, writer

CACHED = {"fallback_strategy": "return_cached", "circuit_breaker": {"consecutive": 1000}}


def echo(heard, connection):
    return UpstreamReply({"request": heard.rest})


def reaching(agent, call_id, headers):
    """The statuses of collecting, reading and collecting by MCP, and whether it is listed."""
    by_tool = call_tool(agent, "skillward_result", {"call_id": call_id}, headers=headers)
    listed = agent.api("GET", "/calls", headers=headers).json()["results"]
    return (
        agent.request("GET", f"/calls/{call_id}", headers=headers).status_code,
        agent.api("GET", f"/calls/{call_id}", headers=headers).status_code,
        404 if by_tool["content"][0]["text"].startswith("NOT_FOUND") else 200,
        call_id in [call["id"] for call in listed],
    )


REACHED, NOT_REACHED = (200, 200, 200, True), (404, 404, 404, False)


@pytest.mark.both_modes
def test_two_users_may_send_the_same_idempotency_key(server, upstream):
    mail, key = writer(server, upstream, {"for": "lin"}, {"for": "ada"}), unique("key")
    replies = [expect(server.agent.call(mail.name, user=user, key=key), 200) for user in ("lin", "ada") * 2]
    assert [reply["data"]["for"] for reply in replies] == ["lin", "ada"] * 2
    assert (replies[2:], len(mail.heard)) == (replies[:2], 2)


def test_with_no_user_a_key_replays_no_other_visitors_result(server, upstream):
    bound = {"request": {"query": {"visitor": "context.context_id"}}}
    for execution, statuses in ((bound, [200, 422, 200]), ({}, [200] * 3)):
        part, key = writer(server, upstream, echo, execution=execution), unique("key")
        assert [server.agent.call(part.name, key=key, context=each).status_code for each in "aba"] == statuses
        assert len(part.heard) == 1


def test_a_request_that_names_a_user_reaches_only_that_users_calls(server):
    name, agent = server.publish(), server.agent
    call_id = id_of(expect(agent.call(name, user="lin"), 200))
    assert reaching(agent, call_id, {"X-User-ID": "ada"}) == NOT_REACHED
    assert reaching(agent, call_id, {"X-User-ID": "lin"}) == reaching(agent, call_id, {}) == REACHED

    server.rule(name, "require_approval")
    path = f"/calls/{id_of(expect(agent.call(name, user='lin'), 202))}/cancel"
    assert [agent.request("POST", path, headers={"X-User-ID": u}).status_code for u in ("ada", "lin")] == [404, 200]


def test_an_agent_that_must_prove_its_user_reaches_no_call_without_that_users_token(server):
    name, agent = server.publish(), server.account("agent", user_source="token")
    server.grant(name, agent)
    own, other = (server.consent(unique("user"), agent=agent)["token"] for _ in range(2))
    call_id = id_of(expect(agent.call(name, token=own), 200))
    assert reaching(agent, call_id, {}) == reaching(agent, call_id, {"X-User-Consent-Token": other}) == NOT_REACHED
    assert reaching(agent, call_id, {"X-User-Consent-Token": own}) == REACHED


def test_the_command_line_collects_a_held_call_with_its_users_token(server):
    name, agent = server.publish(), server.account("agent", user_source="token")
    server.grant(name, agent)
    server.rule(name, "require_approval")
    token = server.consent(unique("user"), agent=agent)["token"]
    with ThreadPoolExecutor() as pool:
        called = pool.submit(server.cli, agent, "call", name, "{}", "--consent-token", token)
        (held,) = eventually(lambda: server.admin.get("/calls", skill=name)["results"])
        server.owner.do("POST", f"/calls/{held['id']}/decision", {"decision": "approve"})
        done(called.result())


def test_a_revoked_consents_results_are_given_no_more(server, upstream):
    needs = [{"user_consent": "location"}]
    place = reader(
        server, upstream, {"at": "北京"}, UpstreamReply(status=500), execution=CACHED, security_requirements=needs
    )
    consent, key = server.consent(user := unique("user"), "location"), unique("key")
    call_id = id_of(expect(server.agent.call(place.name, token=consent["token"], key=key), 200))
    server.issuer.do("DELETE", f"/consents/{consent['id']}")

    expect(server.agent.collect(call_id), 403, "CONSENT_REQUIRED")
    expect(server.agent.call(place.name, token=consent["token"], key=key), 403, "CONSENT_REQUIRED")
    assert server.agent.get(f"/calls/{call_id}").get("output") is None
    expect(server.agent.call(place.name, token=server.consent(user, "location")["token"]), 502, "UPSTREAM_ERROR")


@pytest.mark.parametrize("bound", ["context.context_id", "context.policy_rules.tenant"])
def test_a_cached_result_answers_only_the_same_outgoing_request(server, upstream, bound):
    request = {"request": {"query": {"visitor": bound}}}
    cart = reader(server, upstream, echo, UpstreamReply(status=500), execution=CACHED | request)
    rule = server.rule(cart.name, "provide", values={"tenant": "first"})
    expect(server.agent.call(cart.name, context="first"), 200)
    assert expect(server.agent.call(cart.name, context="first"), 200)["data"] == {"request": "?visitor=first"}
    changed = {"name": rule, "skills": [cart.name], "effect": "provide", "values": {"tenant": "second"}}
    server.security.do("PUT", f"/policies/{rule}", changed)
    expect(server.agent.call(cart.name, context="second"), 502, "UPSTREAM_ERROR")


def test_an_author_names_another_user_only_as_the_destinations_developer(server, upstream):
    author, route = server.account("author"), upstream.route()
    name = author.do("POST", "/skills", manifest(execution=reading(route.url)))["name"]
    server.force(name)
    assert "--developer" in expect(author.call(name, user="lin"), 403, "FORBIDDEN")["suggestion"]
    assert route.heard == []
    expect(author.call(name), 200)

    path = f"/destinations/{(listed := server.allow(upstream.origin))['id']}"
    server.admin.do("PATCH", path, {"developers": [*listed["developers"], author.name]})
    expect(author.call(name, user="lin"), 200)


def test_a_default_context_says_nothing_of_its_user_or_its_day(server, upstream):
    part = reader(server, upstream)
    for user in ("lin@example.com", "lin@example.com", "ada@example.com"):
        call_tool(server.agent, part.name, headers={"X-User-ID": user})
    first, again, other = (heard.headers["X-Skill-Context-ID"] for heard in part.heard)
    assert (first == again, first == other) == (True, False)
    assert re.fullmatch("mcp:[0-9a-f]{32}", first)


def test_a_rules_history_has_no_other_users_calls(server):
    read, send, context = server.publish(), server.publish(), unique("task")
    server.rule(send, when=f'history.exists(h, h.skill_name == "{read}")')
    expect(server.agent.call(read, user="lin", context=context), 200)
    statuses = [server.agent.call(send, user=user, context=context).status_code for user in ("lin", "ada", None)]
    assert statuses == [403, 200, 403]
    assert list(server.record(server.agent.call(send, user="lin", context=context))["rules"].values()) == ["denied"]


class TestDeactivating:
    @pytest.mark.both_modes
    def test_every_call_for_an_inactive_user_is_refused_also_those_that_wait(self, server, upstream):
        user, held = unique("user"), Held()
        mail = writer(server, upstream, held, UpstreamReply(), execution={"max_concurrency": 1, **LONG_TIMEOUT})
        server.rule(mail.name, "require_approval", when="has(input.large)")
        running = server.agent.call_async(mail.name, user="someone else")
        eventually(lambda: mail.heard)
        waiting = [server.agent.call_async(mail.name, given, user=user) for given in ({}, {"large": True})]

        assert server.issuer.do("PUT", f"/users/{user}", {"active": False})["active"] is False
        held.release()
        expect(server.agent.collect(running), 200)
        for call_id in waiting:
            expect(server.agent.collect(call_id), 403, "USER_INACTIVE")
        # Neither saving the profile again nor erasing it lets them back in.
        server.issuer.do("PUT", f"/users/{user}", {"language": "zh"})
        server.security.do("DELETE", f"/users/{user}")
        expect(server.agent.call(mail.name, user=user), 403, "USER_INACTIVE")
        assert len(mail.heard) == 1

        server.issuer.do("PUT", f"/users/{user}", {"active": True})
        expect(server.agent.call(mail.name, user=user), 200)

    def test_an_account_takes_its_end_user_with_it_and_its_sessions_end_for_good(self, server):
        name, user = server.publish(), unique("user")
        person = server.account("owner", signs_in=True, user_source="fixed", user=user)
        fixed = server.account("agent", user_source="fixed", user=user)
        server.grant(name, fixed)
        page = visit(person)

        server.admin.do("PATCH", f"/accounts/{person.name}", {"active": False})
        expect(fixed.call(name), 403, "USER_INACTIVE")
        expect(server.agent.call(name, user=user), 403, "USER_INACTIVE")
        server.admin.do("PATCH", f"/accounts/{person.name}", {"active": True})
        expect(fixed.call(name), 200)
        assert "/login/" in page.reload().url


class TestAnyTwoUsers:
    # Names that a careless key would confuse.
    USERS = st.sampled_from(["lin", "Lin", "lin:a", "lin'", "lın", "ｌｉｎ", "李雷", "lin@example.com", "0", "None"])
    ACTS = st.tuples(
        st.integers(0, 1),
        st.sampled_from(["read", "write", "read by MCP", "write by MCP", "collect", "read record", "fail"]),
        st.sampled_from([None, "a", "b"]),
        st.sampled_from(["a", ":a"]),
    )

    @pytest.fixture
    def skills(self, server, upstream):
        """Each answers with the name of its user, unless it is told to be down."""

        def answer(heard, connection):
            return UpstreamReply(status=500) if state["down"] else UpstreamReply({"own": heard.headers["X-For"]})

        state, request = {"down": False}, {"request": {"header": {"X-For": "context.user_id"}}}
        url = upstream.route(answer).url
        read, write = (server.publish(execution=kind(url, **request | CACHED)) for kind in (reading, writing))
        return {"read": read, "write": write}, state

    @settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
    @given(names=st.lists(USERS, min_size=2, max_size=2, unique=True), acts=st.lists(ACTS, min_size=6, max_size=12))
    def test_neithers_reply_has_the_others_data(self, server, skills, names, acts):
        (skill, state), agent, run = skills, server.agent, unique("run")
        users, call_ids, state["down"] = [f"{run}{name}" for name in names], [], False
        for who, act, key, context in acts:
            headers, replies = {"X-User-ID": users[who].encode()}, []
            if act == "fail":
                state["down"] = not state["down"]
            elif act in ("collect", "read record"):
                start = "/calls" if act == "collect" else "/api/v1/calls"
                replies = [agent.request("GET", f"{start}/{each}", headers=headers).json() for each in call_ids]
            elif act in skill:
                replies = [agent.call(skill[act], user=users[who], key=key and run + key, context=context).json()]
                call_ids.append(id_of(replies[0]))
            else:
                replies = [call_tool(agent, skill[act.split()[0]], headers=headers)]
                call_ids.append(call_id_in(replies[0]))
            # The upstream reads a header as Latin-1.
            others = json.dumps({"own": users[1 - who].encode().decode("latin-1")})[1:-1]
            assert others not in json.dumps(replies)
