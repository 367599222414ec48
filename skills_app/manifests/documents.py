"""Reads YAML and JSON files as JSON values, and keeps the line on which each part was written."""

import codecs
import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from skills_app.formats.exact_numbers import is_rounded
from skills_app.formats.jsontext import JsonError, Path, TooDeepError, as_floats, check_value, parse_json, pointer
from skills_app.limits import Limits
from skills_app.manifests.findings import Finding, ManifestError, Severity
from skills_app.messages import msg, shorten

_YamlLoader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LITERALS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99})")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


@dataclass(frozen=True)
class SourceFile:
    name: str
    content: bytes


@dataclass(frozen=True)
class Document:
    """A value from a file, with the line numbers of its parts."""

    file: str | None
    value: Any
    lines: dict[Path, int] = field(default_factory=dict)
    # The paths of the numbers that were written with more digits than a float can hold.
    rounded: list[Path] = field(default_factory=list)
    base: Path = ()

    def at(self, *path: str | int) -> "Document":
        value = self.value
        for step in path:
            value = value[step]
        return replace(self, value=value, base=self.base + path)

    def finding(self, code: str, path: Path, message: str, fix: str, severity: Severity = Severity.ERROR) -> Finding:
        path = self.base + path
        known = (self.lines.get(path[:length]) for length in range(len(path), -1, -1))
        return Finding(severity, code, pointer(path), message, fix, self.file, next(filter(None, known), 1))


def read_document(source: SourceFile, limits: Limits) -> Document:
    with _reading_errors(source, limits):
        document = _read_json(source, limits) if source.name.lower().endswith(".json") else _read_yaml(source, limits)
        check_value(document.value, limits.nesting)
    # A rounded number is an error only under keys whose values are sent upstream, or compared with what is sent.
    for path in document.rounded:
        if "examples" not in path and not {"default", "const", "enum", "value", "input"}.isdisjoint(path):
            cause = msg("This number has more digits than a manifest can keep, so it would be rounded.")
            fix = msg("Write it with 15 digits at most, or as text.")
            raise ManifestError([document.finding("rounded_number", path, cause, fix)])
    return document


def read_value(source: SourceFile, limits: Limits) -> Any:
    """Reads a large JSON or YAML document that has no file name. NUL is allowed, so callers must refuse it in text."""
    with _reading_errors(source, limits):
        if source.content.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"//", b"/*")):
            return as_floats(parse_json(source.content, limits.nesting, allow_nul=True))
        check_value(value := _read_yaml(source, limits).value, limits.nesting, allow_nul=True)
    return value


@contextlib.contextmanager
def _reading_errors(source: SourceFile, limits: Limits) -> Iterator[None]:
    if len(source.content) > limits.manifest_bytes:
        cause = msg("The file is larger than the limit of {limit:,} bytes.", limit=limits.manifest_bytes)
        raise _refusal(source, "too_large", None, cause, msg("Shorten it, or split it in two."))
    try:
        yield
    except JsonError as error:
        code = "too_large" if isinstance(error, TooDeepError) else "bad_json"
        cause = msg("The file cannot be read: {cause}.", cause=error.message)
        raise _refusal(source, code, error.line, cause, _json_fix(source, error)) from None


def _json_fix(source: SourceFile, error: JsonError) -> str:
    lines = source.content.removeprefix(codecs.BOM_UTF8).split(b"\n")[: error.line or 0] or [b""]
    if not source.content.strip():
        return msg("The file is empty.")
    if lines[-1].startswith(b"```"):
        return msg("Remove the ``` lines, which are Markdown's and not part of the file.")
    if re.search(rb"(^|\s)/[/*]", lines[-1]):
        return msg("Remove the comment: JSON allows none.")
    if re.search(rb",\s*[]}]", b"".join(lines[-2:])):
        return msg("Remove the comma after the last item.")
    return msg("Correct that, and save the file as UTF-8.")


def _refusal(source: SourceFile, code: str, line: int | None, cause: str, fix: str, path: Path = ()) -> ManifestError:
    return ManifestError([Finding(Severity.ERROR, code, pointer(path), cause, fix, source.name, line or 1)])


def _read_json(source: SourceFile, limits: Limits) -> Document:
    # The JSON parser gives no lines, so they come from reading the same text as YAML where that works.
    builder = _ValueBuilder(source, limits)
    try:
        builder.build()
    except ManifestError as error:
        if error.findings[0].code == "repeated_key":
            raise
    except yaml.YAMLError:
        pass
    return Document(source.name, as_floats(parse_json(source.content, limits.nesting)), builder.lines, builder.rounded)


def _read_yaml(source: SourceFile, limits: Limits) -> Document:
    builder = _ValueBuilder(source, limits)
    try:
        value = builder.build()
    except yaml.reader.ReaderError as error:
        line = source.content.count(b"\n", 0, error.position) + 1
        cause = msg("The file is not plain UTF-8 text: {cause}.", cause=error.reason)
        raise _refusal(source, "bad_encoding", line, cause, msg("Save it as UTF-8.")) from None
    except yaml.MarkedYAMLError as error:
        # libyaml has its own depth limit, which a long line can reach before `limits.nesting` is checked.
        too_deep = "nesting depth" in (error.problem or "")
        raise TooDeepError(limits.nesting) if too_deep else _syntax_error(source, error) from None
    return Document(source.name, value, builder.lines, builder.rounded)


