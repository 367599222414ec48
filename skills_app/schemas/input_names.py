"""The names under which tool lists show inputs, such as `page_size` for `page[size]`.

A model vendor refuses a whole request if one input of one tool has a name that it does not accept.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256

from skills_app.schemas.schema import Node, subschemas

_ACCEPTED = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_MAX_LENGTH, _HASH_LENGTH = 64, 6
# Some APIs tell filters apart only by a sign, as in `created<` and `created>`.
_SIGNS = str.maketrans({"<": "_lt_", ">": "_gt_", "=": "_eq_", "!": "_not_"})
_DEPENDENCY_KEYWORDS = ("dependentRequired", "dependentSchemas", "dependencies")


def listed_names(schema: Node) -> dict[str, str]:
    """Returns a listed name for each name in the schema, at any depth, that a vendor would refuse."""
    names = {name for _, node in subschemas(schema) for name in _names_in(node)}
    plain = {name: _plain(name) for name in sorted(names) if not _ACCEPTED.fullmatch(name)}
    uses = Counter(plain.get(name, name).casefold() for name in names)
    return {name: each if uses[each.casefold()] == 1 else _with_hash(each, name) for name, each in plain.items()}


def _names_in(node: Node) -> Iterator[str]:
    yield from node.get("properties", ())
    yield from node.get("required", ())
    for keyword in _DEPENDENCY_KEYWORDS:
        for name, needs in node.get(keyword, {}).items():
            yield from (name, *(needs if isinstance(needs, list) else ()))


def _plain(name: str) -> str:
    text = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    plain = "_".join(re.findall("[a-zA-Z0-9]+", text.translate(_SIGNS)))
    loses_meaning = not plain or any(each.isalnum() and not each.isascii() for each in text)
    if not plain[:1].isalpha():
        plain = f"input_{plain}".rstrip("_")
    return _with_hash(plain, name) if loses_meaning or len(plain) > _MAX_LENGTH else plain


def _with_hash(plain: str, name: str) -> str:
    """Makes a name unique. Unlike a counter, a hash stays the same when a later version adds or reorders inputs."""
    return f"{plain[: _MAX_LENGTH - _HASH_LENGTH - 1]}_{sha256(name.encode()).hexdigest()[:_HASH_LENGTH]}"


def rename_inputs(schema: Node, names: dict[str, str]) -> None:
    """Renames the inputs in place. Each one's description gives its own name, which other text may still use."""

    def renamed(given: list[str]) -> list[str]:
        return [names.get(name, name) for name in given]

    for _, node in list(subschemas(schema)):
        for name in names.keys() & node.get("properties", ()):
            part = node["properties"][name]
            part["description"] = f"({name}) {part.get('description', '')}".strip()
            node.pop("propertyNames", None)  # It describes the original names.
        if "required" in node:
            node["required"] = renamed(node["required"])
        for keyword in node.keys() & {"properties", *_DEPENDENCY_KEYWORDS}:
            parts = node[keyword].items()
            node[keyword] = {names.get(n, n): renamed(part) if isinstance(part, list) else part for n, part in parts}
