"""A write goes out as it was meant and judged, or not at all."""

import json
from decimal import Decimal
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, expect, id_of, manifest, object_schema, reading, writing
from tests.harness.pages import visit
from tests.harness.tooling import call_id_in, call_tool
from tests.harness.upstream import Counting, Held, UpstreamReply, hang_up
from tests.harness.workflows import flow, reader, writer

DELETE = {"method": "http_delete"}


def refused_paths(response):
    return sorted(each["path"] for each in expect(response, 400, "VALIDATION_FAILED")["error"]["details"])


class TestInputs:
    def test_a_write_that_holds_the_mask_is_refused_and_told_why(self, server, upstream):
        read, write = reader(server, upstream, {"port": 80, "password": "hunter2hunter2"}), writer(server, upstream)
        config = expect(server.agent.call(read.name), 200)["data"] | {"port": 81}
        refusal = expect(server.agent.call(write.name, config), 400, "VALIDATION_FAILED")
        assert ("overwrite the real one" in refusal["error_message"], "password" in refusal["suggestion"]) == (1, 1)
        inside = {"hosts": [{"url": "postgres://app:%5BREDACTED%5D@db"}], "note": "It is [REDACTED]."}
        assert refused_paths(server.agent.call(write.name, inside)) == ["/hosts/0/url", "/note"]
        assert write.heard == []
        expect(server.agent.call(read.name, inside), 200)

    def test_an_object_that_lists_its_properties_takes_no_others(self, server, upstream):
        schema = object_schema(
            to={}, dry_run={}, files={"type": "array", "items": object_schema(name={})}, meta={"type": "object"}
        )
        mail = writer(server, upstream, input_schema=schema)
        extra = {"to": "a", "bcc": "b", "dryRun": True, "files": [{"name": "n", "path": "/"}], "meta": {"any": 1}}
        assert refused_paths(refusal := server.agent.call(mail.name, extra)) == ["/bcc", "/dryRun", "/files/0/path"]
        assert ("dry_run" in refusal.json()["suggestion"], mail.heard) == (True, [])

    def test_an_object_that_says_so_takes_others_but_none_that_could_pass_for_a_listed_one(self, server, upstream):
        mail = writer(server, upstream, input_schema=object_schema(to={}) | {"additionalProperties": True})
        assert refused_paths(server.agent.call(mail.name, {"to": "a", "To": "b"})) == ["/To"]
        expect(server.agent.call(mail.name, {"to": "a", "bcc": "b"}), 200)
        assert [heard.json for heard in mail.heard] == [{"to": "a", "bcc": "b"}]

    @pytest.mark.parametrize("place", ["body", "query"])
    def test_no_input_replaces_a_bound_name_in_any_letter_case(self, server, upstream, place):
        bound = {"request": {place: {"owner": "context.user_id"}}}
        write, read = writer(server, upstream, execution=bound), reader(server, upstream, execution=bound)
        for name in ("Owner", "owner", "owner[]", "ow_ner"):
            assert refused_paths(server.agent.call(write.name, {name: "ada"}, user="lin")) == [f"/{name}"]
        assert write.heard == []
        if place == "query":
            expect(server.agent.call(read.name, {"OWNER": "ada"}, user="lin"), 200)
            assert read.heard[0].rest == "?owner=lin"

    def test_a_filter_that_a_query_cannot_spell_is_refused_if_it_is_required_or_the_skill_writes(
        self, server, upstream
    ):
        purge = writer(server, upstream, execution=DELETE)
        needs, may_have = (
            reader(server, upstream, input_schema=object_schema(names, ids={})) for names in (["ids"], [])
        )
        for ids in ([], None, [None]):
            assert refused_paths(server.agent.call(purge.name, {"ids": ids})) == ["/ids"]
        assert "at least one" in expect(server.agent.call(needs.name, {"ids": []}), 400)["suggestion"]
        expect(server.agent.call(may_have.name, {"ids": []}), 200)
        assert (purge.heard, needs.heard) == ([], [])

    def test_null_is_not_written_as_a_whole_body_of_text(self, server, upstream):
        as_text = {"request": {"whole_body": "input.doc", "body_format": "text"}}
        note = writer(server, upstream, input_schema=object_schema(doc={}), execution=as_text)
        assert (refused_paths(server.agent.call(note.name, {"doc": None})), note.heard) == (["/doc"], [])

    def test_a_write_is_not_sent_without_the_value_that_a_rule_should_provide(self, server, upstream):
        bound = {"request": {"query": {"tenant": "context.policy_rules.tenant"}}}
        purge = writer(server, upstream, execution=DELETE | bound)
        assert "tenant" in expect(server.agent.call(purge.name), 403, "POLICY_DENIED")["error_message"]
        assert purge.heard == []

    @pytest.mark.parametrize("slip", [{"consent": "location"}, {"retention": "0d"}, {"userConsent": "location"}])
    def test_a_near_miss_of_a_requirement_is_an_error(self, server, slip):
        refusal = expect(server.author.api("POST", "/skills", manifest(security_requirements=[slip])), 400)
        assert ("data_retention" if "retention" in slip else "user_consent") in refusal["error_message"]
        server.author.do("POST", "/skills", manifest(security_requirements=[{"content_policy": "none"}]))

    def test_a_default_that_would_be_rounded_is_an_error(self, server):
        written = json.dumps(manifest(input_schema=object_schema(amount={"default": 1}))).replace(
            ": 1}", ": 99999999999999.99}"
        )
        refusal = server.author.request(
            "POST", "/api/v1/skills", data=written, headers={"Content-Type": "application/json"}
        )
        assert "rounded" in expect(refusal, 400, "MANIFEST_INVALID")["error_message"]

    def test_a_redirected_write_is_not_to_be_sent_again(self, server, upstream):
        order = writer(server, upstream, UpstreamReply(status=302, headers={"Location": "/orders/1"}))
        assert "whether it took effect" in expect(server.agent.call(order.name), 502, "UPSTREAM_ERROR")["suggestion"]


