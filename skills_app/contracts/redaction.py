"""Masks credentials and sensitive values, by the name of their key, by their schema, and wherever they recur."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus

from skills_app.contracts.jsontext import as_text
from skills_app.contracts.schemas import Node, Schema

MASK = "[REDACTED]"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")
_CREDENTIAL_ENDING = re.compile(
    r"(password|passwd|passphrase|passcode|secret|credential|authorization|cookie|token|jwt"
    r"|(api|app|access|secret|private|signing|encryption|auth|license|session)key|connectionstring"
    r"|密码|密碼|口令|密钥|秘钥|私钥|令牌)s?(hash|value|header|confirm|confirmation)?$"
)
_HARMLESS_TOKEN = re.compile(r"((page|next|continuation|cursor|pagination|paging|sync)token|(?<!access)tokens)$")
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.~-]+")
# Masking a shorter value inside other text would garble that text and hide nothing.
_SHORTEST_SOUGHT = 4
_SHORTEST_IN_KEYS = 9
_MOST_SOUGHT = 200


@lru_cache(maxsize=4096)
def _names_a_credential(key: str) -> bool:
    words = [word.lower() for word in _WORD.findall(key)]
    joined = "".join(words)
    if _HARMLESS_TOKEN.search(joined) and joined != "tokens":
        return False
    return bool(_CREDENTIAL_ENDING.search(joined)) or words[-1:] == ["pwd"]


def names_a_credential(key: str) -> bool:
    return _names_a_credential(key[-64:])


class Secrets:
    """Values to mask wherever they recur, also when they come back URL-encoded, or escaped by JSON or Python."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = {value for value in values if value}
        self._spellings: list[str] | None = None

    def add(self, *values: str) -> None:
        self.values.update(filter(None, values))
        self._spellings = None

    def scrub_text(self, text: str) -> str:
        if text in self.values or len(self.values) > _MOST_SOUGHT:
            # Past the bound, searching would stall the process, so nothing is shown.
            return MASK
        if self._spellings is None:
            spellings = {spelling for value in self.values for spelling in _spellings(value)}
            self._spellings = sorted(spellings, key=len, reverse=True)
        for spelling in self._spellings:
            text = text.replace(spelling, MASK)
        return text

    def scrub(self, value: Any) -> Any:
        if not self.values:
            return value
        if isinstance(value, str):
            return self.scrub_text(value)
        if isinstance(value, dict):
            return {self.scrub_key(key): self.scrub(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.scrub(item) for item in value]
        if type(value) in (int, float) and len(text := str(value)) >= _SHORTEST_SOUGHT and text in self.values:
            return MASK
        return value

    def scrub_key(self, key: str) -> str:
        """Masks only secrets too long to be a word: a password such as "name" must not rename fields."""
        if len(self.values) > _MOST_SOUGHT:
            return MASK if len(key) >= _SHORTEST_IN_KEYS and key in self.values else key
        for value in self.values:
            if len(value) >= _SHORTEST_IN_KEYS:
                key = key.replace(value, MASK)
        return key


def _spellings(value: str) -> set[str]:
    if len(value) < _SHORTEST_SOUGHT:
        return set()
    if _NEVER_ESCAPED.fullmatch(value):
        return {value}
    escaped = (json.dumps(value, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False))
    return {value, quote(value, safe=""), quote(value), quote_plus(value), repr(value)[1:-1], *escaped}


def redact(value: Any, schema: Schema | None, found: Secrets) -> Any:
    """A copy with its sensitive parts masked. What was masked is added to `found`."""
    marked = schema if schema is not None and "x-sensitive" in schema.keywords else None
    return _redact(value, marked, marked.at() if marked else [], False, found)


def credentials_among(given: Any, sensitive: Secrets) -> Secrets:
    """Those that are masked even in a caller's own result: named as a credential, and too long to be a word."""
    named = Secrets()
    if sensitive.values:
        redact(given, None, named)
    return Secrets(value for value in named.values & sensitive.values if len(value) >= _SHORTEST_IN_KEYS)


def _redact(value: Any, schema: Schema | None, nodes: list[Node], under_credential: bool, found: Secrets) -> Any:
    if nodes:
        marks = [node["x-sensitive"] for node in nodes if "x-sensitive" in node]
        if any(marks) and value is not None:
            found.add(*leaves(value))
            return MASK
        under_credential = under_credential and not marks
    if isinstance(value, str) and under_credential and value:
        found.add(value)
        return MASK

    def part(step: str | int, item: Any, credential: bool) -> Any:
        return _redact(item, schema, schema.below(nodes, step) if schema and nodes else [], credential, found)

    if isinstance(value, dict):
        return {key: part(key, item, under_credential or names_a_credential(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [part(index, item, under_credential) for index, item in enumerate(value)]
    return value


def leaves(value: Any) -> list[str]:
    if isinstance(value, dict | list):
        return [leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)]
    return [] if value is None or isinstance(value, bool) else [as_text(value)]