def _syntax_error(source: SourceFile, error: yaml.MarkedYAMLError) -> ManifestError:
    # The parser notices a key with no colon only on the next line.
    position = error.context_mark if "simple key" in (error.context or "") else error.problem_mark
    line = position.line + 1 if position else 1
    lines = [text.decode(errors="replace") for text in source.content.splitlines()[:line]]
    # It is also a line late when the colon is full-width, or is followed by a space that is not an ordinary one.
    if len(lines) == line > 1 and re.match(r"[\s\w-]*(:[\u00a0\u3000]|：)", lines[-2]):
        line -= 1
    text = "".join(lines[line - 1 : line])
    if "\t" in text:
        fix = msg("Indent with spaces: YAML does not allow tabs there.")
    elif text.startswith("```"):
        fix = msg("Remove the ``` lines, which are Markdown's and not part of the file.")
    elif re.match(r"[\s\w-]*：", text):
        fix = msg('Write ": " after the key in place of the full-width colon "：".')
    elif re.search("[\u00a0\u3000]", text):
        fix = msg("Replace the no-break or full-width spaces on this line with ordinary ones.")
    else:
        fix = msg('Check the indentation, put ": " after each key, and quote values that hold ": " or start with "{{".')
    return _refusal(source, "bad_yaml", line, msg("This is not valid YAML: {cause}.", cause=error.problem), fix)


class _ValueBuilder:
    """Builds a value from parser events, to avoid PyYAML's own types (dates, `no` as false) and unbounded aliases."""

    def __init__(self, source: SourceFile, limits: Limits) -> None:
        self.source, self.limits = source, limits
        self.events: Iterator[Any] = yaml.parse(source.content, Loader=_YamlLoader)
        self.lines: dict[Path, int] = {}
        self.anchors: dict[str, tuple[Any, int]] = {}
        self.size = 0
        self.rounded: list[Path] = []

    def build(self) -> Any:
        value = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                following = self._node(next(self.events), ())
                if value is not None and following is not None:
                    cause = msg("The file holds more than one YAML document.")
                    raise self._refuse("bad_yaml", event, (), cause, msg("Give each a file of its own."))
                value = value if following is None else following
        return value

    def _refuse(self, code: str, event: Any, path: Path, cause: str, fix: str) -> ManifestError:
        return _refusal(self.source, code, event.start_mark.line + 1, cause, fix, path)

    def _node(self, event: Any, path: Path) -> Any:
        if len(path) > self.limits.nesting:
            raise TooDeepError(self.limits.nesting)
        self.lines.setdefault(path, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event, path)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            cause = msg("The YAML tag {tag} is not supported.", tag=shorten(event.tag, 60))
            raise self._refuse("bad_yaml", event, path, cause, msg("Remove the tag, or quote the value."))
        size_before = self.size
        self.size += 1
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            self.size += len(event.value)
            value = event.value if event.style or event.tag else plain_scalar(event.value)
            if isinstance(value, float) and value and is_rounded(event.value, value):
                self.rounded.append(path)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(item, (*path, index)) for index, item in enumerate(self._until_end())]
        else:
            value = self._mapping(path)
        if event.anchor:
            self.anchors[event.anchor] = value, self.size - size_before
        return value

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, event: Any, path: Path) -> Any:
        if event.anchor not in self.anchors:
            cause = msg("The alias *{name} names no finished anchor.", name=event.anchor)
            raise self._refuse("bad_yaml", event, path, cause, msg('Quote a value that starts with "*".'))
        value, size = self.anchors[event.anchor]
        self.size += size
        if self.size > self.limits.manifest_bytes:
            cause = msg("Aliases expand the file past the limit of {limit:,} bytes.", limit=self.limits.manifest_bytes)
            raise self._refuse("too_large", event, path, cause, msg("Share schemas with $defs and $ref instead."))
        return value

    def _mapping(self, path: Path) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merges = False
        for event in self._until_end():
            if not isinstance(event, yaml.ScalarEvent):
                cause = msg("A key must be plain text.")
                raise self._refuse("bad_yaml", event, path, cause, msg('Quote a value that starts with "{{".'))
            key, key_path = event.value, (*path, event.value)
            if key in own:
                line = self.lines[key_path]
                cause = msg("The key {key!r} is repeated; it is first on line {line}.", key=key, line=line)
                raise self._refuse("repeated_key", event, key_path, cause, msg("Keep one of the two."))
            self.lines[key_path] = event.start_mark.line + 1 if event.start_mark else 1
            self.size += len(key)
            own[key] = self._node(next(self.events), key_path)
            merges |= key == "<<" and not event.style
        return _with_merged(own) if merges else own


def _with_merged(own: dict[str, Any]) -> dict[str, Any]:
    merged = own.get("<<")
    sources = merged if isinstance(merged, list) else [merged]
    if not all(isinstance(source, dict) for source in sources):
        return own
    del own["<<"]
    return {key: value for source in (*reversed(sources), own) for key, value in (source or {}).items()}


def plain_scalar(text: str) -> Any:
    if (lower := text.lower()) in _LITERALS:
        return _LITERALS[lower]
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text) and math.isfinite(float(text)):
        return float(text)
    return text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def _represent_text(self, text: str) -> yaml.Node:
        # PyYAML would not quote some text that `read_document` reads as a number, such as 1e3.
        style = '"' if not isinstance(plain_scalar(text), str) or not text.replace("\n", "").isprintable() else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style or ("|" if "\n" in text else None))


_Dumper.add_representer(str, _Dumper._represent_text)


def write_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, sort_keys=False, width=math.inf)
