"""Describes the files that an operation takes, as inputs of the form `{"filename", "media_type", "base64"}`."""

from skills_app.imports.openapi.media import JSON, is_sendable
from skills_app.imports.openapi.schemas import SchemaConverter
from skills_app.manifests.files import ANY_BYTES
from skills_app.schemas.schema import Node

_MAX_DEPTH = 4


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