class TestAnyInput:
    TEXT = st.text(st.characters(exclude_categories=["Cs"]), max_size=6) | st.sampled_from(
        ["", " a ", "a,b", "a&b=c", "%2F", "..", "a/b", "null", "北京", "[REDACTED]", "{{ .a }}", "+", "\r\n"]
    )
    NUMBERS = st.integers(-(10**30), 10**30) | st.builds(
        lambda digits, places: Decimal(digits).scaleb(-places), st.integers(-(10**25), 10**25), st.integers(1, 20)
    )
    SCALARS = TEXT | NUMBERS | st.booleans() | st.none()
    FLAT = SCALARS | st.lists(SCALARS, max_size=3)
    NESTED = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("aB"), inner))
    INPUTS = st.fixed_dictionaries(
        {"id": TEXT | NUMBERS},
        optional={"q": FLAT, "joined": FLAT, "note": TEXT, "a": NESTED, "b": NESTED, "Owner": TEXT},
    )

    @pytest.fixture
    def target(self, server, upstream):
        request = {
            "query": {"q": "input.q", "joined": "input.joined"},
            "styles": {"joined": "comma"},
            "header": {"X-Note": "input.note"},
            "body": {"owner": {"value": "lin"}},
        }
        schema = object_schema(["id"], id={}, q={}, joined={}, note={}) | {"additionalProperties": True}
        route = upstream.route()
        return server.publish(input_schema=schema, execution=writing(route.url + "/{id}", request=request)), route

    @settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
    @given(sent=INPUTS)
    def test_if_it_is_accepted_the_request_carries_exactly_its_values(self, server, target, sent):
        def written(value):
            if isinstance(value, dict):
                return "{" + ",".join(f"{json.dumps(key)}:{written(item)}" for key, item in value.items()) + "}"
            if isinstance(value, list):
                return "[" + ",".join(map(written, value)) + "]"
            return str(value) if isinstance(value, Decimal) else json.dumps(value)

        def carries(texts, value):
            """A URL and a header have only text, so what was no string is read back as JSON."""
            items = value if isinstance(value, list) else [value]
            read = (
                t if isinstance(v, str) else json.loads(t, parse_float=Decimal)
                for t, v in zip(texts, items, strict=True)
            )
            return bool(texts) and len(texts) == len(items) and list(read) == items

        name, route = target
        route.heard.clear()
        response = server.agent.call(name, data=written(sent).encode())
        if not response.ok:
            assert (response.status_code, route.heard) == (400, [])
            return
        (heard,) = route.heard
        url, rest = urlsplit(heard.rest), dict(sent)
        query = parse_qsl(url.query, keep_blank_values=True)
        arrived = {
            "id": [unquote(url.path[1:])],
            "q": [text for key, text in query if key == "q"],
            "joined": [text for key, text in query if key == "joined"],
            "note": [text.encode("latin-1").decode() for text in heard.headers.get_all("X-Note", [])],
        }
        if isinstance(sent.get("joined"), list):
            arrived["joined"] = ",".join(arrived["joined"]).split(",")
        for field, texts in arrived.items():
            assert carries(texts, rest.pop(field)) if field in sent else texts == []
        assert json.loads(heard.body, parse_float=Decimal) == rest | {"owner": "lin"}
        assert "Owner" not in rest


