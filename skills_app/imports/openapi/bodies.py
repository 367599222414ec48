"""Turns an operation's request body into inputs: one for each field of an object, or one for the whole body."""

import re
from typing import Any

from skills_app.imports.drafts import SkipError, text_of
from skills_app.imports.openapi.inputs import RequestInputs, as_files, declared_type, file_schema
from skills_app.imports.openapi.media import (
    FORM,
    JSON,
    MULTIPART,
    examples_in,
    is_json,
    is_ndjson,
    is_sendable,
    is_text,
    preferred_json,
    unquoted,
)
from skills_app.imports.openapi.parsing import ApiObject, mapping
from skills_app.imports.openapi.shapes import Shape, shape_of
from skills_app.manifests.files import bare_type
from skills_app.manifests.manifest import METHODS_WITH_BODY
from skills_app.messages import msg, shorten
from skills_app.schemas.schema import Node, compile_schema

# These are in the order of preference.
_FORMATS = ("json", "form", "multipart", "ndjson", "text", "binary")
_USUAL_TYPES = {"json": JSON, "form": FORM, "multipart": MULTIPART}


def format_of(media_type: str) -> str:
    bare = bare_type(media_type)
    suits = (is_json(bare), bare == FORM, bare.startswith("multipart/"), is_ndjson(bare), is_text(bare), True)
    return _FORMATS[suits.index(True)]


