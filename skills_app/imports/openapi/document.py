"""Parses an OpenAPI or Swagger document, resolves its references, and finds its operations and servers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import at_pointer
from skills_app.imports.drafts import SkipError, text_of
from skills_app.limits import Limits
from skills_app.manifests.documents import SourceFile, read_value
from skills_app.messages import msg, shorten

ApiObject = dict[str, Any]

_METHODS = ("get", "post", "put", "patch", "delete", "head", "options", "trace", "query")


def mapping(value: Any) -> ApiObject:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


class Api:
    def __init__(self, content: bytes, limits: Limits) -> None:
        # A schema may start a dozen levels down in a document, and then nest as deeply as a manifest's schema.
        bounds = replace(limits, manifest_bytes=limits.document_bytes, nesting=2 * limits.nesting)
        self.root = mapping(read_value(SourceFile("document", content), bounds))
        self.is_swagger = str(self.root.get("swagger")).startswith("2")
        if not self.is_swagger and not str(self.root.get("openapi")).startswith("3"):
            cause = msg("The document is neither OpenAPI 3 nor Swagger 2.0: it has no such openapi or swagger key.")
            raise _invalid(cause, msg("Send the text of the description itself, as JSON or YAML."))
        if not mapping(self.root.get("paths")):
            raise _invalid(msg("The document has no paths."), msg("Send one that describes operations."))
        self.title = text_of(mapping(self.root.get("info")).get("title"), 200) or "API"

    def target(self, reference: str) -> Any:
        shown = shorten(reference, 100)
        if not reference.startswith("#/"):
            raise SkipError(msg("It refers to {ref}, outside the document. Bundle it into one file.", ref=shown))
        try:
            return at_pointer(self.root, unquote(reference))
        except LookupError:
            raise SkipError(msg("It refers to {ref}, which is missing.", ref=shown)) from None

    def resolve(self, node: Any) -> ApiObject:
        """Returns the node with its $ref resolved. Keys written beside the $ref override those of the target."""
        part, seen = mapping(node), set()
        while isinstance(reference := part.get("$ref"), str):
            if reference in seen:
                raise SkipError(msg("{ref} refers only to itself.", ref=shorten(reference, 100)))
            seen.add(reference)
            part = mapping(self.target(reference)) | {key: value for key, value in part.items() if key != "$ref"}
        return part

    def operations(self) -> Iterator[tuple[str, str, ApiObject | SkipError]]:
        """Yields (method, path, path item) for each operation. A path that cannot be resolved gives its SkipError."""
        for path, written in self.root["paths"].items():
            if path.startswith("x-"):
                continue
            try:
                item = self.resolve(written)
            except SkipError as skip:
                yield "", path, skip
            else:
                yield from ((method, path, item) for method in item if method in _METHODS)

    def server_of(self, item: ApiObject, operation: ApiObject) -> str:
        """Returns the URL of the operation's server, which may be relative or empty."""
        if self.is_swagger:
            schemes = listed(operation.get("schemes")) or listed(self.root.get("schemes")) or ["https"]
            host, base = text_of(self.root.get("host"), 300), text_of(self.root.get("basePath"), 1000)
            return f"{'https' if 'https' in schemes else 'http'}://{host}/{base.lstrip('/')}" if host else base
        nearest_first = (listed(part.get("servers")) for part in (operation, item, self.root))
        servers: list[Any] = next(filter(None, nearest_first), [{}])
        url = text_of(mapping(servers[0]).get("url"), 2000)
        for name, variable in mapping(mapping(servers[0]).get("variables")).items():
            url = url.replace(f"{{{name}}}", str(mapping(variable).get("default", f"{{{name}}}")))
        return f"https:{url}" if url.startswith("//") else url


def _invalid(cause: str, suggestion: str) -> SkillwardError:
    return SkillwardError(Code.MANIFEST_INVALID, cause, suggestion, details=[{"path": "/document", "message": cause}])
