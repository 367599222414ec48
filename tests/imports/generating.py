"""Generates values that an OpenAPI document allows, from the document alone.

hypothesis-jsonschema cannot follow recursive references, and seldom gives optional fields. So this module builds the
objects and lists, and that library gives the strings that must match a pattern.
"""

import json
import random
import warnings
from functools import cache

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis_jsonschema import from_schema
from openapi_schema_validator import OAS30Validator, OAS31Validator

TEXTS = ("", "a b+c&d=e", "北京 é😀", '"quoted" \\ 100%', "a/b?c#d;e")
FORMATS = {
    "date": "2026-02-28",
    "date-time": "2026-02-28T09:30:00+08:00",
    "uuid": "0b1c2d3e-4f50-4a6b-8c7d-9e0f1a2b3c4d",
    "uri": "https://example.com/a?b=c%20d",
    "email": "a+b@example.com",
    "byte": "AP8+/w==",
}
CONTENT = bytes(range(256)) + b"\r\n--"
_FULL_DEPTH = 4


def followed(root, node):
    while "$ref" in node:
        target = root
        for step in node["$ref"].split("/")[1:]:
            target = target[step]
        node = target | {key: value for key, value in node.items() if key != "$ref"}
    return node


@cache
def matching(schema):
    found = []

    @settings(
        max_examples=6, derandomize=True, database=None, phases=[Phase.generate], suppress_health_check=HealthCheck
    )
    @given(
        from_schema(json.loads(schema), allow_x00=False).filter(lambda text: text and text.isprintable()) | st.nothing()
    )
    def collect(text):
        found.append(text)

    with warnings.catch_warnings(action="ignore"):
        collect()
    return found


class ValueMaker:
    def __init__(self, root, hidden):
        """`hidden` is readOnly for requests, and writeOnly for replies."""
        self.root, self.hidden, self.random = root, hidden, random.Random(16)
        self.validator = OAS31Validator if root["openapi"].startswith("3.1") else OAS30Validator

    def valid(self, schema, share, *, as_text=False):
        """Returns a valid value with this share of its optional fields. A value sent as text has no null or []."""
        validator = self.validator(schema | {"components": self.root["components"]})
        for attempt in range(40):
            self.share, self.as_text = share * 0.9**attempt, as_text
            value = self.make(schema, 0)
            if validator.is_valid(json.loads(json.dumps(value, default=lambda _: "a file"))):
                return value
        raise AssertionError(f"No valid value was found for {schema}: {value}")

    def flattened(self, schema):
        """Merges a schema's allOf, and one of its alternatives, into the schema itself."""
        schema = dict(followed(self.root, schema))
        parts = list(schema.pop("allOf", ()))
        for keyword in ("oneOf", "anyOf"):
            if branches := schema.pop(keyword, None):
                others = [each for each in branches if each.get("type") != "null"]
                parts.append(self.random.choice(branches if self.may_be_null() else others or branches))
        for part in map(self.flattened, parts):
            both = {"properties": part.get("properties", {}) | schema.get("properties", {})}
            both["required"] = [*part.get("required", ()), *schema.get("required", ())]
            schema = part | schema | {key: value for key, value in both.items() if value}
        return schema

    def allows(self, schema):
        """Returns whether a field or a parameter may be given. Discord's document has some with an empty enum."""
        schema = followed(self.root, schema)
        return not schema.get(self.hidden) and schema.get("enum") != []

    def may_be_null(self):
        return not self.as_text and self.random.random() < 0.15

    def make(self, schema, depth):
        schema, pick = self.flattened(schema), self.random.choice
        kinds = schema.get("type", "object" if "properties" in schema else "string")
        kinds = [kinds] if isinstance(kinds, str) else kinds
        if "const" in schema or schema.get("enum"):
            return pick(schema.get("enum") or [schema["const"]])
        if kinds == ["null"] or (depth and ("null" in kinds or schema.get("nullable")) and self.may_be_null()):
            return None
        kind = pick([each for each in kinds if each != "null"])
        if kind == "object":
            return self.make_object(schema, depth)
        if kind == "array":
            length = max(schema.get("minItems", 0), pick((1, 2)) if self.as_text or depth < _FULL_DEPTH else 0)
            items = [
                self.make(schema.get("items", {}), depth + 1)
                for _ in range(min(length, schema.get("maxItems", length)))
            ]
            return list({repr(each): each for each in items}.values()) if schema.get("uniqueItems") else items
        if kind in ("integer", "number"):
            most = 2**53 + 1 if schema.get("format") == "int64" else 2**31 - 1
            ends = (schema.get("minimum", 0), schema.get("maximum", most if kind == "integer" else 1234.5))
            return int(pick(ends)) if kind == "integer" else pick(ends)
        return pick((True, False)) if kind == "boolean" else self.make_string(schema)

    def make_object(self, schema, depth):
        value = {}
        for name, part in ({name: {} for name in schema.get("required", ())} | schema.get("properties", {})).items():
            is_wanted = name in schema.get("required", ()) or (
                depth < _FULL_DEPTH and self.random.random() < self.share
            )
            if is_wanted and self.allows(part):
                value[name] = self.make(part, depth + 1)
        if isinstance(others := schema.get("additionalProperties"), dict) and depth < _FULL_DEPTH and self.share:
            value["another"] = self.make(others, depth + 1)
        return value

    def make_string(self, schema):
        if "binary" in (schema.get("format"), schema.get("contentEncoding")):
            return CONTENT
        if schema.get("format") in FORMATS:
            return FORMATS[schema["format"]]
        if "pattern" in schema:
            limits = {key: schema[key] for key in ("pattern", "minLength", "maxLength") if key in schema}
            return self.random.choice(matching(json.dumps(limits | {"type": "string"})))
        # Each text is different, so that a secret's value is masked only in its own field.
        text = f"{self.random.randrange(10**6)}{self.random.choice(TEXTS)}"
        return text.ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
