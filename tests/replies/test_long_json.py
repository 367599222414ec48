"""The quick ways of reading and searching long JSON must give what the plain ways give."""

import json
import random
from decimal import Decimal

import pytest

from skills_app.formats import jsontext, known_json, long_json
from skills_app.formats.jsontext import JsonError, canonical_json, parse_json, payload_to_json, to_json
from skills_app.formats.known_json import KnownJson, input_to_json
from skills_app.schemas import redaction, screening
from skills_app.schemas.first_errors import first_errors
from skills_app.schemas.inputs import InputSchema
from skills_app.schemas.redaction import MASK, Redaction, Secrets, redact
from skills_app.schemas.schema import Schema
from skills_app.schemas.sensitive_values import SECRET_IN_TEXT

PLAIN_KEYS = ["id", "a", "b", "items", "名字"]
ODD_KEYS = [
    *("password", "Pass\nword", "to\u212aen", "next_token", "card", "number", "name", "value", "userPIN", "pw_2"),
    *("japan", "japan" + "1" * 61, "密码", "api-key", 'se"cret', "ssn\t", "cookie_json", "a-known-secret"),
]
LABELS, SEPARATORS = ["password", "PASSWD", "\u017fecret", "ap\u0131key", "?token", "密码"], ["=", ":", " : ", "："]
PIECES = [
    *(*LABELS, *SEPARATORS, *"\"' \n\u3000@/{[]},\\\0\x7f😀", "://", "u:p", "Bearer ", "abcdefghijklmnopqrstuvwx"),
    *("PRIVATE KEY-----", " " * 600, "//", "a-known-secret", "a%2Fb%20c", "1e5,", "0.00001"),
]
NUMBERS = [0, 12345, 10**30, 1.5, 1e16, 1e-5, -1.25e-7, 10.00001, 0.1 + 0.2, Decimal("99999999999999.99"), True, None]
KNOWN = ["a-known-secret", "a/b c", "ab", "12345", "1e+16"]


def some_text(chance, depth):
    if chance.random() > 0.15:
        return chance.choice(["ab", "2020-01-01T00:00:00Z", "http://a/b", "中文"])
    inner = to_json(some_value(chance, depth + 1)).replace("=", "\\u003d")
    labelled = "".join(map(chance.choice, (LABELS, ["", '"', "'"], SEPARATORS, PIECES, PIECES)))
    return chance.choice(
        [chance.choice(ODD_KEYS), inner, f"See {inner}", labelled, "".join(chance.choices(PIECES, k=5))]
    )


def some_value(chance, depth=0):
    if chance.random() < depth / 4:
        return some_text(chance, depth) if chance.random() < 0.7 else chance.choice(NUMBERS)
    members = [some_value(chance, depth + 1) for _ in range(chance.randrange(5))]
    if chance.random() < 0.5:
        return members
    return {chance.choice(ODD_KEYS if chance.random() < 0.15 else PLAIN_KEYS): each for each in members}


@pytest.fixture(scope="module")
def values():
    return [some_value(random.Random(seed)) for seed in range(500)]


def rows(count, **fields):
    return [{"id": n, "name": f"第{n}号", "at": "2025-01-02T03:04:05Z", "tags": ["a"], **fields} for n in range(count)]


def counting(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: calls.append(given) or function(*given))
    return calls


def test_redaction_gives_the_same_whether_or_not_it_skips_what_a_search_rules_out(values, monkeypatch):
    def masked(value, for_caller):
        masking = Redaction(None, found := Secrets(), for_caller=for_caller)
        return masking.of(value), found.values, masking.has_private_values, [Secrets([k]).scrub(value) for k in KNOWN]

    def all_masked(min_members):
        monkeypatch.setattr(redaction, "MIN_MEMBERS", min_members)
        return [masked(value, for_caller=bool(n % 2)) for n, value in enumerate(values)]

    monkeypatch.setattr(screening, "_BATCH_SIZE", 2)
    assert all_masked(min_members=1) == (plain := all_masked(min_members=1000))
    assert sum(bool(found) for _, found, *_ in plain) > 50
    monkeypatch.setattr(known_json, "_MIN_BYTES", 1)
    known = KnownJson()
    for number, value in enumerate(values):
        monkeypatch.setattr(known_json, "_MAX_LEVELS", number % 3)
        assert known.write(value) == jsontext.checked_to_json(value)
        assert input_to_json(value, as_payload=True).decode() == to_json(value)
    assert all_masked(min_members=1) == plain


def test_a_text_searched_in_windows_has_the_same_secrets(monkeypatch):
    monkeypatch.setattr(screening, "_WINDOW", 37)
    for seed in range(300):
        text = "".join(random.Random(seed).choices(PIECES, k=60))
        assert [m.regs for m in screening.secrets_in(text)] == [m.regs for m in SECRET_IN_TEXT.finditer(text)]