class TestWorkflows:
    @pytest.mark.parametrize("lack", ["no match", "an empty fallback"])
    def test_a_value_that_an_earlier_step_lacks_fails_the_step(self, server, upstream, lack):
        reply = {"matches": []} if lack == "no match" else UpstreamReply(status=500)
        find = reader(server, upstream, reply, execution={"fallback_strategy": "return_empty"})
        purge = writer(server, upstream, execution=DELETE)

        def purging(template):
            return server.agent.call(server.publish(execution=flow(find.step("find"), purge.step(id=template))))

        refusal = expect(purging("{{ $.find.matches[0].id }}"), 502, "OUTPUT_INVALID")
        assert ("$.find.matches[0].id" in refusal["error_message"], purge.heard) == (True, [])
        expect(purging("{{ $.find.matches[0].id | default 0 }}"), 200)
        expect(purging("{{ $.find.matches[0].id | optional }}"), 200)
        assert [heard.rest for heard in purge.heard] == ["?id=0", ""]

    def test_the_null_that_a_template_puts_for_a_missing_value_is_not_sent_on(self, server, upstream):
        response = {"success_template": {"data": {"id": "{{ .response.body.matches[0].id }}"}}}
        find, assign = reader(server, upstream, {"matches": []}, response=response), writer(server, upstream)
        name = server.publish(execution=flow(find.step("find"), assign.step(to="{{ $.find.id }}")))
        expect(server.agent.call(name), 502, "OUTPUT_INVALID")
        assert (expect(server.agent.call(find.name), 200)["data"], assign.heard) == ({"id": None}, [])

    @pytest.mark.parametrize(
        ("template", "status"),
        [
            ("{{ $.input.ids[0] }}", 400),
            ("{{ $.input.any.name }}", 400),
            (["{{ $.input.absent }}", 2], 400),
            ("{{ $.input.absent }}", 200),
            ("{{ $.input.customer.name }}", 200),
        ],
    )
    def test_only_an_optional_input_may_be_missing(self, server, upstream, template, status):
        purge, schema = (
            writer(server, upstream),
            object_schema(ids={}, any={}, absent={}, customer=object_schema(name={})),
        )
        name = server.publish(input_schema=schema, execution=flow(purge.step(id=template)))
        expect(server.agent.call(name, {"ids": [], "any": {"nmae": "x"}, "customer": {}}), status)
        assert [heard.json for heard in purge.heard] == [{}] * (status == 200)

    def test_part_of_an_upstreams_rows_feeds_no_write(self, server, upstream):
        rows, mail = (
            reader(server, upstream, UpstreamReply([1], 206, {"Content-Range": "0-0/900"})),
            writer(server, upstream),
        )
        name = server.publish(execution=flow(rows.step("rows"), mail.step(to="{{ $.rows }}")))
        expect(server.agent.call(name), 413, "TOO_LARGE")
        assert mail.heard == []

    def test_a_step_with_no_version_keeps_to_the_major_version_that_was_reviewed(self, server, upstream):
        find = reader(server, upstream)
        name = server.publish(execution=flow(find.step()))

        def released(version):
            route = upstream.route(UpstreamReply({"from": version}))
            server.publish(find.name, version=version, execution=reading(route.url), traffic_ratio=1)
            return server.agent.call(name), route

        assert expect(released("1.4.0")[0], 200)["data"] == {find.name: {"from": "1.4.0"}}
        assert released("2.0.0")[1].heard == []

    def test_once_it_has_written_its_steps_wait_for_a_slot(self, own_server, upstream):
        server, counting = own_server(SLOT_WAIT_SECONDS=1), Counting(expected=2)
        debit, credit = writer(server, upstream), writer(server, upstream, counting, execution={"max_concurrency": 2})
        name = server.publish(execution=flow(debit.step(), credit.step()))
        assert {reply.status_code for reply in server.agent.at_once(30, lambda agent: agent.call(name))} == {200}
        assert (len(debit.heard), len(credit.heard), counting.peak) == (30, 30, 2)

    def test_an_unknown_outcome_names_the_step_and_its_key_also_to_the_steps_owner(self, server, upstream):
        charge, owners = writer(server, upstream, hang_up), [server.account("owner", signs_in=True) for _ in range(2)]
        name = server.publish(execution=flow(reader(server, upstream).step(), charge.step()))
        for skill, owner in zip((name, charge.name), owners, strict=True):
            server.grant(skill, owner, "release")
        reply = expect(server.agent.call(name), 502, "OUTCOME_UNKNOWN")
        key = charge.heard[0].headers["Idempotency-Key"]

        assert reply["error"]["details"][-1]["idempotency_key"] == key
        (write,) = owners[0].get(f"/calls/{id_of(reply)}")["unknown_writes"]
        assert (write["step"], write["skill"], write["idempotency_key"]) == (2, charge.name, key)
        for owner in owners:
            visit(owner).shows(charge.name, key)
        page = visit(owners[0], f"/admin/skills_app/call/{id_of(reply)}/change/")
        page.shows(key)
        page.press("Settle")
        page.shows(charge.name, key)


