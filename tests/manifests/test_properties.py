"""What must hold for any manifest, template, pair of versions, secret or user."""

import json
from urllib.parse import quote

from hypothesis import given, settings
from hypothesis import strategies as st

from skills_app.formats.jsontext import as_text, to_json
from skills_app.limits import Limits
from skills_app.manifests.diff import diff_manifests
from skills_app.manifests.documents import SourceFile, write_yaml
from skills_app.manifests.loading import load_manifest
from skills_app.manifests.templates import render
from skills_app.schemas.differences import DifferenceKind
from skills_app.schemas.redaction import MASK, Secrets, redact
from skills_app.stats.buckets import is_covered
from tests.harness.clients import manifest

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=12)
# What YAML, or a template, might read as something else.
TRICKY = st.sampled_from(["no", "1.0", "010", "1e3", "~", "2026-01-05", "a: b", "{{ .a }}", "<<", " 空 ", "- x", "\n"])
SCALARS = st.none() | st.booleans() | st.integers(-(10**9), 10**9) | st.floats(-1e9, 1e9) | TEXT | TRICKY
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT | TRICKY, inner, max_size=3)
)
NAMES = st.sampled_from("abc")
FIELDS = st.one_of(
    st.fixed_dictionaries(
        {"type": st.just("string")}, optional={"minLength": st.integers(0, 2), "maxLength": st.integers(2, 3)}
    ),
    st.fixed_dictionaries(
        {"type": st.sampled_from(["integer", "number", ["integer", "null"]])},
        optional={"minimum": st.integers(0, 1), "exclusiveMaximum": st.integers(2, 3)},
    ),
    st.fixed_dictionaries({"enum": st.lists(st.sampled_from([0, 1, "x", "xyz"]), min_size=1, unique=True)}),
    st.fixed_dictionaries({"type": st.just("array"), "items": st.sampled_from([{"type": "string"}, {}])}),
)
FIELD_VALUES = [None, -1, 0, 1, 1.5, 2, 3, "", "x", "xy", "xyz", "wxyz", [], ["x"], [1]]


def loaded(text, name="a.json"):
    return load_manifest(SourceFile(name, text.encode()), lambda *_: None, Limits()).manifest


@given(VALUES, TEXT | TRICKY)
def test_a_manifest_written_as_yaml_loads_as_the_same_manifest_however_it_is_saved(value, words):
    schema = {"type": "object", "properties": {"a": {"description": words, "examples": [value]}}}
    first = loaded(json.dumps(manifest("a_skill", input_schema=schema)))
    text = write_yaml(first.document)
    assert first.input_schema.root == schema
    assert {loaded(saved, "a.yaml").digest for saved in (text, "\ufeff" + text.replace("\n", "\r\n"))} == {first.digest}


@given(VALUES, st.text("ab {}'|", max_size=4).filter(lambda text: "{" not in text))
def test_a_template_gives_a_value_as_it_is_and_never_evaluates_it(value, before):
    scope = {"a": value, "secret": "leak"}
    assert render({"x": ["{{ .a }}"]}, scope) == {"x": [value]}
    assert render(f"{before}<{{{{ .a | optional }}}}>", scope) == f"{before}<{'' if value is None else as_text(value)}>"
    assert render("{{ .a }}!", scope | {"a": f"{before}{{{{ .secret }}}}"}) == f"{before}{{{{ .secret }}}}!"


@settings(max_examples=300)
@given(FIELDS, FIELDS, st.booleans(), st.booleans(), st.sampled_from(["input_schema", "output_schema"]))
def test_a_diff_with_no_breaking_change_breaks_no_value(old_field, new_field, was_required, is_required, side):
    def version(field, required):
        schema = {"type": "object", "properties": {"a": field}, "required": ["a"] * required}
        return loaded(json.dumps(manifest("a_skill", **{side: schema})))

    old, new = version(old_field, was_required), version(new_field, is_required)
    assert diff_manifests(old, old) == []
    makes, takes = (getattr(each, side).validator for each in ((old, new) if side == "input_schema" else (new, old)))
    values = [{}, *({"a": value} for value in FIELD_VALUES)]
    if any(makes.is_valid(value) and not takes.is_valid(value) for value in values):
        assert DifferenceKind.BREAKING in {change.kind for change in diff_manifests(old, new)}


@given(
    TEXT, st.sampled_from(["password", "apiKey", "access_token", "密码"]), st.lists(st.booleans(), max_size=3), VALUES
)
def test_a_secret_is_masked_at_any_depth_and_wherever_it_recurs(words, key, nesting, beside):
    secret = f"s3cr3t{words}"
    held = {key: secret}
    for in_a_list in nesting:
        held = [held] if in_a_list else {"inner": held}
    in_urls = " ".join(quote(secret, safe) for safe in ("/", "!'()*", "!$&'()*+,/:;=?@"))
    in_urls += " " + "".join(quote(each, "") if n % 2 or each == "%" else each for n, each in enumerate(secret))
    given, found = {"held": held, "beside": beside, "echo": f"<{secret}> {in_urls} {to_json(secret)}"}, Secrets()
    before = to_json(given)
    shown = found.scrub(redact(given, None, found))
    assert ("s3cr3t" in to_json(shown), MASK in shown["echo"], to_json(given)) == (False, True, before)


# Some of these look like a credential's name, and none is one.
PLAIN_KEYS = st.sampled_from(["id", "城市", "keyword", "author", "next_page_token", "max_tokens", "password_hint", ""])
NO_SECRETS = st.recursive(
    SCALARS | st.just("password"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(PLAIN_KEYS, inner, min_size=1, max_size=3),
)


@given(NO_SECRETS, PLAIN_KEYS)
def test_redaction_leaves_alone_what_holds_no_secret(value, key):
    found, plain = Secrets(), {"beside": value, key: "some text"}
    assert (to_json(redact(plain, None, found)), found.values) == (to_json(plain), set())
    assert (redact(plain | {"token": "s3cr3t"}, None, found), found.values) == (plain | {"token": MASK}, {"s3cr3t"})


@given(TEXT, st.floats(0, 1), st.floats(0, 1))
def test_raising_a_share_takes_no_user_out_of_it(user, one, other):
    covered = [is_covered("a_skill", "1.0.0", user, ratio) for ratio in (0, *sorted((one, other)), 1)]
    assert (covered[0], covered[-1], covered) == (False, True, sorted(covered))
