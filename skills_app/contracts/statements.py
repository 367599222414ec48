"""Reads just enough of an SQL statement to find its parameters, its verb and its end."""

import re
from dataclasses import dataclass
from functools import lru_cache

# A connection that a destination names.
CONNECTION = re.compile(r"sql:[a-z][a-z0-9_-]{0,63}")
READING_VERBS = ("SELECT", "WITH", "VALUES", "TABLE")
WRITING_VERBS = ("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "CALL")

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))"""
    r"""|[eE]'(?:[^'\\]|\\.|'')*+'?|'[^']*'?|"[^"]*"?|`[^`]*`?|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)"""
    r"""|::|(?<![\w\])]):(?P<parameter>[^\W\d]\w*)|(?P<positional>\$\d+|%\(\w+\)s)|(?P<word>\w[\w$]*)|\S""",
    re.DOTALL,
)


@dataclass(frozen=True)
class Statement:
    verb: str
    # Each once, in the order of their first use.
    parameters: tuple[str, ...]
    # With $1 for the first of them, as PostgreSQL wants.
    numbered: str
    is_one: bool
    has_other_placeholders: bool


@lru_cache(maxsize=1024)
def read_statement(text: str) -> Statement:
    tokens = [token for token in _TOKEN.finditer(text) if not token["comment"]]
    names = tuple(dict.fromkeys(token["parameter"] for token in tokens if token["parameter"]))
    numbers = {name: f"${number}" for number, name in enumerate(names, 1)}
    return Statement(
        verb=next((token["word"].upper() for token in tokens if token["word"]), ""),
        parameters=names,
        numbered=_TOKEN.sub(lambda token: numbers.get(token["parameter"], token[0]), text),
        is_one=all(token[0] != ";" for token in tokens[:-1]),
        has_other_placeholders=any(token["positional"] for token in tokens),
    )