@pytest.mark.both_modes
class TestCallsThatWait:
    @pytest.fixture
    def queued(self, server, upstream):
        """A skill, a call of it that waits behind another, and what lets that one end."""
        mail = writer(
            server, upstream, held := Held(), UpstreamReply(), execution={"max_concurrency": 1, **LONG_TIMEOUT}
        )
        server.agent.call_async(mail.name, {"price": 0})
        eventually(lambda: mail.heard)
        return mail, server.agent.call_async(mail.name, {"price": 400}), held.release

    @pytest.mark.parametrize("code", ["POLICY_DENIED", "BUDGET_EXCEEDED"])
    def test_a_new_rule_refuses_a_queued_call(self, server, queued, code):
        mail, call_id, release = queued
        server.rule(mail.name, when="input.price > 100") if code == "POLICY_DENIED" else server.budget(mail.name, 100)
        release()
        assert (server.agent.collect(call_id).json()["error"]["code"], len(mail.heard)) == (code, 1)

    def test_a_new_rule_holds_a_queued_call_until_it_is_approved(self, server, queued):
        mail, call_id, release = queued
        server.rule(mail.name, "require_approval", when="input.price > 100")
        release()
        eventually(lambda: server.admin.get(f"/calls/{call_id}")["state"] not in ("queued", "running"))
        assert (server.admin.get(f"/calls/{call_id}")["state"], len(mail.heard)) == ("awaiting_approval", 1)
        server.owner.do("POST", f"/calls/{call_id}/decision", {"decision": "approve"})
        expect(server.agent.collect(call_id), 200)
        assert mail.heard[1].json == {"price": 400}

    def test_a_new_rule_denies_a_held_call_though_it_is_approved(self, server, upstream):
        mail = writer(server, upstream)
        server.rule(mail.name, "require_approval")
        call_id = id_of(expect(server.agent.call(mail.name), 202))
        rule = server.rule(mail.name)
        server.owner.do("POST", f"/calls/{call_id}/decision", {"decision": "approve"})
        expect(server.agent.collect(call_id), 403, "POLICY_DENIED")
        assert (server.admin.get(f"/calls/{call_id}")["rules"][rule], mail.heard) == ("denied", [])

    def test_a_rejection_is_replayed_for_its_key(self, server, upstream):
        mail, key = writer(server, upstream), unique("key")
        server.rule(mail.name, "require_approval")
        call_id = id_of(expect(server.agent.call(mail.name, key=key), 202))
        server.owner.do("POST", f"/calls/{call_id}/decision", {"decision": "reject", "comment": "No."})
        assert id_of(expect(server.agent.call(mail.name, key=key), 403, "APPROVAL_DENIED")) == call_id


def test_identical_mcp_writes_are_joined_only_within_a_context_and_the_caller_is_told(server, upstream):
    mail = writer(server, upstream)
    server.rule(mail.name, "require_approval")
    first, other, again = (call_tool(server.agent, mail.name, meta={"context-id": each}) for each in "aba")
    assert (call_id_in(other) == call_id_in(first), call_id_in(again) == call_id_in(first)) == (False, True)
    assert ["joined" in json.dumps(each["content"]) for each in (first, other, again)] == [False, False, True]
    assert again["_meta"]["skillward/reply"]["execution_metadata"]["joined"] is True