def test_a_text_parsed_in_pieces_gives_the_same_value_or_the_same_error(values, monkeypatch):
    def parsed(text, number):
        try:
            return repr(parse_json(text.encode(), 3 + number % 3, lenient=number % 2 == 0))
        except JsonError as error:
            return error.message

    changes = [(",", ", \n"), ('"a"', '"b"'), ("1.5", "1e999"), ("1.5", "0.1234567890123456789"), ("ab", "\\ud800")]
    texts = [to_json(value).replace(*changes[n % len(changes)]) for n, value in enumerate(values)]
    monkeypatch.setattr(jsontext, "_LONG", 10**9)
    plain = list(map(parsed, texts, range(len(texts))))
    for module, name, size in (
        (jsontext, "_LONG", 1),
        (long_json, "_PIECE_BYTES", 16),
        (long_json, "_MAX_WHOLE_BYTES", 40),
    ):
        monkeypatch.setattr(module, name, size)
    assert list(map(parsed, texts, range(len(texts)))) == plain


def test_the_quick_encoders_write_what_the_standard_one_does(values):
    for value in values:
        assert payload_to_json(value).decode() == to_json(value)
        # Idempotency keys that an earlier release stored hold a hash of this text.
        assert canonical_json(value).decode() == json.dumps(value, sort_keys=True, default=str)


def test_the_quick_encoder_escapes_ascii_as_the_standard_one_does():
    # A payload's stored hash is of this text, whichever encoder wrote it.
    text = "".join(map(chr, range(0x7F)))
    assert jsontext.checked_to_json(text).decode() == json.dumps(text)


def test_the_long_members_of_an_input_are_written_and_searched_once(monkeypatch):
    text, known = to_json({"items": rows(5000, weight=1e-7), "password": "hunter2-hunter2"}), KnownJson()
    given = parse_json(text, 64, write=known.write)
    batched, searched = (
        counting(monkeypatch, redaction, "batches"),
        counting(monkeypatch, redaction, "may_be_sensitive"),
    )
    written = counting(monkeypatch, known_json, "payload_to_json")
    masked = (found := Secrets()).scrub(redact(given, None, found))
    assert input_to_json(masked, as_payload=True).decode() == to_json(given | {"password": MASK})
    assert (batched, len(searched), written) == ([], 1, [(MASK,)])
    assert input_to_json(given) == jsontext.checked_to_json(given)
    del known
    assert known_json.known_json(given["items"]) is None


def test_only_the_items_near_a_secret_are_looked_at_one_by_one(monkeypatch):
    items = rows(10_000)
    items[7000]["password"], items[9000]["name"] = "hunter2-hunter2", "It was hunter2-hunter2."
    copied, scrubbed = counting(monkeypatch, Redaction, "_copy"), counting(monkeypatch, Secrets, "scrub")
    masked = (found := Secrets()).scrub(redact({"items": items}, None, found))["items"]
    assert (masked[7000]["password"], masked[9000]["name"], masked[:7000]) == (MASK, f"It was {MASK}.", items[:7000])
    assert len(copied) + len(scrubbed) < 2000


def test_no_single_step_parses_all_of_a_long_text(monkeypatch):
    steps = counting(monkeypatch, jsontext, "_parse_quickly")
    value = {"page": {"items": rows(20_000)}}
    assert parse_json(payload_to_json(value), 64) == value
    assert 0 < max(len(text) for (text,) in steps) < 100_000


def test_a_long_list_with_no_unlisted_field_is_not_walked(monkeypatch):
    inner = {"properties": {"x": {}}}
    schema = InputSchema({"items": {"properties": {"id": {}, "name": {}, "at": {}, "tags": {}, "inner": inner}}})
    walked, items = counting(monkeypatch, InputSchema, "_unlisted"), rows(1000, inner={"x": 1})
    assert (list(schema.unlisted_fields(items)), len(walked)) == ([], 1)
    items[900] = {"inner": {"y": 1}}
    assert list(schema.unlisted_fields(items)) == [(900, "inner", "y")]


@pytest.mark.parametrize("limit", [{}, {"maxItems": 200}, {"minItems": 200}, {"minItems": 9000}])
def test_the_validator_builds_only_the_first_errors_of_a_long_list(limit):
    schema = Schema({"properties": {"items": {"items": {"properties": {"id": {"type": "string"}}}, **limit}}})
    value = {"items": rows(2000)}
    first, every = (
        [(error.instance_path, error.kind.name) for error in errors]
        for errors in (first_errors(schema, value, 100), schema.validator.iter_errors(value))
    )
    assert (first[:100], len(first) < 250) == (every[:100], True)
    assert {kind for _, kind in first} == {kind for _, kind in every}
