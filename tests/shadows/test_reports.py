"""What shadows find, and what the gate and the pages make of it."""

import base64
import contextlib
import itertools
import random
import sqlite3
import uuid
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from tests.harness import eventually
from tests.harness.clients import DRY_RUN, expect, id_of, object_schema, reading, writing
from tests.harness.pages import visit
from tests.harness.tooling import Scripted, text
from tests.harness.upstream import Held, UpstreamReply, hang_up
from tests.harness.workflows import flow, reader, writer
from tests.runners.test_python_runner import list_toys, python
from tests.shadows.pairs import Pair, Shadowed, quote, stage


def wrong_at_seven(given):
    return quote(given, **{"price": 0} if given["n"] % 100 == 7 else {})


@pytest.mark.both_modes
def test_a_field_that_differs_on_one_input_in_a_hundred_is_named_and_stops_the_gate(server, upstream):
    pair = Pair(server, upstream, quote, wrong_at_seven)
    pair.version.rollout(gate={"max_differing": 0.005, "min_calls": 200})
    for n in range(200):
        assert pair.call({"n": n})["data"]["price"] == 2 * n
    assert (pair.counts(200), pair.paths()) == ((198, 2, 0, 0), {"price": 2})
    assert pair.paths("noise") == {"at": 200, "meta.id": 200}
    assert len(pair.old.heard) < 300  # Once times and ids are known to vary, the active version is left alone.
    refusal = expect(pair.activate(waive_traffic=True, reason="Please."), 409, "RELEASE_BLOCKED")
    assert (
        "2 of 200 shadows differed or failed, and the gate allows 0.5%. Most differed at price."
        in refusal["error_message"]
    )

    pair.version.rollout(shadow={"ignore": ["price"]})
    assert (pair.counts(200), pair.paths("ignored"), pair.samples()) == ((200, 0, 0, 0), {"price": 2}, [])
    expect(pair.activate(), 200)


@pytest.mark.both_modes
def test_a_version_that_differs_only_in_times_and_ids_passes_on_its_shadows_alone(gateway, upstream):
    pair = Pair(gateway, upstream, quote, quote)
    pair.version.rollout(gate={"max_differing": 0, "min_calls": 5})
    assert "0 of the 5 shadows needed" in expect(pair.activate(), 409)["error_message"]
    for n in range(5):
        pair.call({"n": n})
    assert (pair.counts(5), pair.paths()) == ((5, 0, 0, 0), {})
    assert None not in (*pair.report()["active_latency"].values(), *pair.report()["staging_latency"].values())
    assert len({heard.headers["Idempotency-Key"] for heard in pair.old.heard + pair.new.heard}) == 15
    expect(pair.activate(), 200)


@pytest.mark.both_modes
def test_an_activation_waits_for_a_shadow_that_is_still_running(server, upstream):
    pair = Pair(server, upstream, {"price": 1}, slow := Held(UpstreamReply({"price": 2})))
    pair.version.rollout(gate={"max_differing": 0})
    pair.call()
    eventually(lambda: pair.new.heard)
    with ThreadPoolExecutor() as pool:
        activation = pool.submit(pair.activate, waive_traffic=True, reason="Quiet.")
        assert not wait([activation], 1).done
        slow.release()
    assert "1 of 1 shadows differed" in expect(activation.result(), 409)["error_message"]


def test_a_call_that_was_copied_before_shadows_stopped_is_still_compared(server, upstream):
    pair = Pair(server, upstream, {"price": 1}, {"price": 2})
    pair.version.rollout(gate={"max_differing": 0})
    pair.call()
    pair.version.rollout(shadow=None)
    refusal = expect(pair.activate(waive_traffic=True, reason="Quiet."), 409)
    assert "1 of 1 shadows differed" in refusal["error_message"]


def test_noise_hides_neither_a_missing_id_nor_the_wrong_prices_beside_one_changed_price(server, upstream):
    drift = itertools.chain([1], itertools.repeat(2))
    pair = Pair(server, upstream, lambda g: quote(g, price=next(drift)), lambda g: quote(g, price=2 + g["n"], meta={}))
    for n in range(5):
        pair.call({"n": n})
    assert (pair.counts(5), pair.paths()) == ((0, 5, 0, 0), {"meta.id": 5, "price": 4})