class BodyReader:
    def __init__(self, inputs: RequestInputs, body: ApiObject) -> None:
        self._inputs, self._schemas, self._body = inputs, inputs.schemas, body
        self._content = {kind.strip(): mapping(media) for kind, media in body["content"].items()}
        if not (types := list(filter(is_sendable, self._content))):
            raise SkipError(msg("Its body has no valid media type."))
        self.media_type = preferred_json(types) or min(types, key=lambda each: _FORMATS.index(format_of(each)))
        self.format = format_of(self.media_type)
        self._node = self._schemas.convert(self._content[self.media_type].get("schema"))
        self._usually_has_body = f"http_{inputs.method}" in METHODS_WITH_BODY
        self._sent_types = [self.media_type]

    def read(self) -> None:
        shape = self._shape_of(self._node) if self.format in ("json", "form", "multipart") else None
        if shape and (self.format != "json" or self._can_be_flattened(shape)):
            self._read_fields(shape)
        elif self.format == "multipart":
            raise SkipError(msg("Its {type} body is not made of fields.", type=self.media_type))
        else:
            self._read_whole(shape)
        if self.format != "json":
            self._inputs.bindings["body_format"] = self.format
        if self.format == "binary":
            self._inputs.bindings["content_type"] = ", ".join(self._sent_types)
        elif "*" not in self.media_type and self.media_type != _USUAL_TYPES.get(self.format):
            # Text is always sent as UTF-8, and the encoder chooses the boundary between parts.
            declared = bare_type(self.media_type) if self.format == "multipart" else self.media_type
            self._inputs.bindings["content_type"] = re.sub(r'(?i)(charset=)(?!"?utf-8)[^;]+', r"\1utf-8", declared)
        self._note_other_types()

    def _shape_of(self, node: Node) -> Shape | None:
        return shape_of(node, self._schemas.dereference)

    def _can_be_flattened(self, shape: Shape) -> bool:
        """If a body's arbitrary fields became top-level inputs, a misspelled parameter would pass as one of them."""
        takes_others = shape.additional is not None or shape.patterns
        return bool(shape.properties or shape.conditional) and (self._usually_has_body or not takes_others)

    def _examples(self) -> list[tuple[str, Any]]:
        examples = examples_in(self._inputs.api, self._content[self.media_type])
        examples = examples or [("", value) for value in self._schemas.dereference(self._node).get("examples", ())]
        is_parsed = self.format in ("json", "form", "multipart")
        return [(summary, unquoted(value) if is_parsed else value) for summary, value in examples]

    def _note_other_types(self) -> None:
        """Tells the reviewer of a form of the body that the skill does not offer."""
        own = self._content[self.media_type].get("schema")
        others = [kind for kind, media in self._content.items() if media.get("schema") != own]
        if unsent := shorten(", ".join(kind for kind in others if kind not in self._sent_types), 200):
            note = msg("Its body is sent as {type}, and never as {others}.", type=self.media_type, others=unsent)
            self._inputs.notes.append(note)

    def _read_whole(self, shape: Shape | None) -> None:
        node = self._schemas.dereference(self._node)
        kinds, is_binary = self._inputs.kinds_of(node), self._is_binary(node)
        if is_binary or self.format == "binary":
            node = self._whole_file(node, takes_text=self.format != "binary" or (kinds == {"string"} and not is_binary))
        elif self.format == "ndjson" and not kinds.isdisjoint(("object", "array")):
            node = {"anyOf": [node if "array" in kinds else {"type": "array", "items": node}, {"type": "string"}]}
        elif self.format != "json":
            self.format = "text" if self.format == "form" else self.format
            node = node if kinds and kinds.isdisjoint(("object", "array")) else {"type": "string"}
        elif shape and node.get("patternProperties") and shape.additional is None and not shape.conditional:
            node = node | ({} if "allOf" in node else {"additionalProperties": False})
        description = text_of(self._body.get("description"), 1000) or f"The body, as {', '.join(self._sent_types)}."
        field = self._inputs.add(
            "body", "body", {"description": description} | node, self._body.get("required") is True
        )
        self._inputs.bindings["whole_body"] = f"input.{field}"
        self._inputs.body_examples = [(summary, {field: value}) for summary, value in self._examples()]

    def _is_binary(self, node: Node) -> bool:
        parts = (node, *map(self._schemas.dereference, [*node.get("anyOf", ()), *node.get("allOf", ())]))
        return any(part.get("format") == "binary" for part in parts)

    def _whole_file(self, node: Node, *, takes_text: bool) -> Node:
        own = self._content[self.media_type].get("schema")
        self.format, self._sent_types = "binary", []
        for kind, media in self._content.items():
            if is_sendable(kind) and "," not in kind and (media.get("schema") == own or format_of(kind) == "binary"):
                self._sent_types.append(kind)
        file = file_schema(", ".join(self._sent_types))
        # A string has no media type of its own, so the document must leave no choice.
        takes_text = takes_text and "media_type" not in file["required"]
        described = {key: node[key] for key in ("description", "x-sensitive") if key in node}
        del file["description"]
        return described | ({"anyOf": [file, {"type": "string"}]} if takes_text else file)

    def _read_fields(self, shape: Shape) -> None:
        inputs, nodes, required = self._inputs, shape.fields, shape.required
        multipart = self.media_type if self.format == "multipart" else self._alternative_with_files()
        files: dict[str, Node] = {}
        if multipart and (parts := self._shape_of(self._schemas.convert(self._content[multipart].get("schema")))):
            files = self._read_parts(multipart, parts)
            if self.format != "multipart":
                files = {
                    name: {"anyOf": [file, nodes[name]]} if name in nodes else file for name, file in files.items()
                }
                nodes = nodes | {name: node for name, node in parts.fields.items() if name not in nodes}
                required = [name for name in required if name in parts.required]
        is_required, names = self._is_required(), {}
        # JSON needs no styles, so a JSON body has them only for its multipart form.
        styled_as = multipart if self.format == "json" else self.media_type
        for name, node in (nodes | files).items():
            needed = is_required and name in required
            style = self._style(styled_as, name, node) if styled_as and name not in files else None
            node = node if self.format == "json" and name not in files else inputs.for_text(node, needed)
            names[name] = inputs.bind("body", name, node, needed, style)
            if name in files and self.format != "multipart":
                inputs.list_under("multipart_for", names[name])
        if not is_required and (shape.refuses_empty or self.format == "multipart"):
            inputs.bindings["omit_empty_body"] = True
        elif self._body.get("required") is True and not self._usually_has_body:
            inputs.bindings["omit_empty_body"] = False
        if shape.has_alternatives:
            inputs.notes.append(
                msg("Its body has several forms. The skill takes the fields of all; the upstream judges.")
            )
        is_open = self._usually_has_body and self._allow_other_fields(shape)
        for summary, value in self._examples():
            if isinstance(value, dict):
                known = [name for name in value if name in names or is_open]
                inputs.body_examples.append((summary, {names.get(name, name): value[name] for name in known}))

    def _is_required(self) -> bool:
        if isinstance(self._body.get("required"), bool):
            return bool(self._body["required"])
        # OpenAPI reads a missing `required` as false, but documents mostly leave it out by mistake. Those that mean
        # it, such as FastAPI's, also allow null or give a default.
        written = self._inputs.api.resolve(self._content[self.media_type].get("schema"))
        return "null" not in self._inputs.kinds_of(self._node) and "default" not in written

    def _alternative_with_files(self) -> str:
        """Returns a multipart type that the document offers beside the preferred one, if only it can carry files."""
        for kind, media in self._content.items():
            shape = self._shape_of(self._schemas.convert(media.get("schema"))) if bare_type(kind) == MULTIPART else None
            if shape and any(as_files(self._schemas, node, "") for node in shape.fields.values()):
                self._sent_types.append(kind)
                return kind
        return ""

    def _read_parts(self, media_type: str, shape: Shape) -> dict[str, Node]:
        """Sets the content types of a multipart body's parts, and returns the schemas of those that are files."""
        files, encodings = {}, mapping(self._content[media_type].get("encoding"))
        for name, node in shape.fields.items():
            written = mapping(encodings.get(name)).get("contentType")
            types = str(written) if is_sendable(written) else declared_type(self._schemas, node)
            if types := types or JSON * self._looks_like_file(node):
                self._inputs.bindings.setdefault("part_types", {})[name] = types
            # OpenAPI 3.1 gives raw bytes no type at all.
            if types and format_of(types) == "binary" and node.keys() <= {"description"}:
                node = node | {"format": "binary"}
            if file := as_files(self._schemas, node, types):
                files[name] = file
        return files

    def _style(self, media_type: str, name: str, node: Node) -> str | None:
        encoding = mapping(mapping(self._content[media_type].get("encoding")).get(name))
        kinds = self._inputs.kinds_of(node)
        if self._inputs.api.is_swagger or encoding.keys() & {"style", "explode", "allowReserved"}:
            return self._inputs.style_of(encoding, node, "form")
        takes_any_value = not (kinds or self._schemas.dereference(node).keys() & {"enum", "const"})
        # A field that takes any JSON value must be JSON as a part too, or "1" would arrive as a number.
        if self._looks_like_file(node) or (takes_any_value and self.format == "json"):
            return "strict_json"
        is_declared_json = not kinds.isdisjoint(("object", "array")) and is_json(str(encoding.get("contentType")))
        return "json" if is_declared_json or takes_any_value else None

    def _looks_like_file(self, node: Node) -> bool:
        """Returns whether an object that is meant as JSON has the field by which the runner knows a file."""
        return "base64" in self._schemas.dereference(node).get("properties", ())

    def _allow_other_fields(self, shape: Shape) -> bool:
        """Lets the input have the fields that the body allows without naming them. Returns whether there are any."""
        schema = self._inputs.schema

        def as_sent(node: Any) -> Any:
            is_part = self.format == "multipart" and isinstance(node, dict)
            return (as_files(self._schemas, node, "") if is_part else None) or node

        for pattern, node in shape.patterns.items():
            # A pattern also applies to the named inputs that it matches, and those have schemas of their own.
            is_shared = any(map(compile_schema({"pattern": pattern}).is_valid, schema["properties"]))
            schema.setdefault("patternProperties", {})[pattern] = {} if is_shared else as_sent(node)
        if shape.additional is not None or not (shape.fields or shape.patterns):
            schema["additionalProperties"] = as_sent(shape.additional) or True
        return bool(shape.patterns or schema["additionalProperties"])
