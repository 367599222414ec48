"""Collects one operation's inputs, with the bindings that map them back to a request, and describes its files."""

from typing import Any

from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.media import JSON, is_sendable
from skills_app.imports.openapi.parsing import ApiObject, listed
from skills_app.imports.openapi.schemas import FIELD_ANNOTATIONS, SchemaConverter
from skills_app.manifests.files import ANY_BYTES
from skills_app.schemas.schema import Node, types_of

_MAX_DEPTH = 4
_DELIMITED = {"spaceDelimited": "space", "pipeDelimited": "pipe"}
_SWAGGER_STYLES = {"csv": "comma", "ssv": "space", "tsv": "tab", "pipes": "pipe"}


class RequestInputs:
    def __init__(self, api: Api, schemas: SchemaConverter, method: str, notes: list[str]) -> None:
        self.api, self.schemas, self.method, self.notes = api, schemas, method, notes
        self.writes = method not in ("get", "head", "options")
        self.schema: Node = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
        self.bindings: dict[str, Any] = {}
        # `example` maps inputs to their parameters' examples. `body_examples` has (summary, inputs) for each body.
        self.example: dict[str, Any] = {}
        self.body_examples: list[tuple[str, dict[str, Any]]] = []

    def add(self, location: str, name: str, node: Node, is_required: bool) -> str:
        """Adds an input, and returns its name, which has the location as a prefix if another input has `name`."""
        field = name
        while field in self.schema["properties"]:
            field = f"{location}_{field}"
        self.schema["properties"][field] = node
        self.schema["required"] += [field] * is_required
        return field

    def bind(self, location: str, name: str, node: Node, is_required: bool, style: str | None = None) -> str:
        field = self.add(location, name, node, is_required)
        self.bindings.setdefault(location, {})[name] = f"input.{field}"
        if style:
            self.bindings.setdefault("styles", {})[field] = style
        return field

    def list_under(self, key: str, field: str) -> None:
        self.bindings.setdefault(key, []).append(field)

    def kinds_of(self, node: Node, depth: int = 0) -> set[str]:
        """Returns the JSON types that a schema names or implies."""
        node = self.schemas.dereference(node)
        implied = {kind for kind, keyword in (("object", "properties"), ("array", "items")) if keyword in node}
        parts = [*node.get("anyOf", ()), *node.get("allOf", ())] if depth < _MAX_DEPTH else []
        return implied.union(types_of([node]), *(self.kinds_of(part, depth + 1) for part in parts))

    def style_of(self, written: ApiObject, node: Node, default_style: str) -> str | None:
        """Returns the manifest's style for a parameter, or for the encoding of a form's field."""
        kinds, style = self.kinds_of(node), written.get("style", default_style)
        explodes = written.get("explode", style in ("form", "cookie")) is True
        if style in ("matrix", "label") and written.get("in") == "path":
            return f"{style}_spread" if explodes else str(style)
        if style == "deepObject":
            return "deep"
        if kinds.isdisjoint(("array", "object")):
            return None
        if self.api.is_swagger:
            return _SWAGGER_STYLES.get(written.get("collectionFormat", "csv"))
        if not explodes:
            return _DELIMITED.get(style, "comma")
        if default_style == "simple":
            return "pairs" if "object" in kinds else "comma"
        return "spread" if "object" in kinds else None

    def for_text(self, node: Node, is_required: bool) -> Node:
        """Takes null out of a write's optional input that is sent as text, so that null counts as leaving it out."""
        if is_required or not self.writes:
            return node
        if len(kinds := [kind for kind in listed(node.get("type")) if kind != "null"]) > 0:
            node = node | {"type": kinds if len(kinds) > 1 else kinds[0]}
        if choices := [choice for choice in node.get("enum", ()) if choice is not None]:
            node = node | {"enum": choices}
        if branches := [part for part in node.get("anyOf", ()) if part.get("type") != "null"]:
            rest = {key: value for key, value in node.items() if key != "anyOf"}
            is_simple = len(branches) == 1 and rest.keys() <= set(FIELD_ANNOTATIONS)
            node = branches[0] | rest if is_simple else rest | {"anyOf": branches}
        return node


def file_schema(media_types: str) -> Node:
    """`media_types` lists those that the upstream takes, with commas between. It is empty if it takes any."""
    choices = [each.strip() for each in media_types.split(",") if each.strip() not in ("", "*/*")]
    takes_any = not choices or ANY_BYTES in choices
    wanted = "such as image/png" if takes_any else f"which must be {' or '.join(choices)}"
    example = "text/plain" if takes_any else choices[0].replace("*", "example")
    must_choose = not takes_any and (len(choices) > 1 or "*" in choices[0])
    return {
        "description": "A file.",
        "type": "object",
        "properties": {
            "filename": {"type": "string", "description": "The file's name."},
            "media_type": {"type": "string", "description": f"The file's type, {wanted}.", "examples": [example]},
            "base64": {"type": "string", "description": "The file's bytes, in base64.", "examples": ["SGVsbG8="]},
        },
        "required": ["media_type", "base64"] if must_choose else ["base64"],
        "additionalProperties": False,
    }


def as_files(schemas: SchemaConverter, node: Node, media_types: str, depth: int = 0) -> Node | None:
    """Returns the schema with a file in place of each binary string, or None if it has no such string."""
    node = schemas.dereference(node)
    kept = {key: node[key] for key in ("description", "x-sensitive") if key in node}
    if node.get("format") == "binary":
        return file_schema(media_types) | kept
    if not node.get("contentMediaType", JSON).startswith(JSON):
        return kept | {"anyOf": [file_schema(media_types), {"type": "string"}]}
    if depth == _MAX_DEPTH:
        return None
    if "items" in node and (items := as_files(schemas, node["items"], media_types, depth + 1)):
        return {key: value for key, value in node.items() if key != "examples"} | {"items": items}
    for keyword in ("anyOf", "allOf"):
        parts = node.get(keyword, ())
        if any(files := [as_files(schemas, part, media_types, depth + 1) for part in parts]):
            replaced = [file or part for file, part in zip(files, parts, strict=True)]
            return kept | {keyword: replaced if keyword == "anyOf" else list(filter(None, files))}
    return None


def declared_type(schemas: SchemaConverter, node: Node) -> str:
    """Returns the contentMediaType of a file or a list of files. FastAPI gives every file the one for any bytes."""
    node = schemas.dereference(node)
    media_type = schemas.dereference(node.get("items", node)).get("contentMediaType")
    return str(media_type) if is_sendable(media_type) and media_type != ANY_BYTES else ""
