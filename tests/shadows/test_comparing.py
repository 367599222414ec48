"""How two results are compared, and how noise is told from a difference."""

import json
import random
from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skills_app.formats.json_differences import find_changes
from skills_app.formats.path_syntax import read_path, write_path
from skills_app.formats.tolerances import Tolerance
from skills_app.formats.word_changes import split_change
from skills_app.schemas.defaults import default_positions, with_defaults, without_defaults
from skills_app.schemas.schema import Schema
from skills_app.stats.shadow_counts import ChangedPath, KnownNoise, ShadowCounts, paths_in

_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(2, 5) | st.sampled_from(["a", "价"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("xyz"), inner),
    max_leaves=12,
)


def changes(old, new):
    return {f"{change.kind} {write_path(change.path)}" for change in find_changes(old, new)}


def rows(*pairs, at=0):
    return [{"sku": sku, "price": price, "at": f"{at}{sku}"} for sku, price in pairs]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": 1, "b": [2]}, {"b": [2.0], "a": Decimal("1.00")}, set()),
        ({"a": 1}, {"a": True}, {"shape a"}),
        ([0, "1"], [False, 1], {"shape [*]"}),
        ({"a": None}, {}, {"shape a"}),
        ("yes", "no", {"value $"}),
        ({"n": Decimal("99999999999999.99")}, {"n": Decimal("99999999999999.98")}, {"value n"}),
        ([1, 2, 3], [3, 1, 2], {"order $"}),
        ([1, 1, 2], [1, 2, 2], {"value [*]"}),
        ({"l": ["b", "c"]}, {"l": ["a", "b", "c"]}, {"shape l[*]"}),
        (rows(("a", 1), ("b", 2)), rows(("b", 2), ("a", 1), at=1), {"order $", "value [*].at"}),
        (rows(("a", 1), ("b", 2)), rows(("b", 3), ("a", 1)), {"order $", "value [*].price"}),
        (rows(("a", 1), ("b", 2)), rows(("a", 2), ("b", 1)), {"value [*].price"}),
        ({"5f1c0a7e": 1, "77aa0a7e": 2}, {"88aa0a7e": 2, "99aa0a7e": 1}, {"key 5f1c0a7e", "key 77aa0a7e"}),
        ({"5f1c0a7e": {"n": 1}, "a": 1}, {"88aa0a7e": {"n": 2}}, {"key 5f1c0a7e", "value 5f1c0a7e.n", "shape a"}),
        ({"17": "a", "abcdefab": "b"}, {"5f1c0a7e": "b", "18": "a"}, {"key 17", "key abcdefab"}),
        ({"price": 1}, {"cost": 1}, {"shape price", "shape cost"}),
        ([[1, "a", 2], [2, "b", 1]], [[1, "c", 1], [2, "d", 2]], {"value [*][*]"}),
        ({"text": json.dumps({"价 格": 1, "b": 2})}, {"text": '{"b":2,"价 格":3}'}, {'value text."价 格"'}),
    ],
)
def test_a_change_is_found_at_its_path(old, new, expected):
    assert changes(old, new) == expected


@given(_VALUES, _VALUES)
def test_values_differ_only_if_a_change_is_found(old, new):
    assert bool(changes(old, new)) == (old != new)


@given(st.lists(_VALUES, max_size=8), st.randoms(use_true_random=False))
def test_shuffling_a_list_changes_only_its_order(items, chance):
    assert changes(items, chance.sample(items, len(items))) <= {"order $"}


def test_a_long_shuffled_list_with_new_times_differs_only_where_it_should():
    old, new = (rows(*((f"s{n}", n % 7) for n in range(2000)), at=at) for at in (0, 1))
    new[1500]["price"] += 1
    random.Random(1).shuffle(new)
    assert Counter(write_path(each.path) for each in find_changes(old, new)) == {"$": 1, "[*].at": 2000, "[*].price": 1}


@given(st.lists(st.text(min_size=1), min_size=1, max_size=3))
def test_any_path_that_is_written_can_be_read_and_ignored(keys):
    assert read_path(path := write_path(keys)) == tuple(key.casefold() for key in keys)
    assert Tolerance([path]).allows("value", path)


