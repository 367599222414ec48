"""Draft manifests, which both importers produce, and the helpers that complete and validate them."""

import re
from dataclasses import dataclass, field
from typing import Any

from skills_app.formats.jsontext import JsonError, check_value, to_json
from skills_app.limits import Limits
from skills_app.manifests.documents import Document
from skills_app.manifests.findings import ManifestError
from skills_app.manifests.loading import LoadedManifest, load_document
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import msg, shorten
from skills_app.schemas.schema import Node, Schema, first_of, required_of, subschemas

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


class SkipError(Exception):
    """One operation or tool cannot become a skill. The message says why."""

    def __str__(self) -> str:
        """Returns the reason itself, since Exception.__str__ would turn a translatable Message into plain text."""
        reason: str = self.args[0]
        return reason


@dataclass
class Draft:
    # `source` is the operation's id, or the name or URI in an MCP server's list. `key`, such as "GET /pets", tells
    # equal sources apart.
    source: str
    key: str
    # The text that the skill's name is made from.
    stem: str
    # The manifest, without a name or version. It is empty if the draft is skipped, and then `reason` says why.
    document: dict[str, Any] = field(default_factory=dict)
    reason: str = ""
    notes: list[str] = field(default_factory=list)
    name: str = ""
    kind: SkillKind = SkillKind.TOOL


def snake_case(text: str) -> str:
    return re.sub(r"[^a-z0-9-]+", "_", _CAMEL_CASE_BOUNDARY.sub("_", text).lower()).strip("_-")


def text_of(value: Any, limit: int) -> str:
    return shorten(value.replace("\0", "").strip(), limit) if isinstance(value, str) else ""


def holds_nul(value: Any) -> bool:
    """A manifest cannot hold a NUL character, so an example or a default that has one is left out."""
    return "\\u0000" in to_json(value)


def tags_of(*names: Any) -> list[str]:
    tags = (" ".join(re.sub("[,，、]", " ", text_of(name, 64)).split()) for name in names)
    return list(dict.fromkeys(filter(None, tags)))[:50]


def describe_required(root: Node) -> list[str]:
    """Describes each undescribed required input by its name, so that it is no blocker. Returns a note that says so."""
    schema, named = Schema(root), set()
    for _, node in list(subschemas(root)):
        for name in required_of([node] if isinstance(node.get("required"), list) else ()):
            nodes = schema.below(schema.expand(node), name)
            if not text_of(first_of(nodes, "description"), 10):
                properties = node.setdefault("properties", {})
                if isinstance(own := properties.get(name, {}), dict):
                    words = snake_case(name).replace("_", " ").replace("-", " ") if name.isascii() else ""
                    properties[name] = own | {"description": f"The {words or name}."}
                    named.add(name)
    names = text_of(", ".join(sorted(named)), 200)
    note = msg("These inputs had no description, and are described by their names: {names}.", names=names)
    return [note] if named else []


def load_draft(document: dict[str, Any], limits: Limits) -> LoadedManifest:
    """Loads a draft with the same checks as any manifest, dropping the examples that fail them. Raises SkipError."""
    try:
        check_value(document, limits.nesting)
        if len(to_json(document).encode()) > limits.manifest_bytes:
            raise SkipError(msg("Its manifest would be over the limit of {n:,} bytes.", n=limits.manifest_bytes))
        return load_document(Document(None, document), lambda key, path: None, limits)
    except JsonError as error:
        raise SkipError(msg("In its manifest, {cause}.", cause=error.message)) from None
    except ManifestError as error:
        bad = {int(finding.path.split("/")[3]) for finding in error.findings if finding.code == "bad_example"}
        if not bad:
            raise SkipError(error.findings[0].message) from None
    kept = [example for index, example in enumerate(document["contract"]["examples"]) if index not in bad]
    contract = {key: value for key, value in document["contract"].items() if key != "examples"}
    return load_draft(document | {"contract": contract | ({"examples": kept} if kept else {})}, limits)
