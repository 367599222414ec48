"""Masks credentials and sensitive values, by the name of their key, by their schema, and wherever they recur.

A caller's copy hides only credentials and `x-sensitive` fields. A stored copy also hides private values, such as a
card's number.
"""

import contextlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property, partial
from typing import Any
from urllib.parse import unquote_to_bytes

from msgspec import Raw

from skills_app.formats.embedded_json import map_json
from skills_app.formats.files import content_key
from skills_app.formats.jsontext import as_text, checked_to_json
from skills_app.formats.known_json import known_json
from skills_app.formats.pauses import give_way
from skills_app.formats.percent_encoding import Spans, spans_once_decoded
from skills_app.schemas.marked_fields import marked_fields
from skills_app.schemas.places import SchemaPlace, top_place
from skills_app.schemas.schema import Schema, types_of
from skills_app.schemas.screening import MIN_MEMBERS, as_json, batches, encodable, may_be_sensitive, secrets_in
from skills_app.schemas.sensitive_names import (
    DEPENDENT_KEYS,
    Sensitivity,
    may_be_an_id,
    sensitivity_in,
    sensitivity_of,
)
from skills_app.schemas.sensitive_values import NUMBERS, is_a_sentence, is_secret

MASK = "[REDACTED]"

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.-]+")
_ESCAPED_BY_JSON = re.compile(rb'["\\\x00-\x1f]')
# Masking a shorter value inside other text would garble that text and hide nothing.
_MIN_SECRET_LENGTH = 4
MIN_DISTINCTIVE_LENGTH = 9
# How many times JSON text may be nested in the strings of other JSON text. Any that is deeper is masked whole.
MAX_TEXT_LEVELS = 3
# With more texts than this, one pass that finds them all is quicker than a pass for each text.
_MAX_SEPARATE_PASSES = 32
_NEVER_SEARCHED = frozenset((*NUMBERS, bool, type(None)))


class _Masker:
    """Replaces each of a set of texts with the mask. Longer texts are replaced first."""

    def __init__(self, texts: Collection[str]) -> None:
        self._texts = sorted(texts, key=len, reverse=True)
        self._automaton = None
        if len(texts) > _MAX_SEPARATE_PASSES:
            from ahocorasick_rs import AhoCorasick, MatchKind

            self._automaton = AhoCorasick(self._texts, matchkind=MatchKind.LeftmostLongest)

    def mask(self, text: str) -> str:
        if "%" in text and self._may_be_encoded and (encoded := spans_once_decoded(text, self._spans)):
            return with_masks(text, sorted(encoded + self._spans(text)))
        if self._automaton is None:
            for secret in self._texts:
                text = text.replace(secret, MASK)
            return text
        return with_masks(text, self._spans(text))

    def _spans(self, text: str) -> Spans:
        if self._automaton is not None:
            return [(start, end) for _, start, end in self._automaton.find_matches_as_indexes(text)]
        return [match.span() for each in self._texts if each in text for match in re.finditer(re.escape(each), text)]

    @cached_property
    def _may_be_encoded(self) -> bool:
        return not all(map(_NEVER_ESCAPED.fullmatch, self._texts))


