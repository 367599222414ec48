"""Masks credentials and sensitive values, by the name of their key, by their schema, and wherever they recur.

A caller's copy hides only credentials and `x-sensitive` fields. A stored copy also hides private values, such as a
card's number.
"""

import json
import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any
from urllib.parse import quote, quote_plus

from skills_app.formats.jsontext import as_text
from skills_app.schemas.schema import Node, Schema
from skills_app.schemas.sensitive_names import Sensitivity, is_harmless_token, sensitivity_in

MASK = "[REDACTED]"

_NUMBERS = (int, float, Decimal)
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.~-]+")
# Masking a shorter value inside other text would garble that text and hide nothing.
_MIN_SECRET_LENGTH = 4
_MIN_DISTINCTIVE_LENGTH = 9
# With more texts than this, one pass that finds them all is quicker than a pass for each text.
_MAX_SEPARATE_PASSES = 32
# Each alternative has one group, which captures the secret.
_SECRET_IN_TEXT = re.compile(
    # A password, or a token on its own, in a URL.
    r"://[^\s/@:]{0,200}+:([^\s/]{1,200})@|://([\w-]{20,200}+)@"
    # A setting in a connection string, a query, JSON or YAML.
    r"|(?:(?i:passw(?:or)?d|pwd|secret|(?:access|refresh)_?token|(?:api|account)_?key)|[?&]token|密码)"
    r"[\"']?(?:=|：| ?: ?)[\"']?([^\s;&\"'，。]++)"
    r"|Bearer ([\w.~+/=-]{16,}+)|PRIVATE KEY-----\s*+((?:[^-]|-(?!----))++)"
)
_SENTENCE = re.compile(r"[a-z'] [a-z']++ [a-z]|[\u4e00-\u9fff]{4}")
# These values describe a credential and are not secret, as in {"token": "expired"}.
_STATUS_WORDS = {
    *("true", "false", "yes", "no", "none", "null", "required", "optional", "enabled"),
    *("disabled", "approved", "declined", "denied", "granted", "pending", "expired", "revoked", "valid"),
    *("invalid", "missing"),
}


class _Masker:
    """Replaces each of a set of texts with the mask. Longer texts are replaced first."""

    def __init__(self, texts: Collection[str]) -> None:
        self._texts = sorted(texts, key=len, reverse=True)
        self._automaton = None
        if len(texts) > _MAX_SEPARATE_PASSES:
            from ahocorasick_rs import AhoCorasick, MatchKind

            self._automaton = AhoCorasick(self._texts, matchkind=MatchKind.LeftmostLongest)

    def mask(self, text: str) -> str:
        if self._automaton is None:
            for secret in self._texts:
                text = text.replace(secret, MASK)
            return text
        kept, position = [], 0
        for _, start, end in self._automaton.find_matches_as_indexes(text):
            kept.append(text[position:start])
            position = end
        return MASK.join([*kept, text[position:]])


