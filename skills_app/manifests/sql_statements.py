"""Reads just enough of an SQL statement to find its parameters, its verb and its end."""

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

# The endpoint of an SQL skill, which is also the name of its destination.
SQL_DATABASE = re.compile(r"sql:[a-z][a-z0-9_-]{0,63}")
READING_VERBS = ("SELECT", "WITH", "VALUES", "TABLE")
WRITING_VERBS = ("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE", "CALL")

_TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))"""
    r"""|[eE]'(?:[^'\\]|\\.|'')*+'?|'[^']*'?|"[^"]*"?|`[^`]*`?|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?:(?P=tag)|\Z)"""
    r"""|::|(?<![\w\])]):(?P<parameter>[^\W\d]\w*)|(?P<positional>\$\w+|%\(\w+\)s|(?<![\w@<])@[^\W\d]\w*)"""
    r"""|(?P<word>\w[\w$]*)|\S""",
    re.DOTALL,
)
_TEMPLATE = re.compile(r"\{\{\s*(?:[$.]|input\b)")
# Where a value must follow, ? and % are placeholders. Elsewhere they are operators.
_BEFORE_A_VALUE = {*"=(,<>", "LIKE", "ILIKE", "LIMIT", "OFFSET", "MATCH", "SELECT"}


@dataclass(frozen=True)
class Statement:
    verb: str
    # The names of the parameters, without repeats, in the order of their first use.
    parameters: tuple[str, ...]
    # The statement with $1, $2 and so on in place of the names, as PostgreSQL requires.
    numbered: str
    is_single: bool
    has_other_placeholders: bool
    # Names such as :id that are inside quotes, and so are not parameters.
    quoted_names: frozenset[str]


@lru_cache(maxsize=1024)
def read_statement(text: str) -> Statement:
    tokens = [token for token in _TOKEN.finditer(text) if not token["comment"]]
    names = tuple(dict.fromkeys(token["parameter"] for token in tokens if token["parameter"]))
    numbers = {name: f"${number}" for number, name in enumerate(names, 1)}
    stray = (after[0] in "?%{" and before[0].upper() in _BEFORE_A_VALUE for before, after in pairwise(tokens))
    has_positional = any(token["positional"] for token in tokens)
    texts = " ".join(token[0] for token in tokens if token[0].startswith("'"))
    return Statement(
        verb=next((token["word"].upper() for token in tokens if token["word"]), ""),
        parameters=names,
        numbered=_TOKEN.sub(lambda token: numbers.get(token["parameter"], token[0]), text),
        is_single=all(token[0] != ";" for token in tokens[:-1]),
        has_other_placeholders=has_positional or any(stray) or bool(_TEMPLATE.search(text)),
        quoted_names=frozenset(re.findall(r"(?<![\w:]):(\w+)", texts)),
    )
