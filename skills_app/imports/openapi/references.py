"""Bundles a document: copies into it the parts of other files that it refers to, so that each $ref is local.

Only those parts are copied, and only if they are OpenAPI objects. So a document from elsewhere cannot pull in a file
of credentials that happens to lie beside it.
"""

import hashlib
import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote, unquote, urljoin

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import Path, at_pointer, pointer
from skills_app.imports.drafts import SkipError
from skills_app.imports.openapi.parsing import METHODS, ApiObject, is_document, is_openapi_object, mapping, parse_file
from skills_app.limits import Limits
from skills_app.manifests.documents import SourceFile
from skills_app.messages import msg, shorten

# Returns the file at a URL, which is usually relative to the document. Raises SkipError with the reason if it cannot.
ReadFile = Callable[[str], bytes]

MAX_FILES = 5000
# The keys of a bundled document that hold the copied parts, and the reason for each reference that was not read.
BUNDLED, UNREAD = "x-bundled", "x-unread"
_MAX_HOPS = 20
_ABSOLUTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|/")
# The keys below these are names that the author chose.
_MAPS = {
    *("paths", "schemas", "definitions", "$defs", "properties", "patternProperties", "responses", "parameters"),
    *("headers", "content", "examples", "requestBodies", "securitySchemes", "securityDefinitions", "pathItems"),
}
# OpenAPI allows no reference in these places, but common tools do. The target is written in the reference's place.
_INLINED = {*_MAPS, *METHODS, "info", "components", "servers", "security"}
# A $ref below these keys is data, or leads to text that no import uses.
_DATA = re.compile(r"example|value|description|x-.*(examples?|[sS]amples)")
_IN_DATA = "value"


def is_absolute(location: str) -> bool:
    return bool(_ABSOLUTE.match(location))


def bundled(root: ApiObject, name: str, read: ReadFile, limits: Limits) -> ApiObject:
    """Returns a copy of the document that needs no other file. `name` is how other files refer back to it."""
    return _Bundler(root, quote(name), read, limits).bundle()


def too_large(limits: Limits) -> SkillwardError:
    cause = msg(
        "The document and its files are over the limit of {files:,} files or {size:,} bytes.",
        files=MAX_FILES,
        size=limits.document_bytes,
    )
    return SkillwardError(Code.TOO_LARGE, cause, msg("Split it, and import each part."))


