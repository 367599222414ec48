"""An OpenAPI or Swagger document: resolves its references, and finds its operations and servers."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from skills_app.formats.jsontext import at_pointer, to_json
from skills_app.imports.drafts import SkipError, text_of
from skills_app.imports.openapi.parsing import METHODS, ApiObject, bad_document, listed, mapping, parse_document
from skills_app.imports.openapi.references import UNREAD, ReadFile, bundled
from skills_app.limits import Limits
from skills_app.manifests.documents import SourceFile
from skills_app.manifests.endpoints import origin_of
from skills_app.messages import Message, msg, shorten


def _no_other_files(location: str) -> bytes:
    raise SkipError(msg("That file was not sent with the document."))


class Api:
    def __init__(
        self, content: bytes, limits: Limits, *, name: str = "", read: ReadFile = _no_other_files, url: str = ""
    ) -> None:
        """`read` gives the files that the document refers to. Relative servers are resolved against `url`."""
        self.root = bundled(parse_document(SourceFile(name or "document", content), limits), name, read, limits)
        self.is_swagger = str(self.root.get("swagger")).startswith("2")
        self._url = url.partition("?")[0]
        try:
            self._paths = self.resolve(self.root.get("paths"))
        except SkipError as skip:
            raise bad_document(str(skip), msg("Send one that describes operations.")) from None
        if not self._paths:
            raise bad_document(msg("The document has no paths."), msg("Send one that describes operations."))
        self.title = text_of(mapping(self.root.get("info")).get("title"), 200) or "API"

    @cached_property
    def may_guide_masking(self) -> bool:
        """Returns whether the document marks any field as sensitive or not, or has a token in a path."""
        return any(re.search(r"(?i)token}", path) for path in self._paths) or '"x-sensitive"' in to_json(self.root)

    def target(self, reference: str) -> Any:
        shown = shorten(unquote(reference).replace("\0", ""), 100)
        if not reference.startswith("#"):
            why = mapping(self.root.get(UNREAD)).get(reference)
            why = why if isinstance(why, Message) else text_of(why, 500)
            raise SkipError(msg("It refers to {ref}, outside the document. {why}", ref=shown, why=why))
        try:
            return at_pointer(self.root, unquote(reference) if reference.startswith("#/") else "/#")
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
        """Yields (method, path, path item) for each operation. One that cannot be resolved gives its SkipError."""
        for path, written in self._paths.items():
            if path.startswith("x-"):
                continue
            try:
                item = self.resolve(written)
            except SkipError as skip:
                yield "", path, skip
                continue
            item = {key.lower() if key.lower() in METHODS else key: value for key, value in item.items()}
            for method, operation in (mapping(item.get("additionalOperations")) | item).items():
                if method in METHODS and method in item:
                    yield method, path, self._checked(item, method)
                elif "responses" in mapping(operation) and not method.startswith("x-"):
                    shown = text_of(method, 40).upper()
                    yield method, path, SkipError(msg("Skills do not send {method}.", method=shown))

    def _checked(self, item: ApiObject, method: str) -> ApiObject | SkipError:
        """Returns the path item, or the SkipError of a file that should have held the operation or a part of it."""
        try:
            operation = self.resolve(item[method])
            for part in (item, operation):
                for key in ("parameters", "servers", "security"):
                    self.resolve(part.get(key))
        except SkipError as skip:
            return skip
        return item | {method: operation}

    def server_of(self, item: ApiObject, operation: ApiObject) -> str:
        """Returns the URL of the operation's server. It may be relative or empty if the document's URL is unknown."""
        url = self._swagger_server(operation) if self.is_swagger else self._first_server(item, operation)
        if url.startswith("//"):
            # Credentials go to another host over HTTPS, even if the document came over plain HTTP.
            return f"{'http' if origin_of(f'http:{url}') == origin_of(self._url) else 'https'}:{url}"
        # A server that begins with a variable or a host's name is not a relative URL, and needs a base URL.
        if self._url and not re.match(r"\$?\{|[\w-]+(\.[\w-]+)*(:|\.[a-z]{2,}(/|$))", url):
            return urljoin(self._url, url or "/")
        return url

    def _first_server(self, item: ApiObject, operation: ApiObject) -> str:
        nearest_first = (listed(part.get("servers")) for part in (operation, item, self.root))
        servers: list[Any] = next(filter(None, nearest_first), [{}])
        server = self.resolve(servers[0])
        url = text_of(server.get("url"), 2000)
        for name, variable in mapping(server.get("variables")).items():
            url = url.replace(f"{{{name}}}", str(mapping(variable).get("default", f"{{{name}}}")))
        return url

    def _swagger_server(self, operation: ApiObject) -> str:
        schemes = listed(operation.get("schemes")) or listed(self.root.get("schemes"))
        host, base = text_of(self.root.get("host"), 300), text_of(self.root.get("basePath"), 1000)
        own_scheme, _, own_host = origin_of(self._url).partition("://")
        if not host and not own_host:
            return base
        rest = f"//{host or own_host}/{base.lstrip('/')}"
        if host in ("", own_host) and (own_scheme == "https" or own_scheme in schemes):
            return f"{own_scheme}:{rest}"
        return f"{'https' if 'https' in schemes else 'http'}:{rest}" if schemes else rest
