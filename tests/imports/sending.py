"""Converts one operation, and builds its requests, as a server would but without one."""

import json

import pytest

from skills_app.errors import SkillwardError
from skills_app.imports.drafts import load_draft
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.operations import OperationConverter
from skills_app.limits import Limits
from skills_app.manifests.encoding import with_query
from skills_app.manifests.exact_inputs import inexact_inputs
from skills_app.manifests.placement import place_input
from skills_app.schemas.redaction import Secrets
from skills_app.schemas.violations import find_violations, invalid_input
from tests.harness.openapi import document, operation

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
LIST = {"type": "array", "items": TEXT}
SWAGGER = {"swagger": "2.0"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def fields(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


class Converted:
    def __init__(self, method="post", path="/", root=None, schemas=None, **described):
        whole = document({path: {method: operation("it", **described)}}, components={"schemas": schemas or {}})
        api = Api(json.dumps(whole | (root or {})).encode(), Limits())
        draft = OperationConverter(api, "https://a.example", "", None).draft(method, path, api.root["paths"][path])
        assert not draft.reason
        self.manifest = load_draft({"name": "it", "version": "1.0.0", **draft.document}, Limits()).manifest
        self.notes, self.inputs = draft.notes, self.manifest.input_schema.root["properties"]

    def send(self, given):
        schema = self.manifest.input_schema
        if violations := find_violations(schema, given, given, Secrets()) or inexact_inputs(self.manifest, given, {}):
            raise invalid_input(violations)
        return place_input(self.manifest, self.manifest.as_sent(given), {"policy_rules": {}})

    def url(self, given):
        placed = self.send(given)
        path = self.manifest.execution.endpoint.removeprefix("https://a.example").format(**placed.segments)
        return with_query(path, placed.query)

    def refuses(self, given):
        """Returns the paths of the inputs for which the call is refused."""
        with pytest.raises(SkillwardError) as refusal:
            self.send(given)
        return [each["path"] for each in refusal.value.details]