def test_an_owner_reads_the_report_and_ignores_a_path_and_an_order_with_one_click(server, upstream):
    pair = Pair(server, upstream, {"tags": ["a", "b"], "note": "旧"}, {"tags": ["b", "a"], "note": "<b>新"})
    pair.call()
    assert pair.report(1)["reordered"] == ["tags"]
    reviewer, page = visit(server.security), visit(server.owner)
    reviewer.open_row("rollout", pair.name)
    reviewer.shows('− Active "旧"', '+ Staging "<b>新"')
    assert not reviewer.controls("Ignore")
    expect(server.owner.api("GET", f"/skills/{pair.name}/rollout/samples"), 403, "FORBIDDEN")

    page.open_version(pair.name, "1.1.0")
    page.press("Review")
    page.shows("It did the same as the active version in 0 of 1 real calls. It differed in 1")
    page.press("The whole report")
    assert "旧" not in page.text()
    page.press("Ignore")
    page.press("Ignore the order")
    page.shows("in 1 of 1 real calls")
    events = server.admin.get("/events", target=pair.name, action="shadow.path_ignored")["results"]
    assert [each["actor"] for each in events] == [server.owner.name] * 2
    assert events[0]["after"] == {"ratio": 1, "ignore": ["note"], "unordered": ["tags"]}


def test_shadows_stop_resume_and_restart_and_copy_only_real_calls_to_an_active_version(server, upstream):
    pair = Pair(server, upstream, {"a": 1}, {"a": 2}, shadow={"ignore": ["b"]})
    assert pair.version.rollout(shadow=None)["shadow"] is None
    pair.call()
    pair.version.rollout(shadow={"ratio": 1}, gate={"max_differing": 0})
    pair.call(headers=DRY_RUN)
    expect(server.author.call(f"{pair.name}/1.1.0"), 200)
    assert pair.call(key=pair.name) == pair.call(key=pair.name)
    assert (pair.counts(1), len(pair.new.heard), pair.report()["ignore"]) == ((0, 1, 0, 0), 2, ["b"])
    assert f'skill_shadows_total{{result="compared",skill="{pair.name}"' in server.admin.request("GET", "/metrics").text
    pair.version.rollout(shadow=None)
    assert "1 of 1 shadows differed" in expect(pair.activate(), 409)["error_message"]
    pair.version.rollout(shadow={"ratio": 1, "restart": True}, gate={"max_differing": None})
    assert (pair.counts(0), pair.samples()) == ((0, 0, 0, 0), [])
    assert pair.version.events()[-1]["before"]["differing"] == 1
    assert server.admin.get("/events", target=pair.name)["results"][0]["action"] == "gate.loosened"


def test_only_the_chosen_share_of_calls_is_copied(server, upstream):
    pair = Pair(server, upstream, {}, {}, shadow={"ratio": 0.3})
    for _ in range(80):
        pair.call()
    assert pair.report(5)["compared"] < 50