@pytest.mark.parametrize(
    ("tolerance", "allowed", "refused"),
    [
        (Tolerance(["meta"]), ["value meta.id", "shape Meta"], ["value metadata", "value a.meta", "shape $"]),
        (Tolerance(["$.items.id"]), ["value items[*].id"], ["value items[*].price", "shape items[*]"]),
        (Tolerance(["**.at"]), ["value at", "value a[*].b.at", "value at.zone"], ["value a.that"]),
        (Tolerance(["by.*.at"]), ["value by.*.at", "value by.day.at"], ["value by.*"]),
        (Tolerance([], ["items"]), ["order items"], ["shape items[*]", "order items[*].log", "order $"]),
        (Tolerance([], ["$", "**.*"]), ["order $", "order a[*].b"], ["value a"]),
    ],
)
def test_a_tolerance_covers_only_what_it_names(tolerance, allowed, refused):
    assert [each for each in allowed + refused if tolerance.allows(*each.split())] == allowed


@pytest.mark.parametrize(
    ("varied", "steady", "is_noise"),
    [(500, 2, True), (10, 14, True), (100, 110, True), (2, 1, False), (3, 20, False), (100, 200, False)],
)
def test_a_path_is_noise_only_if_chance_explains_the_rest(varied, steady, is_noise):
    counts = ShadowCounts(varied=Counter({"value#0.1 a": varied}), steady=Counter({"value#0.1 a": steady}))
    assert [counts.is_noise(ChangedPath("value", "a", part)) for part in ("0.1", "0.0")] == [is_noise, False]


def test_a_path_needs_no_second_run_only_while_it_varies_in_most_calls():
    known, (mostly, seldom) = KnownNoise(), ({ChangedPath("value", name)} for name in "ab")
    for n in range(100):
        known.note(mostly if n % 4 else seldom, set())
    assert (known.covers(mostly), known.covers(seldom)) == (True, False)
    for _ in range(21):
        known.note(set(), set())
    assert not known.covers(mostly)


def test_stored_counts_are_bounded_and_lose_no_call_or_path():
    counts = ShadowCounts(groups=Counter({"": 9} | {f"value a{n // 20}\nvalue b{n % 20}": 1 for n in range(400)}))
    groups = ShadowCounts.from_stored(counts.as_stored()).groups
    assert (len(groups), groups.total(), groups[""]) == (201, 409, 9)
    assert len({path for key in groups for path in paths_in(key)}) == 40


@pytest.mark.parametrize("sent", [{}, {"n": 10}, {"rows": [{"k": 1}, {}, {"z": 0}], "n": 3}])
def test_defaults_are_taken_out_as_they_were_put_in(sent):
    item = {"properties": {"k": {"default": 1}}}
    filled = with_defaults(Schema({"properties": {"n": {"default": 10}, "rows": {"items": item}}}), sent)
    assert without_defaults(json.loads(json.dumps(filled)), default_positions(sent, filled)) == sent


@pytest.mark.parametrize(
    ("old", "new", "parts"),
    [
        ("价格 100 元，请求 5f1c0a7e", "价格 100 元，请求 12345678", {"id 0.1"}),
        ("price=100 at 9:30:01", "price=101 at 9:30:02", {"value 0.0", "id 0.1"}),
        ("To New York: 100\nTook 3 ms", "To New York: 101\nTook 4 s", {"value 0.0", "value 1.0", "value -"}),
        ("2027-01-04 09:30:00.5", "2027-01-04 09:30:01.5", {"id 0.0"}),
        ("Sat, 02 Jan 2027 23:59:59 GMT", "Sun, 03 Jan 2027 00:00:01 GMT", {"id 0.0"}),
        ("2027年1月2日 23:59", "2027年1月3日 0:00", {"id 0.0"}),
        (1798906801.25, 1798906802, {"id 0.0"}),
        ([["a", 12345678.5, 3]], [["a", 12345679.5, 4]], {"value 1:0.0", "value 2:0.0"}),
        ("Price is 100 (5f1c0a7e)", "Price unknown (77aa0a7e)", {"value -", "value 0.0", "id 0.1"}),
        ("1,5f1c0a7e", "1,77aa0a7e\n2,88aa0a7e", {"id 0.1", "value -"}),
        ("eyJhbGci.a1b2c3d4e5", "eyJhbGci.1a2b3c4d5e", {"id 0.0"}),
        ("", "a", {"value -"}),
    ],
)
def test_each_number_id_and_time_in_a_value_is_a_part_of_its_own(old, new, parts):
    assert {f"{each.kind} {each.part}" for whole in find_changes(old, new) for each, _ in split_change(whole)} == parts


@given(st.text("ab1 ,\n/", max_size=24), st.text("ab1 ,\n/", max_size=24))
def test_a_changed_text_always_has_a_changed_part(old, new):
    assert all(map(split_change, find_changes(old, new)))
