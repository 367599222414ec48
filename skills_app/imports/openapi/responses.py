"""Describes the result of an operation, from the responses that its document declares."""

from dataclasses import dataclass
from typing import Any

from skills_app.formats.jsontext import to_json
from skills_app.imports.drafts import SkipError
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.identifiers import masking_hints
from skills_app.imports.openapi.media import examples_in, is_json, is_text, preferred_json, unquoted
from skills_app.imports.openapi.parsing import ApiObject, listed, mapping
from skills_app.imports.openapi.schemas import SchemaConverter
from skills_app.messages import msg
from skills_app.schemas.schema import Node

_MAX_OUTPUT_BYTES, _MAX_MASKING_BYTES = 16_000, 200_000
_ANY_VALUE = {"type": ["object", "array", "string", "number", "boolean", "null"]}
_TEXT = {"type": "string"}
_FILE_SCHEMA = {"type": "object", "properties": {"media_type": _TEXT, "base64": _TEXT}}


@dataclass
class ResponseShape:
    schema: Node | None = None
    examples: list[Any] | None = None
    is_file: bool = False


def read_responses(api: Api, outputs: SchemaConverter, operation: ApiObject, notes: list[str]) -> ResponseShape:
    """Describes the operation's result. As a rule, it has a schema only if every 2xx response has one for JSON."""
    successes = (reply for status, reply in mapping(operation.get("responses")).items() if status.startswith("2"))
    try:
        contents = [content_of(api, operation, reply) for reply in successes]
        media = [mapping(content.get(preferred_json(content) or "")) for content in contents]
        all_media = [(kind, mapping(m)) for content in contents for kind, m in content.items()]
        if all_media and all(_is_file(api, kind, m) for kind, m in all_media):
            return ResponseShape(_FILE_SCHEMA, is_file=True)
        examples = [unquoted(value) for m in media for _, value in examples_in(api, m)]
        written = [outputs.dereference(outputs.convert(m.get("schema"))) for m in media]
        described = [each for each in written if each.keys() - {"description"}]
        if not described:
            return ResponseShape(None, examples)
        is_partial = len(described) < len(written)
        distinct = [*{to_json(each): each for each in described}.values(), *[_ANY_VALUE] * is_partial]
        root = distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
        schema, is_complete = outputs.with_definitions(root, _MAX_OUTPUT_BYTES)
        # Masking follows the schema, so a schema that says what to mask is kept even where it checks little.
        if not is_complete and api.may_guide_masking:
            larger = outputs.with_definitions(root, _MAX_MASKING_BYTES)[0]
            schema = larger if masking_hints(larger) > masking_hints(schema) else schema
        return ResponseShape(None if is_partial and not masking_hints(schema) else schema, examples)
    except SkipError as skip:
        notes.append(msg("Its results are not checked. {why}", why=skip))
        return ResponseShape()


def _is_file(api: Api, media_type: str, media: ApiObject) -> bool:
    schema = api.resolve(media.get("schema"))
    is_binary = schema.get("format") == "binary" or schema.get("type") == "file"
    return not is_text(media_type) and (is_binary or not is_json(media_type))


def content_of(api: Api, operation: ApiObject, written: Any) -> ApiObject:
    reply = api.resolve(written)
    if not api.is_swagger or not {"schema", "examples"} & reply.keys():
        return mapping(reply.get("content"))
    examples = mapping(reply.get("examples"))
    kinds = listed(operation.get("produces", api.root.get("produces"))) or ["application/json"]
    return {
        kind: {"schema": reply.get("schema")} | ({"example": examples[kind]} if kind in examples else {})
        for kind in map(str, kinds)
    }