class Secrets:
    """Values to mask wherever they recur, also when they come back URL-encoded, or escaped by JSON or Python."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = {value for value in values if value}
        self._in_text: _Masker | None = None
        self._in_keys: _Masker | None = None

    def add(self, *values: str) -> None:
        if not self.values.issuperset(values):
            self.values.update(filter(None, values))
            self._in_text = self._in_keys = None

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
        if isinstance(value, dict):
            return {self.scrub_key(key): self.scrub(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.scrub(item) for item in value]
        if type(value) in _NUMBERS and len(text := str(value)) >= _MIN_SECRET_LENGTH and text in self.values:
            return MASK
        return value

    def scrub_key(self, key: str) -> str:
        """Masks only secrets that are too long to be a word, so that a password such as "name" renames no field."""
        if len(key) < _MIN_DISTINCTIVE_LENGTH:
            return key
        if self._in_keys is None:
            self._in_keys = _Masker([value for value in self.values if len(value) >= _MIN_DISTINCTIVE_LENGTH])
        return self._in_keys.mask(key)


def _spellings(value: str) -> set[str]:
    if len(value) < _MIN_SECRET_LENGTH:
        return set()
    if _NEVER_ESCAPED.fullmatch(value):
        return {value}
    escaped = (json.dumps(value, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False))
    return {value, quote(value, safe=""), quote(value), quote_plus(value), repr(value)[1:-1], *escaped}


class Redaction:
    """Makes a copy of a value with its sensitive parts masked, and adds the secrets that it masks to `found`."""

    def __init__(
        self, schema: Schema | None, found: Secrets, *, for_caller: bool = False, is_error: bool = False
    ) -> None:
        """With `is_error`, sentences stay readable. {"password": ["It is too short."]} explains an error."""
        self._is_error = is_error
        self._schema = schema if schema is not None and "x-sensitive" in schema.keywords else None
        self._found, self._for_caller = found, for_caller
        # Whether the first pass left a private value, which must be masked before the copy is stored.
        self.has_private_values = False
        self._known: Secrets | None = None

    def of(self, value: Any) -> Any:
        nodes = self._schema.at() if self._schema else []
        copy = self._copy(value, nodes, "", None)
        if self.has_private_values and not self._for_caller:
            # A pattern may match only the start of a secret, and the rest could then not be recognised. So texts
            # are masked in a second pass, when every secret that has a name is known and can be masked whole first.
            # A plain word is never cut in two, and masking it first could hide a label such as "password".
            self._known = Secrets(secret for secret in self._found.values if not re.fullmatch(r"\w+", secret))
            return self._copy(value, nodes, "", None)
        return copy

    def _copy(self, value: Any, nodes: list[Node], name: str, sensitivity: Sensitivity | None) -> Any:
        if nodes and (flags := [node["x-sensitive"] for node in nodes if "x-sensitive" in node]):
            if any(flags) and value is not None:
                self._found.add(*leaf_texts(value))
                return MASK
            if not isinstance(value, dict | list):
                return value
            sensitivity = None
        if isinstance(value, dict):
            copy = {}
            for key, item in value.items():
                own = sensitivity_in(value, key, name, sensitivity)
                copy[key] = self._copy(item, nodes and self._below(nodes, key), key, own)
            return copy
        if isinstance(value, list):
            return [
                self._copy(item, nodes and self._below(nodes, index), name, sensitivity)
                for index, item in enumerate(value)
            ]
        if sensitivity and _is_secret(name, value, sensitivity) and not (self._is_error and _is_a_sentence(value)):
            if sensitivity is Sensitivity.PRIVATE and self._for_caller:
                self.has_private_values = True
                return value
            self._found.add(as_text(value))
            return MASK
        if isinstance(value, str) and (
            ":" in value or "=" in value or "：" in value or "KEY-" in value or "Bearer " in value
        ):
            if self._known:
                return _SECRET_IN_TEXT.sub(self._mask_in_text, self._known.scrub_text(value))
            # A caller gets the text intact, as it may be a file to edit and write back.
            self.has_private_values |= bool(_SECRET_IN_TEXT.search(value))
        return value

    def _below(self, nodes: list[Node], step: str | int) -> list[Node]:
        return self._schema.below(nodes, step) if self._schema else []

    def _mask_in_text(self, match: re.Match[str]) -> str:
        start, end = match.span(match.lastindex or 0)
        # A short password is often also a name, such as postgres, and masking that elsewhere would garble the record.
        if end - start >= _MIN_DISTINCTIVE_LENGTH and MASK not in match[0]:
            self._found.add(match.string[start:end])
        return match.string[match.start() : start] + MASK + match.string[end : match.end()]


def _is_a_sentence(value: Any) -> bool:
    return isinstance(value, str) and not value.startswith("-----") and bool(_SENTENCE.search(value))


def _is_secret(name: str, value: Any, sensitivity: Sensitivity) -> bool:
    if isinstance(value, str):
        is_plain = value[:9].lower() in _STATUS_WORDS or is_harmless_token(name, value)
        return bool(value) and (sensitivity is Sensitivity.PASSWORD or not is_plain)
    # A number under a name such as "token" is usually a count.
    return type(value) in _NUMBERS and sensitivity is not Sensitivity.CREDENTIAL


def redact(value: Any, schema: Schema | None, found: Secrets, *, for_caller: bool = False) -> Any:
    """Returns a masked copy, for storage unless `for_caller` is set. Adds the secrets that it masks to `found`."""
    return Redaction(schema, found, for_caller=for_caller).of(value)


def input_credentials(given: Any, sensitive: Secrets) -> Secrets:
    """Returns the secrets in the input `given` that are masked even in the result that its own caller gets.

    These are the values that have a credential's name and are too long to be an ordinary word.
    """
    named = Secrets()
    if sensitive.values:
        redact(given, None, named, for_caller=True)
    return Secrets(value for value in named.values & sensitive.values if len(value) >= _MIN_DISTINCTIVE_LENGTH)


def leaf_texts(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaf_texts(item)]
    return [] if value is None or isinstance(value, bool) else [as_text(value)]
