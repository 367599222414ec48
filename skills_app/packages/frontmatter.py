"""Reads the YAML at the top of SKILL.md, and checks it against the Agent Skills specification."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import yaml

from skills_app.limits import Limits
from skills_app.manifests.documents import Document, SourceFile, plain_scalar, read_document
from skills_app.manifests.findings import Finding, ManifestError, Severity
from skills_app.messages import listed, msg, shorten
from skills_app.packages.contents import SKILL_FILE, refusal

_BLOCK = re.compile(r"(---[ \t]*\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_NAME = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_MAX_LENGTHS = {"name": 64, "description": 1024, "compatibility": 500}
_KEYS = ("name", "description", "license", "compatibility", "metadata", "allowed-tools")
# Every process keeps the frontmatter in memory, and sends it in each list of packages.
_MAX_BYTES = 32 * 1024
_NOT_IN_STRICT_YAML = (yaml.FlowMappingStartToken, yaml.FlowSequenceStartToken, yaml.AnchorToken, yaml.TagToken)

# Unquoted, these are listed as one value, and a client that checks the list by YAML 1.2 reads another.
_MISREAD = re.compile(
    r"[-+]?0[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]+)?|0o[0-7]+|0x[0-9a-fA-F]+|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)"
    r"|[-+]?([0-9]{101,}|[0-9.]+[eE]\+?[0-9]{3,})"
    r"|(?!(true|True|TRUE|false|False|FALSE|null|Null|NULL)$)(?i:true|false|null)"
)


@dataclass(frozen=True)
class Frontmatter:
    document: Document
    text: str

    @property
    def metadata(self) -> dict[str, Any]:
        """Returns `metadata` with each scalar as it was typed, since YAML reads the version 1.10 as 1.1."""
        metadata = yaml.load(self.text, yaml.BaseLoader).get("metadata")
        return metadata if isinstance(metadata, dict) else {}


def read_frontmatter(content: bytes) -> Frontmatter:
    """Raises ManifestError unless it has a valid name and description."""
    try:
        block = _BLOCK.match(content.decode())
    except UnicodeDecodeError as error:
        cause = msg("The file is not plain UTF-8 text: {cause}.", cause=error.reason)
        raise refusal("bad_encoding", cause, msg("Save it as UTF-8."), SKILL_FILE) from None
    # The first line is kept, so that lines are numbered as in the file.
    source = SourceFile(SKILL_FILE, block[1].encode() if block else b"")
    document = read_document(source, Limits(manifest_bytes=_MAX_BYTES))
    if not (block and isinstance(document.value, dict)):
        fix = msg('Begin it with the line ---, then "name: ..." and "description: ...", then --- again.')
        # The quotation shows an invisible character, which is the usual cause if the file looks right.
        cause = msg("The file does not begin with frontmatter, but with {text!r}.", text=shorten(content.decode(), 60))
        raise refusal("missing_key", cause, fix, SKILL_FILE)
    if errors := list(_errors(document)):
        raise ManifestError(errors)
    try:
        yaml.compose(block[1], yaml.BaseLoader)
    except yaml.YAMLError as error:  # libyaml, which has read it, allows a few things that other parsers do not.
        cause = msg("This is not valid YAML: {cause}.", cause=getattr(error, "problem", None) or type(error).__name__)
        raise refusal(
            "bad_yaml", cause, msg("Indent with spaces: YAML does not allow tabs there."), SKILL_FILE
        ) from None
    return Frontmatter(document, block[1])


def _errors(document: Document) -> Iterator[Finding]:
    for key, limit in _MAX_LENGTHS.items():
        value = document.value.get(key)
        if value is None and key == "compatibility":
            continue
        if not (isinstance(value, str) and value.strip() and len(value) <= limit):
            cause = msg("{key} must be text of 1 to {limit:,} characters.", key=key, limit=limit)
            code = "missing_key" if value is None else "bad_value"
            yield document.finding(code, (key,), cause, _fix_for(value, limit))
        elif key == "name" and not _NAME.fullmatch(value):
            cause = msg("{name!r} cannot be a package's name.", name=value)
            fix = msg(
                "Use a to z, digits and single hyphens. A name for people, in any language, goes in metadata.title."
            )
            yield document.finding("bad_value", (key,), cause, fix)


def _fix_for(value: Any, limit: int) -> str:
    if value is not None and not isinstance(value, str):
        return msg("Put the value in quotes.")
    if value and len(value) > limit:
        return msg("Shorten it: it has {count:,}. Details can go below the frontmatter.", count=len(value))
    return msg("Write it between the two --- lines.")


def _ambiguous_values(tokens: list[Any]) -> Iterator[Finding]:
    """Yields a finding for each unquoted value that YAML 1.1 and 1.2 do not read alike, such as 010, no or a date."""
    resolver = yaml.resolver.Resolver()  # PyYAML follows YAML 1.1.
    for before, token in pairwise(tokens):
        if not (isinstance(token, yaml.ScalarToken) and token.plain):
            continue
        text, is_key = token.value, isinstance(before, yaml.KeyToken)
        if text == "<<" if is_key else _MISREAD.fullmatch(text):
            severity = Severity.BLOCKER
        elif is_key:
            continue
        else:
            is_text_in_1_1 = resolver.resolve(yaml.ScalarNode, text, (True, False)).endswith(":str")
            if is_text_in_1_1 == isinstance(plain_scalar(text), str):
                continue
            severity = Severity.ADVICE
        cause = msg("Agents do not all read {text} as the same value.", text=shorten(text, 60))
        line = token.start_mark.line + 1
        yield Finding(severity, "bad_frontmatter", "", cause, msg("Put the value in quotes."), SKILL_FILE, line)


def unportable_parts(frontmatter: Frontmatter) -> Iterator[Finding]:
    """Yields a blocker for each thing that the specification's own validator, skills-ref, or an MCP client refuses."""
    document, text = frontmatter.document, frontmatter.text

    def blocker(line: int | None, cause: str, fix: str) -> Finding:
        return Finding(Severity.BLOCKER, "bad_frontmatter", "", cause, fix, SKILL_FILE, line)

    if unknown := [key for key in document.value if key not in _KEYS]:
        cause = msg("Agent Skills has no such key: {keys}.", keys=listed(shorten(key, 60) for key in unknown[:10]))
        yield blocker(document.lines.get((unknown[0],)), cause, msg("Move it under metadata, or remove it."))
    tokens = list(yaml.scan(text, yaml.BaseLoader))
    if token := next((each for each in tokens if isinstance(each, _NOT_IN_STRICT_YAML)), None):
        cause = msg("Some agents cannot read brackets, braces, anchors or tags in frontmatter.")
        yield blocker(token.start_mark.line + 1, cause, msg("Put each item on a line of its own, or quote the value."))
    if (position := text.find("---", 3)) > 0:
        cause = msg("Some agents take the --- on this line for the end of the frontmatter.")
        yield blocker(text.count("\n", 0, position) + 1, cause, msg("Remove it."))
    ambiguous = sorted(_ambiguous_values(tokens), key=lambda finding: finding.severity is not Severity.BLOCKER)
    yield from ambiguous[:10]
