"""Saving a differing or failed call as an example, which then is a test."""

import time
import uuid
from datetime import UTC, datetime

import pytest

from tests.harness.clients import DRY_RUN, expect, id_of, object_schema, writing
from tests.harness.pages import visit
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, reader
from tests.results.test_result_rules import MASK
from tests.shadows.pairs import Pair, quote

TEXT = {"type": "string"}


def save(server, reply, account=None, **body):
    return (account or server.security).api("POST", f"/calls/{id_of(reply)}/example", body)


def examples_in(response):
    return expect(response, 200)["manifest"]["contract"]["examples"]


def test_a_differing_call_becomes_a_test_that_fails_until_the_version_is_right(server, upstream):
    prices = [0]
    output_schema = object_schema(["price", "at", "currency"], price={"type": "integer"}, at={}, currency=TEXT)
    pair = Pair(
        server,
        upstream,
        lambda given: quote(given, by="li@example.com"),
        lambda given: quote(given, by="li@example.com", price=prices[0], currency="CNY"),
        new_fields={"output_schema": output_schema},
    )
    reply, *_ = [pair.call({"n": 7}) for _ in range(3)]
    pair.report(3)
    draft = expect(save(server, reply), 200)
    assert (draft["version"], draft["status"], draft["authors"]) == ("1.1.1", "dev", [])
    (example,) = examples_in(save(server, reply))
    assert (example["input"], example["output"]["price"], example["output"]["by"]) == ({"n": 7}, 14, MASK)
    assert sorted(example["ignore"]) == ["at", "by", "currency", "meta.id"]

    server.grant(pair.name, server.admin, "develop")
    failed = server.cli(server.admin, "test", f"{pair.name}@1.1.1")
    assert (failed.returncode, "They differ at price." in failed.stdout) == (1, True), failed.stdout + failed.stderr
    prices[0] = 14
    assert server.cli(server.admin, "test", f"{pair.name}@1.1.1").returncode == 0
    review = {"role": "security", "decision": "approve", "digest": draft["digest"]}
    server.security.do("POST", f"/skills/{pair.name}/versions/1.1.1/reviews", review)


def in_texts(price):
    return {
        "msg": f"It costs {price} (request {uuid.uuid4()})",
        "date": f"Delivery on 2027-03-{price} (request {uuid.uuid4()})",
        "rows": [[price, str(uuid.uuid4())]],
        "by_id": {str(uuid.uuid4()): price},
        "at": datetime.now(UTC).isoformat(),
    }


@pytest.mark.parametrize(
    ("answer", "wrong"),
    [(in_texts, "msg, date, rows[*][*], by_id."), (lambda price: f"It costs {price} at {datetime.now(UTC)}", "$.")],
)
def test_an_example_ignores_the_id_in_a_value_and_compares_the_rest(server, upstream, answer, wrong):
    prices = [21]
    pair = Pair(server, upstream, lambda _: answer(20), lambda _: answer(prices[0]))
    reply = pair.call()
    pair.report(1)
    assert expect(save(server, reply), 200)["untested"] == []
    server.grant(pair.name, server.admin, "develop")
    assert f"They differ at {wrong}" in server.cli(server.admin, "test", f"{pair.name}@1.1.1").stdout
    prices[0] = 20
    assert server.cli(server.admin, "test", f"{pair.name}@1.1.1").returncode == 0


def test_an_example_compares_what_looks_like_an_id_if_shadows_never_saw_it_vary(server, upstream):
    def answer(given):
        return quote(given, total="IDR106000", today=datetime.now(UTC).date().isoformat(), second=int(time.time()))

    pair = Pair(server, upstream, answer, None)
    reply, *_ = [pair.call() for _ in range(3)]
    pair.report(3)
    assert sorted(examples_in(save(server, reply))[0]["ignore"]) == ["at", "meta.id", "second", "today"]


def test_an_example_masks_a_name_however_a_url_encodes_it(server, upstream):
    links = ["?to=José%20García", "?to=Jos%c3%a9+Garc%c3%ada"]
    reply = expect(server.agent.call(reader(server, upstream, {"name": "José García", "links": links}).name), 200)
    assert examples_in(save(server, reply, mask=["name"]))[0]["output"]["links"] == [f"?to={MASK}"] * 2


def test_saving_names_the_differences_that_the_example_cannot_test(server, upstream):
    pair = Pair(server, upstream, {"price": 87654, "n": 1}, {"price": 87655, "n": 2, "extra": 1})
    server.rule(pair.name, "mask", phase="result", mask={"paths": ["price"]})
    reply = pair.call()
    pair.report(1)
    assert sorted(expect(save(server, reply), 200)["untested"]) == ["extra", "price"]


def test_a_text_with_a_mask_in_it_is_not_compared_if_it_is_the_whole_result(server, upstream):
    part = reader(server, upstream, UpstreamReply("Write to li@example.com"))
    reply = expect(server.agent.call(part.name), 200)
    assert examples_in(save(server, reply)) == [{"input": {}, "output": f"Write to {MASK}"}]