class _Bundler:
    """A file's location is its URL, relative to the document wherever the references are."""

    def __init__(self, root: ApiObject, location: str, read: ReadFile, limits: Limits) -> None:
        self._root, self._home, self._read, self._limits = root, location, read, limits
        self._files: dict[str, Any] = {location: root}
        self._names: dict[str, dict[str, str]] = {}
        self._parts: ApiObject = dict(mapping(root.get(BUNDLED)))
        self._unread: ApiObject = dict(mapping(root.get(UNREAD)))
        self._references: dict[tuple[str, str], str] = {}
        self._pending: deque[tuple[str, str, str, Any]] = deque()
        self._bytes_read = self._size = 0

    def bundle(self) -> ApiObject:
        document: ApiObject = self._copy(self._root, self._home, "", 0)
        while self._pending:
            key, name, location, part = self._pending.popleft()
            self._parts[key] = {name: self._copy(part, location, "", 0)}
        return document | {key: value for key, value in ((BUNDLED, self._parts), (UNREAD, self._unread)) if value}

    def _copy(self, node: Any, location: str, keyword: str, depth: int) -> Any:
        """Copies a node with its references made local. `keyword` is its key, or empty if that is a chosen name."""
        self._size += 1 + len(node) if isinstance(node, str) else 1
        if self._size > self._limits.document_bytes:
            raise too_large(self._limits)
        if isinstance(node, list):
            return [self._copy(item, location, _IN_DATA * (keyword == _IN_DATA), depth + 1) for item in node]
        if not isinstance(node, dict):
            return node
        self._size += sum(map(len, node))
        reference = node.get("$ref") if keyword != _IN_DATA else None
        copy = {
            key: self._copy(value, location, _keyword_of(key, keyword), depth + 1)
            for key, value in node.items()
            if key != "$ref" or not isinstance(reference, str)
        }
        if isinstance(reference, str):
            return self._with_reference(copy, reference, location, keyword, depth)
        if keyword == "examples":  # No operation needs an example.
            return {name: each for name, each in copy.items() if str(mapping(each).get("$ref")) not in self._unread}
        if keyword == "discriminator" and (choices := mapping(copy.get("mapping"))):
            references = {key: to for key, to in choices.items() if re.search(r"[/#]|\.(json|ya?ml)$", str(to))}
            copy["mapping"] = choices | {key: self._local(location, str(to)) for key, to in references.items()}
        return copy

    def _with_reference(self, siblings: ApiObject, reference: str, location: str, keyword: str, depth: int) -> Any:
        if keyword in _INLINED and depth < self._limits.nesting:
            try:
                found_in, _, part = self._find(location, reference)
            except SkipError:
                pass  # `_local` records the reason.
            else:
                copy = self._copy(part, found_in, keyword, depth + 1)
                return copy | siblings if isinstance(copy, dict) else copy
        return {"$ref": self._local(location, reference)} | siblings

    def _local(self, location: str, reference: str) -> str:
        if (location, reference) not in self._references:
            self._references[location, reference] = self._add_part(location, reference)
        return self._references[location, reference]

    def _add_part(self, location: str, reference: str) -> str:
        try:
            found_in, fragment, part = self._find(location, reference)
        except SkipError as skip:
            if location != self._home:
                file, mark, fragment = reference.partition("#")
                reference = _joined(location, file) + mark + fragment
            self._unread.setdefault(reference, str(skip))
            return reference
        if found_in == self._home:
            return reference if unquote(reference) == f"#{fragment}" else f"#{fragment.replace('%', '%25')}"
        key = hashlib.sha256(f"{found_in}#{fragment}".encode()).hexdigest()[:12]
        last = fragment.rpartition("/")[2] or posixpath.splitext(posixpath.basename(unquote(found_in)))[0]
        name = re.sub(r"[^\w.-]+", "_", last)[:80] or "_"
        if key not in self._parts:
            self._parts[key] = {}
            self._pending.append((key, name, found_in, part))
        return f"#/{BUNDLED}/{key}/{name}"

    def _find(self, location: str, reference: str) -> tuple[str, str, Any]:
        """Returns the location, the JSON Pointer and the value of a reference's target. Raises SkipError."""
        rest: list[str] = []
        for _ in range(_MAX_HOPS):
            location, fragment = self._split(location, reference)
            node = file = self._file(location)
            steps = [*fragment.split("/")[1:], *rest]
            for index, step in enumerate(steps):
                try:
                    node = at_pointer(node, f"/{step}")
                except LookupError:
                    # A pointer may lead through another reference, as when `schemas` is kept in a file of its own.
                    if not isinstance(further := mapping(node).get("$ref"), str):
                        raise SkipError(msg("That part is missing.")) from None
                    reference, rest = further, steps[index:]
                    break
            else:
                if not is_document(file) and not is_openapi_object(node):
                    raise SkipError(msg("It is not a schema or another OpenAPI object."))
                return location, "".join(f"/{step}" for step in steps), node
        raise SkipError(msg("That part is missing."))

    def _split(self, location: str, reference: str) -> tuple[str, str]:
        """Returns the location and the JSON Pointer that a reference stands for, which may be by $id or $anchor."""
        file, _, fragment = reference.partition("#")
        fragment = unquote(fragment)
        if file and (named := self._named(location).get(file)) is not None:
            return location, named + fragment
        location = _joined(location, file)
        if fragment and not fragment.startswith("/"):
            # Some documents leave out a pointer's first slash.
            return location, self._named(location).get(f"#{fragment}", f"/{fragment}")
        return location, "" if fragment == "/" else fragment

    def _named(self, location: str) -> dict[str, str]:
        if location not in self._names:
            self._names[location] = dict(_names_in(self._file(location), ()))
        return self._names[location]

    def _file(self, location: str) -> Any:
        if location not in self._files:
            if len(self._files) > MAX_FILES:
                raise too_large(self._limits)
            self._files[location] = self._load(location)
        if isinstance(found := self._files[location], SkipError):
            raise SkipError(str(found))
        return found

    def _load(self, location: str) -> Any:
        try:
            content = self._read(location)
        except SkipError as skip:
            return skip
        self._bytes_read += len(content)
        if self._bytes_read > self._limits.document_bytes:
            raise too_large(self._limits)
        try:
            return parse_file(SourceFile(shorten(unquote(location), 100), content), self._limits)
        except SkillwardError as error:
            return SkipError(error.message)


def _keyword_of(key: str, parent: str) -> str:
    if parent in _MAPS:
        return ""
    return _IN_DATA if parent == _IN_DATA or _DATA.fullmatch(key) else key


def _joined(location: str, file: str) -> str:
    """Returns the location of a file that the file at `location` refers to."""
    if not file:
        return location
    path, mark, query = file.replace("\\", "/").partition("?")
    if is_absolute(path) or is_absolute(location):
        try:
            return urljoin(location if is_absolute(location) else "", path + mark + query)
        except ValueError:
            return file  # Reading it will fail, with a reason.
    folder = unquote(posixpath.dirname(location.partition("?")[0]))
    return quote(posixpath.normpath(posixpath.join(folder, unquote(path)))) + mark + query


def _names_in(node: Any, path: Path) -> Iterator[tuple[str, str]]:
    """Yields each $id, and each $anchor after a "#", with the JSON Pointer of its schema."""
    if isinstance(node, dict):
        for keyword, mark in (("$id", ""), ("$anchor", "#")):
            if isinstance(name := node.get(keyword), str):
                yield mark + name, pointer(path)
    for step, child in node.items() if isinstance(node, dict) else enumerate(node if isinstance(node, list) else ()):
        if isinstance(child, dict | list):
            yield from _names_in(child, (*path, step))