@pytest.mark.parametrize(
    ("shadow", "cause"),
    [
        ({"ratio": 20}, "less than or equal to 1"),
        ({"ignore": ["a..b"]}, "is not a path"),
        ({"ignore": ["$"]}, "names no field"),
        ({"unordered": ["a[0].b"]}, "names one item"),
        ({"ignore": [f"a{n}" for n in range(201)]}, "at most 200"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(server, shadow, cause):
    response = server.owner.api("PATCH", f"/skills/{server.publish()}/rollout", {"shadow": shadow})
    assert cause in expect(response, 400)["error_message"]


def test_a_shadow_that_fails_where_its_original_did_not_counts_against_the_gate(server, upstream):
    missing, broken = UpstreamReply({"message": "No such order."}, 404), UpstreamReply(status=500)
    old, new = [{}, {}, missing, missing, broken, {}, {"big": "x" * 300_000}], [missing, hang_up, missing, {}]
    narrower = {"input_schema": {"properties": {"n": {"maximum": 4}}}}
    pair = Pair(server, upstream, lambda g: old[g["n"]], lambda g: new[g["n"]], new_fields=narrower)
    for n, status in enumerate((200, 200, 404, 404, 502, 200, 200)):
        pair.call({"n": n}, status)
    report = pair.report(7)
    assert (report["same"], pair.paths()) == (1, {"$": 1})
    assert report["failed_with"] == {"UPSTREAM_REJECTED": 1, "NETWORK_ERROR": 1, "VALIDATION_FAILED": 1}
    assert report["skipped_for"] == {"ORIGINAL_FAILED": 1, "COPY_TOO_LARGE": 1}
    assert any("No such order." in each.get("error_message", "") for each in pair.samples())
    assert "1 of 2 calls succeeded" in expect(pair.activate(), 409)["error_message"]


@pytest.mark.both_modes
def test_each_version_fills_in_its_own_defaults(server, upstream):
    old, new = ({"input_schema": {"properties": {"limit": {"default": n}}}} for n in (10, 20))
    pair = Pair(server, upstream, lambda given: given, None, new_fields=new, **old)
    pair.call({"limit": 10})
    expect(server.agent.collect(server.agent.call_async(pair.name)), 200)
    assert (pair.counts(2), pair.samples()[0]["staging"]) == ((1, 1, 0, 0), {"limit": 20})


def test_a_write_is_compared_by_its_request_and_does_not_count_as_a_call(server, upstream):
    schema = object_schema(to={}, pin={"x-sensitive": True}, cc={})
    moved = {"request": {"query": ["cc"], "header": {"X-Call": "context.call_id"}}}
    bound = {"request": {"header": {"X-Call": "context.call_id"}}}
    pair = Pair(server, upstream, {}, None, how=writing, input_schema=schema, execution=bound, new_execution=moved)
    pair.call({"to": "a", "pin": 123})
    reply = pair.call({"to": "a", "pin": 123, "cc": "b"})
    assert (pair.counts(2), pair.paths(), len(pair.old.heard)) == ((1, 1, 0, 0), {"body.cc": 1, "query.cc": 1}, 2)
    (sample,) = pair.samples()
    assert (sample["call_id"], sample["staging"]["body"]) == (id_of(reply), {"to": "a", "pin": "[REDACTED]"})
    assert "0 of the 1 successful calls" in expect(pair.activate(), 409)["error_message"]


def test_a_workflow_that_reads_is_run_and_one_that_writes_is_compared_step_by_step(server, upstream):
    order, mail = reader(server, upstream, {"net": 10, "gross": 12}), writer(server, upstream)
    pairs = []
    for make in (
        lambda field: flow(order.step("o"), output={"total": field}),
        lambda field: flow(order.step("o"), mail.step("m", total=field)),
    ):
        name = server.publish(execution=make("{{ $.o.gross }}"))
        pairs.append(Shadowed(server, name, stage(server, name, execution=make("{{ $.o.net }}"))))
    reads, writes = pairs
    writes.call()
    assert (writes.counts(1), len(order.heard), len(mail.heard)) == ((0, 1, 0, 0), 1, 1)
    assert writes.samples()[0]["changes"] == [
        {"path": "steps[*].input.total", "kind": "value", "active": "12", "staging": "10"}
    ]
    reads.call()
    assert (reads.counts(1), reads.paths(), len(order.heard)) == ((0, 1, 0, 0), {"total": 1}, 4)
    assert len(server.admin.get("/calls", skill=order.name)["results"]) == 2


def test_sql_and_python_skills_are_run_if_they_read_and_compared_if_they_write(server, upstream, tmp_path):
    database, part = tmp_path / "shop.db", reader(list_toys(server), upstream, {"a": 1})
    with contextlib.closing(sqlite3.connect(database)) as shop:
        shop.execute("CREATE TABLE sales (n)")
    origin = server.allow_database(f"sqlite:///{database}")

    def sql(statement, effect):
        return {"execution": {"method": "sql", "endpoint": origin, "statement": statement, "side_effects": [effect]}}

    relay = {"execution": python("relay"), "dependencies": [{"name": part.name}]}
    insert, count = "INSERT INTO sales VALUES (:n)", "SELECT count(*) + :n AS total FROM sales"
    cases = [
        (sql(insert, "writes_database"), sql(insert.replace(":n", ":n + 1"), "writes_database"), {"statement": 1}),
        (sql(count, "reads_database"), sql(count.replace("+", "-"), "reads_database"), {"rows[*].total": 1}),
        (relay, relay, {}),
    ]
    for old, new, paths in cases:
        schema = object_schema(["n"], n={}, names={})
        name = server.publish(input_schema=schema, **old)
        pair = Shadowed(server, name, stage(server, name, input_schema=schema, **new))
        pair.call({"n": 1, "names": [part.name]})
        assert (pair.report(1)["compared"], pair.paths()) == (1, paths)
    with contextlib.closing(sqlite3.connect(database)) as shop:
        assert (shop.execute("SELECT n FROM sales").fetchall(), len(part.heard)) == ([(1,)], 2)


def test_a_version_that_renames_every_field_is_named_by_the_parent(server, upstream):
    old, new = ({"data": {f"{side}{n}": n for n in range(60)}} for side in "ab")
    (pair := Pair(server, upstream, old, new)).call()
    assert (pair.counts(1), pair.paths()) == ((0, 1, 0, 0), {"data": 1})
    assert eventually(pair.samples)[0]["changes"]


def test_noise_hides_no_wrong_value_in_the_same_text_list_or_map(server, upstream):
    counter = itertools.count(10_000_000)

    def answer(price):
        return {
            "text": f"It costs {price} (request {uuid.uuid4()})",
            "date": f"Delivery on 2027-03-{price - 80} (request {uuid.uuid4()})",
            "count": f"Request {next(counter)} costs {price}",
            "csv": f"Oslo,{next(counter)},{price}\nNew York,{next(counter)},5",
            "rows": [[price, uuid.uuid4().int >> 70, next(counter)]],
            "by_id": {str(uuid.uuid4()): {"price": price}, str(uuid.uuid4()): {"price": 5}},
        }

    pair = Pair(server, upstream, lambda _: answer(100), lambda given: answer(given["price"]))
    for price in [100] * 25 + [101]:
        pair.call({"price": price})
    wrong = dict.fromkeys(["text", "date", "count", "csv", "rows[*][*]", "by_id.*.price"], 1)
    assert (pair.counts(26), pair.paths()) == ((25, 1, 0, 0), wrong)
    changes = pair.samples()[0]["changes"]
    assert sorted(each["path"] for each in changes) == sorted(wrong)


def test_random_keys_and_words_are_noise_whatever_they_look_like(server, upstream):
    chance = random.Random(1)

    def answer(_):
        key, word = ("".join(chance.choices(letters, k=8)) for letters in ("abcdefgh", "abcdefgh1"))
        signature = base64.b64encode(chance.randbytes(18)).decode()
        return {"jobs": {f"req_{key}": 1}, "by_word": {word: 1}, "word": word, "signed": f"Signed {signature}."}

    pair = Pair(server, upstream, answer, None)
    for _ in range(12):
        pair.call()
    assert pair.counts(12) == (12, 0, 0, 0)


def test_a_wrong_value_is_found_under_a_rules_mask_and_stays_masked(server, upstream):
    pair = Pair(server, upstream, {"price": 87654, "by": {"Han": 1}}, {"price": 87655, "by": {"Han": 2}})
    server.rule(pair.name, "mask", phase="result", mask={"paths": ["price", "by"]})
    pair.call()
    assert (pair.counts(1), pair.paths()) == ((0, 1, 0, 0), {"price": 1, "by.*": 1})
    (sample,) = pair.samples()
    assert (sample["changes"], sample["active"]) == ([], sample["staging"])


def test_a_sample_shows_a_wrong_value_that_follows_a_masked_one_in_a_text(server, upstream):
    old, new = ({"note": f"With pin-4711 it costs {price}"} for price in (100, 101))
    pair = Pair(server, upstream, old, new, input_schema=object_schema(pin={"x-sensitive": True}))
    pair.call({"pin": "pin-4711"})
    pair.report(1)
    assert [each["staging"] for each in pair.samples()[0]["changes"]] == ['"With [REDACTED] it costs 101"']


def test_an_mcp_block_is_compared_unless_it_repeats_the_data(server, upstream):
    old, new = (
        Scripted(result={"structuredContent": {"n": n}, "content": [text(f'{{"n": {n}}}'), text(f"It costs {n}")]})
        for n in (1, 2)
    )
    pair = Pair(server, upstream, old, new, how=lambda url: reading(url, method="mcp", tool="t"))
    pair.call()
    assert (pair.counts(1), pair.paths()) == ((0, 1, 0, 0), {"n": 1, "$content[*].text": 1})