class Secrets:
    """Values to mask wherever they recur, also when they come back URL-encoded, or escaped by JSON or Python."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = {value for value in values if value}
        self._in_text: _Masker | None = None
        self._in_keys: _Masker | None = None
        self._in_json: list[bytes] | None = None

    def add(self, *values: str) -> None:
        if not self.values.issuperset(values):
            self.values.update(filter(None, values))
            self._in_text = self._in_keys = self._in_json = None

    def scrub_text(self, text: str) -> str:
        if text in self.values:
            return MASK
        if self._in_text is None:
            self._in_text = _Masker({spelling for value in self.values for spelling in _spellings(value)})
        return self._in_text.mask(text)

    def scrub(self, value: Any) -> Any:
        if not self.values:
            return value
        if isinstance(value, str):
            return self.scrub_text(value)
        if isinstance(value, (dict, list)):
            if len(value) < MIN_MEMBERS:
                return self._scrub_members(value)
            if not self.may_be_in(known_json(value)):
                return value
            if len(self.values) > _MAX_SEPARATE_PASSES:
                return _joined(map(self._scrub_members, batches(value)), value)
            parts = (self._scrub_members(each) if self.may_be_in(as_json(each)) else each for each in batches(value))
            return _joined(parts, value)
        if type(value) in NUMBERS and (text := str(value)) in self.values and len(text) >= _MIN_SECRET_LENGTH:
            return MASK
        return value

    def _scrub_members(self, value: Any) -> Any:
        scrub = self.scrub
        if isinstance(value, list):
            return [scrub(item) for item in value]
        # A short secret can be in a file's base64 by chance, and masking it would ruin the file.
        file_key, scrub_key = content_key(value), self.scrub_key
        return {scrub_key(key): scrub_key(item) if key == file_key else scrub(item) for key, item in value.items()}

    def may_be_in(self, text: bytes | None) -> bool:
        """Returns whether scrubbing could change the value of which `text` is the JSON."""
        if text is None or len(self.values) > _MAX_SEPARATE_PASSES:
            return True
        if self._in_json is None:
            self._in_json = [each for value in self.values for each in _json_spellings(value)]
        return any(map(text.__contains__, self._in_json)) or self._may_be_encoded_in(text)

    def _may_be_encoded_in(self, text: bytes) -> bool:
        """In decoded JSON a quote may or may not be escaped, so only a part of each secret without one is sought."""
        if b"%" not in text or not (values := [each for each in self.values if not _NEVER_ESCAPED.fullmatch(each)]):
            return False
        decoded = unquote_to_bytes(text)
        spellings = (each.encode(errors="replace") for value in values for each in _spellings(value))
        return any(max(_ESCAPED_BY_JSON.split(each), key=len) in decoded for each in spellings)

    def scrub_key(self, key: str) -> str:
        """Masks only secrets that are too long to be a word, so that a password such as "name" renames no field."""
        if len(key) < MIN_DISTINCTIVE_LENGTH:
            return key
        if self._in_keys is None:
            self._in_keys = _Masker([value for value in self.values if len(value) >= MIN_DISTINCTIVE_LENGTH])
        return self._in_keys.mask(key)


def _spellings(value: str) -> set[str]:
    if len(value) < _MIN_SECRET_LENGTH:
        return set()
    if _NEVER_ESCAPED.fullmatch(value):
        return {value}
    escaped = (json.dumps(value, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False))
    return {value, value.replace(" ", "+"), value.replace("/", "\\/"), repr(value)[1:-1], *escaped}


def _json_spellings(value: str) -> set[bytes]:
    """Returns texts of which at least one is in the JSON of anything that `Secrets.scrub` would mask for `value`."""
    if len(value) < _MIN_SECRET_LENGTH:
        return {as_json(value) or b""}
    found = {(as_json(spelling) or b"")[1:-1] for spelling in _spellings(value)}
    with contextlib.suppress(ValueError):
        if repr(number := float(value)) == value:
            found.add(checked_to_json(number))
    return found


def _may_be_sensitive(members: Any, text: bytes | None) -> bool:
    """`text` is the JSON of the members, after the name of the value that they belong to."""
    if text is None or may_be_sensitive(text):
        return True
    return isinstance(members, dict) and not DEPENDENT_KEYS.isdisjoint(members)


def _joined(parts: Iterable[Any], whole: Any) -> Any:
    """Puts together the copies of the batches of `whole`."""
    copy: Any = {} if isinstance(whole, dict) else []
    for part in parts:
        copy.update(part) if isinstance(whole, dict) else copy.extend(part)
    return copy


class Redaction:
    """Makes a copy of a value with its sensitive parts masked, and adds the secrets that it masks to `found`.

    The copy may share with the value the parts that have nothing to mask.
    """

    def __init__(
        self,
        schema: Schema | None,
        found: Secrets,
        *,
        for_caller: bool = False,
        is_error: bool = False,
        fits_schema: bool = True,
        revealed: Collection[str] = (),
    ) -> None:
        """With `is_error`, sentences stay readable. {"password": ["It is too short."]} explains an error.

        The values in `revealed` are not masked for their names, because another schema has said to show them.
        """
        self._is_error, self._revealed = is_error, revealed
        schema = schema if schema is not None and "x-sensitive" in schema.keywords else None
        self._top = top_place(schema, "x-sensitive") if schema else None
        self._marked = marked_fields(schema) if schema and not fits_schema else None
        self._found, self._for_caller = found, for_caller
        # Whether the first pass left a private value, which must be masked before the copy is stored.
        self.has_private_values = False
        # The masked values that are certainly credentials, and too long to be an ordinary word.
        self.credentials: set[str] = set()
        self._known: Secrets | None = None
        self._text_level = 0
        # The names and ids of an input's long members in which the first pass found nothing.
        self._screened: set[tuple[str, int]] = set()

    def of(self, value: Any) -> Any:
        return self._in_passes(partial(self._copy, value, self._top, "", None))

    def beside(self, other: Any) -> Any:
        """Masks something that comes with the value, such as a block's text. The schema applies to JSON in a text."""
        if isinstance(other, str):
            return self._in_passes(partial(self._copy_text, other, self._top, ""))
        return self._in_passes(partial(self._copy, other, None, "", None))

    def _in_passes(self, make_copy: Callable[[], Any]) -> Any:
        copy = make_copy()
        if self.has_private_values and not self._for_caller:
            # A pattern may match only the start of a secret, and the rest could then not be recognised. So texts
            # are masked in a second pass, when every secret that has a name is known and can be masked whole first.
            # A plain word is never cut in two, and masking it first could hide a label such as "password".
            self._known = Secrets(secret for secret in self._found.values if not re.fullmatch(r"\w+", secret))
            return make_copy()
        return copy

    def _copy(self, value: Any, place: SchemaPlace | None, name: str, sensitivity: Sensitivity | None) -> Any:
        if place and place.values:
            if any(place.values) and value is not None:
                return self._mask(value)
            if not isinstance(value, dict | list):
                return value
            sensitivity = None
        if self._marked and self._marked.may_be_marked(value, place.nodes if place else [], name):
            return self._mask_misplaced(value, place, name)
        if isinstance(value, (dict, list)):
            if place and not (self._marked or place.has_keyword):
                place = None
            if len(value) < MIN_MEMBERS or place or sensitivity or self._marked:
                return self._copy_members(value, value, place, name, sensitivity)
            if self._is_known_and_clean(value, name):
                return value
            return _joined((self._copy_batch(each, value, name) for each in batches(value)), value)
        if sensitivity and is_secret(name, value, sensitivity) and not (self._is_error and is_a_sentence(value)):
            return self._mask_by_name(value, name, sensitivity)
        if isinstance(value, str) and (
            ":" in value or "=" in value or "：" in value or "KEY-" in value or "Bearer " in value
        ):
            return self._copy_text(value, place, name)
        return value

    def _is_known_and_clean(self, value: Any, name: str) -> bool:
        """Searches the JSON of a whole value, if that has been written already."""
        if (text := known_json(value)) is None or (self._known and self._known.may_be_in(text)):
            return False
        if (key := (name, id(value))) not in self._screened:
            if _may_be_sensitive(value, as_json([name, Raw(text)])):
                return False
            self._screened.add(key)
        return True

    def _copy_batch(self, batch: Any, whole: Any, name: str) -> Any:
        """Returns some members of `whole` as they are, if a search of their JSON shows that nothing in them matters."""
        text = as_json([name, batch])
        if _may_be_sensitive(batch, text) or (self._known and self._known.may_be_in(text)):
            return self._copy_members(batch, whole, None, name, None)
        return batch

    def _copy_members(
        self, members: Any, whole: Any, place: SchemaPlace | None, name: str, sensitivity: Sensitivity | None
    ) -> Any:
        copy_of = self._copy
        if isinstance(members, list):
            return [copy_of(item, place and place.below(n), name, sensitivity) for n, item in enumerate(members)]
        if needs_every_value := place or self._marked:
            give_way()
        copy = {}
        for key, item in members.items():
            if sensitivity or key in DEPENDENT_KEYS or sensitivity_of(key):
                item = copy_of(item, place and place.below(key), key, sensitivity_in(whole, key, name, sensitivity))
            elif needs_every_value or type(item) not in _NEVER_SEARCHED:
                item = copy_of(item, place and place.below(key), key, None)
            copy[key] = item
        return copy

    def _mask(self, value: Any) -> str:
        self._found.add(*map(encodable, leaf_texts(value)))
        return MASK

    def _mask_by_name(self, value: Any, name: str, sensitivity: Sensitivity) -> Any:
        if (text := as_text(value)) in self._revealed:
            return value
        if sensitivity is Sensitivity.PRIVATE:
            if self._for_caller:
                self.has_private_values = True
                return value
        elif len(text) >= MIN_DISTINCTIVE_LENGTH and sensitivity_of(name) and not may_be_an_id(name):
            self.credentials.add(encodable(text))
        return self._mask(value)

    def _mask_misplaced(self, value: Any, place: SchemaPlace | None, name: str) -> str:
        """Masks a value that may hold a marked one. If it is the JSON text of what was promised, only parts are."""
        if isinstance(value, str) and place and types_of(place.nodes) and value.lstrip().startswith(("{", "[")):
            text, is_json = self._copy_json(value, place, name)
            if is_json:
                return text
        return self._mask(value)

    def _copy_json(self, text: str, place: SchemaPlace | None, name: str) -> tuple[str, bool]:
        if self._text_level == MAX_TEXT_LEVELS:
            return map_json(text, lambda _: MASK)
        self._text_level += 1
        copy = map_json(text, lambda value: self._copy(value, place, name, None))
        self._text_level -= 1
        return copy

    def _copy_text(self, text: str, place: SchemaPlace | None, name: str) -> str:
        text, is_json = self._copy_json(text, place, name) if '"' in text else (text, False)
        if is_json:
            return text
        if self._known:
            return self._mask_in_text(self._known.scrub_text(text))
        # A caller gets other text intact, as it may be a file to edit and write back.
        self.has_private_values = self.has_private_values or any(secrets_in(text))
        return text

    def _mask_in_text(self, text: str) -> str:
        spans = []
        for match in secrets_in(text):
            start, end = match.span(match.lastindex or 0)
            # A short password is often also a name, such as postgres, and masking that elsewhere would garble records.
            if end - start >= MIN_DISTINCTIVE_LENGTH and MASK not in match[0]:
                self._found.add(text[start:end])
            spans.append((start, end))
        return with_masks(text, spans)


def with_masks(text: str, spans: Sequence[tuple[int, int]]) -> str:
    """Replaces each span with the mask. The spans must be in order, and those that overlap share one mask."""
    kept, position = [], 0
    for start, end in spans:
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    return MASK.join([*kept, text[position:]]) if spans else text


def redact(
    value: Any, schema: Schema | None, found: Secrets, *, for_caller: bool = False, fits_schema: bool = True
) -> Any:
    """Returns a masked copy, for storage unless `for_caller` is set. Adds the secrets that it masks to `found`."""
    return Redaction(schema, found, for_caller=for_caller, fits_schema=fits_schema).of(value)


def input_credentials(given: Any, sensitive: Secrets) -> Secrets:
    """Returns the secrets in the input `given` that are masked even in the result that its own caller gets.

    These are the values that have a credential's name and are too long to be an ordinary word.
    """
    named = Secrets()
    if sensitive.values:
        redact(given, None, named, for_caller=True)
    return Secrets(value for value in named.values & sensitive.values if len(value) >= MIN_DISTINCTIVE_LENGTH)


def leaf_texts(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaf_texts(item)]
    return [] if value is None or isinstance(value, bool) else [as_text(value)]