def test_a_saved_example_loses_neither_its_mask_nor_its_place_by_accident(server, upstream):
    part = reader(server, upstream, {"name": "Han Mei"})
    reply = expect(server.agent.call(part.name), 200)
    saved = expect(save(server, reply, mask=["name"]), 200)["manifest"]
    assert expect(save(server, reply), 200)["manifest"] == saved
    without = saved | {"contract": saved["contract"] | {"examples": []}}
    refusal = expect(server.author.api("POST", "/skills", without), 409, "VERSION_EXISTS")
    assert "would remove it" in refusal["error_message"]
    server.author.do("POST", "/skills", saved | {"description": "The author has the example now."})
    assert server.author.do("POST", "/skills", without)["manifest"]["contract"].get("examples", []) == []
    assert examples_in(save(server, reply))[0]["output"] == {"name": MASK}


def test_a_failed_call_gives_a_masked_input_that_still_fits_its_schema(server, upstream):
    schema = object_schema(
        to={"type": "string", "format": "email"},
        pin={"type": "integer", "x-sensitive": True},
        name=TEXT,
        note=TEXT,
        size={"default": 3},
    )
    part = reader(server, upstream, UpstreamReply(status=500), input_schema=schema)
    given = {"to": "li@corp.cn", "pin": 4711, "name": "韩梅梅", "note": "韩梅梅 13812345678 u-1042"}
    reply = expect(server.agent.call(part.name, given, user="u-1042"), 502)
    (example,) = examples_in(save(server, reply, mask=["name"]))
    assert (list(example), example["input"]["note"]) == (["input"], f"{MASK} {MASK} {MASK}")
    assert not {"li@corp.cn", 4711, "韩梅梅"} & set(example["input"].values())
    for path, cause in {"a..b": "is not a path", "/name": "is not a path", "nmae": "names no value"}.items():
        assert cause in expect(save(server, reply, mask=["pin", path]), 400)["error_message"]


def test_an_example_lacks_what_a_rule_keeps_from_any_caller(server, upstream):
    staff = reader(server, upstream, {"salary": 85002, "pay": "85002 a year", "grade": 3})
    renaming = server.publish(execution=flow(staff.step("found"), output={"paid": "{{ $.found.salary }}"}))
    for_others = {"phase": "result", "when": 'user.id != "cfo"'}
    server.rule(staff.name, "mask", mask={"paths": ["salary"]}, **for_others)
    direct, in_a_workflow = (expect(server.agent.call(name, user="cfo"), 200) for name in (staff.name, renaming))
    assert examples_in(save(server, direct))[0]["output"] == {"salary": MASK, "pay": f"{MASK} a year", "grade": 3}
    assert examples_in(save(server, in_a_workflow)) == [{"input": {}}]
    server.rule(staff.name, "withhold", **for_others)
    assert examples_in(save(server, direct)) == [{"input": {}}]


def test_an_example_expects_no_id_time_or_masked_key_and_cancels_no_review(server, upstream):
    part = reader(server, upstream, quote({}, order="SF123456", by={"li@example.com": 1, "all": 2}))
    first, second = (expect(server.agent.call(part.name, {"order": each}), 200) for each in ("SF123456", "SF0"))
    draft = expect(save(server, first), 200)
    (example,) = draft["manifest"]["contract"]["examples"]
    assert (example["ignore"], example["output"]["by"]) == (["at", "meta.id"], {"all": 2})
    review = {"role": "security", "decision": "approve", "digest": draft["digest"]}
    server.security.do("POST", f"/skills/{part.name}/versions/1.0.1/reviews", review)
    assert [expect(save(server, each), 200)["version"] for each in (first, second)] == ["1.0.1", "1.0.2"]
    assert server.security.get(f"/skills/{part.name}/versions/1.0.1")["digest"] == draft["digest"]


def test_a_call_that_cannot_be_an_example_is_refused_with_its_cause(server, upstream):
    narrower = {"input_schema": {"properties": {"n": {"maximum": 1}}}}
    pair = Pair(server, upstream, {}, None, how=writing, new_fields=narrower)
    assert "is invalid: n" in expect(save(server, pair.call({"n": 2})), 400)["error_message"]
    expect(save(server, pair.call(headers=DRY_RUN)), 409)
    erased = pair.call(user=pair.name)
    server.security.do("DELETE", f"/users/{pair.name}")
    assert "still kept" in expect(save(server, erased), 409)["error_message"]


def test_a_person_saves_only_the_example_that_they_have_seen(server, upstream):
    pair = Pair(server, upstream, lambda given: {"hello": given["name"]}, {})
    pair.call({"name": "Han Mei"})
    pair.report(1)
    (page := visit(server.security)).open_row("rollout", pair.name)
    page.press("Save as an example")
    assert "Han Mei" in page.text("#example")
    page.fill(mask="name")
    page.press("Save as an example")
    page.shows("Nothing has been saved yet")
    assert "Han Mei" not in page.text("#example")
    page.press("Save as an example")
    page.shows(f"The example is saved in {pair.name}@1.1.1.", "The examples are different.")
