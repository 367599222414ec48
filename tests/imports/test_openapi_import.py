"""What an imported operation takes, and what it then sends."""

import base64
import email
from urllib.parse import parse_qsl, unquote

import pytest

from tests.harness import unique
from tests.harness.clients import expect
from tests.harness.openapi import body, document, import_document, manifest_of, operation, parameter, released
from tests.harness.upstream import UpstreamReply

TEXT = {"type": "string"}
LIST = {"type": "array", "items": TEXT}


def ref(name, kind="schemas"):
    return {"$ref": f"#/components/{kind}/{name}"}


def sent(server, route, name, given):
    expect(server.agent.call(name, given), 200)
    return route.heard[-1]


def refused_paths(server, name, given):
    return [each["path"] for each in expect(server.agent.call(name, given), 400)["error"]["details"]]


def test_a_recursive_body_by_reference_keeps_its_fields(server, upstream):
    fields = {"id": TEXT | {"readOnly": True}, "name": TEXT, "children": {"type": "array", "items": ref("Folder")}}
    components = {
        "schemas": {"Folder": {"type": "object", "required": ["id", "name"], "properties": fields}},
        "requestBodies": {"Folder": body(ref("Folder"))},
    }
    paths = {"/folders": {"post": operation("addFolder", requestBody=ref("Folder", "requestBodies"))}}
    name = released(server, document(paths, components=components), route := upstream.route())["addFolder"]
    schema = manifest_of(server, name)["contract"]["input_schema"]
    assert (list(schema["properties"]), schema["required"]) == (["name", "children"], ["name"])
    tree = {"name": "a", "children": [{"name": "b", "children": [{"name": "c"}]}]}
    assert sent(server, route, name, tree).json == tree
    assert refused_paths(server, name, {"name": "a", "children": [{"name": "b", "children": [{"name": 3}]}]}) == [
        "/children/0/children/0/name"
    ]


def test_parameters_come_from_the_path_item_and_references_and_clash_with_nothing(server, upstream):
    shared = [ref("Id", "parameters"), parameter("limit"), parameter("X-Tenant", "header", required=True)]
    own = [
        parameter("limit", schema={"type": "integer", "maximum": "9"}),
        parameter("id"),
        parameter("Authorization", "header"),
    ]
    edit = operation(
        "edit", parameters=own, requestBody=body({"properties": {"id": TEXT, "tag": TEXT | {"default": "x"}}})
    )
    components = {"parameters": {"Id": parameter("id", "path", required=True)}}
    described = document({"/pets/{id}/{part}#edit": {"parameters": shared, "patch": edit}}, components=components)
    name = released(server, described, route := upstream.route())["edit"]
    given = {"id": "a/b", "part": "p", "query_id": "q", "body_id": "b", "limit": 0, "X-Tenant": "t"}
    heard = sent(server, route, name, given)
    assert (heard.method, heard.rest, heard.json) == ("PATCH", "/pets/a%2Fb/p?limit=0&id=q", {"id": "b"})
    assert heard.headers["X-Tenant"] == "t"
    assert refused_paths(server, name, given | {"limit": 10}) == ["/limit"]
    assert refused_paths(server, name, given | {"Authorization": "mine"}) == ["/Authorization"]


@pytest.mark.parametrize(
    ("written", "value", "query"),
    [
        ({"schema": LIST}, ["a", "b"], "v=a&v=b"),
        ({"schema": LIST, "explode": False}, ["a", "b"], "v=a,b"),
        ({"schema": LIST, "style": "pipeDelimited"}, ["a", "b"], "v=a|b"),
        ({"schema": {"type": "object"}, "style": "deepObject"}, {"a": {"b": [1]}}, "v[a][b][0]=1"),
        ({"schema": {"type": "object"}}, {"a": 1, "other": "smuggled"}, "a=1"),
        ({"content": {"application/json": {"schema": LIST}}}, ["a"], 'v=["a"]'),
    ],
)
def test_a_query_is_written_in_its_style(server, upstream, written, value, query):
    parameters = [{"name": "v", "in": "query", **written}, parameter("other")]
    names = released(server, document({"/": {"get": operation("a", parameters=parameters)}}), route := upstream.route())
    assert unquote(sent(server, route, names["a"], {"v": value}).rest) == f"/?{query}"


def test_each_kind_of_body(server, upstream):
    fields, file = {"properties": {"q": TEXT}}, {"type": "string", "format": "binary"}
    either = {"oneOf": [{"properties": {"a": TEXT, key: TEXT}, "required": ["a", key]} for key in "bc"]}
    bodies = {
        "form": body(fields, "application/x-www-form-urlencoded"),
        "parts": body({"properties": {"q": TEXT, "file": file}}, "multipart/form-data"),
        "list": body(LIST),
        "xml": body(fields, "application/xml"),
        "patch": body(fields, "application/merge-patch+json"),
        "either": body(either),
        "none": {},
    }
    paths = {f"/{name}": {"post": operation(name, requestBody=each)} for name, each in bodies.items()}
    names = released(server, document(paths), route := upstream.route())

    def content(name, given):
        heard = sent(server, route, names[name], given)
        return heard.headers["Content-Type"], heard.body

    assert content("form", {"q": "a b"}) == ("application/x-www-form-urlencoded", b"q=a+b")
    assert content("list", {"body": ["a"]}) == ("application/json", b'["a"]')
    assert content("xml", {"body": "<q/>"}) == ("application/xml", b"<q/>")
    assert content("patch", {"q": "a"}) == ("application/merge-patch+json", b'{"q":"a"}')
    assert content("either", {"a": "1", "c": "2"})[1] == b'{"a":"1","c":"2"}'
    assert content("none", {}) == (None, b"")
    kind, parts = content("parts", {"q": "你好"})
    (part,) = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + parts).get_payload()
    assert (part.get_param("name", header="content-disposition"), part.get_payload(decode=True).decode()) == (
        "q",
        "你好",
    )


def test_loosely_written_bodies_can_still_be_called(server, upstream):
    user, file = {"properties": {"id": TEXT | {"readOnly": True}}}, {"type": "string", "format": "binary"}
    fields = {"level": {"type": "integer", "enum": ["1", "2"]}, "user": {"allOf": [ref("User"), {"required": ["id"]}]}}
    bodies = {
        "loose": body({"properties": fields, "required": ["undeclared"], "patternProperties": {"^x-": {}}}),
        "optional": body({"properties": {"a": TEXT}, "required": ["a"]}) | {"required": False},
        "parts": body({"properties": {"a": TEXT, "file": {"anyOf": [file, {"type": "null"}]}}}, "multipart/form-data"),
    }
    paths = {f"/{name}": {"post": operation(name, requestBody=each)} for name, each in bodies.items()}
    names = released(server, document(paths, components={"schemas": {"User": user}}), route := upstream.route())
    given = {"level": 2, "user": {}, "undeclared": 1, "x-more": 1}
    assert sent(server, route, names["loose"], given).json == given
    assert sent(server, route, names["optional"], {}).body == b""
    assert refused_paths(server, names["parts"], {"file": "text"}) == ["/file"]


def test_each_api_gets_its_own_variables_and_a_full_token_url(server):
    def auth(title, token_url):
        scheme = {"type": "oauth2", "flows": {"clientCredentials": {"tokenUrl": token_url}}}
        fields = {"info": {"title": title}, "security": [{"o": []}], "components": {"securitySchemes": {"o": scheme}}}
        described = document({"/": {"get": operation(unique("read"))}}, **fields)
        imported = import_document(server, described, "https://a.example/v1", prefix="")["imported"]
        return imported and manifest_of(server, imported[0]["name"])["execution"]["auth"]

    orders, stock = auth("订单服务", "/token"), auth("库存服务", "https://[tenant].example/token")
    assert orders["token_url"] == "https://a.example/token"
    assert orders["client_secret_source"] != stock["client_secret_source"]
    assert auth("No URL", None) == []


def test_swagger_2_in_yaml(server, upstream):
    described = """
swagger: 2.0
info: {title: 宠物}
securityDefinitions: {login: {type: basic}}
security: [{login: []}]
definitions:
  Pet: {required: [name], properties: {name: {type: string}, age: {type: integer, x-nullable: true}}}
paths:
  /pets:
    get:
      parameters: [{name: state, in: query, type: array, items: {type: string, enum: [on, no, 1.10, 2026-01-05]}}]
      responses: {200: {schema: {type: array, items: {$ref: "#/definitions/Pet"}}, examples: {application/json: []}}}
    post:
      operationId: 添加宠物
      parameters: [{name: pet, in: body, schema: {$ref: "#/definitions/Pet"}}]
    put:
      operationId: rename
      parameters: [{name: name, in: formData, type: string, required: true}]
"""
    names = released(server, described, route := upstream.route(UpstreamReply([{"name": "a", "age": None, "new": 1}])))
    heard = sent(server, route, names["GET /pets"], {"state": ["on", "2026-01-05"]})
    assert heard.rest == "/pets?state=on%2C2026-01-05"
    assert base64.b64decode(heard.headers["Authorization"].split()[1]).endswith(b"_LOGIN_PASSWORD")
    assert sent(server, route, names["添加宠物"], {"name": "猫", "age": None}).json == {"name": "猫", "age": None}
    assert sent(server, route, names["rename"], {"name": "b"}).body == b"name=b"
    assert refused_paths(server, names["rename"], {}) == ["/name"]


def test_auth_side_effects_and_examples_are_filled_in(server, upstream):
    schemes = {
        "jwt": {"type": "http", "scheme": "Bearer"},
        "sso": {"type": "openIdConnect"},
        "appKey": {"type": "apiKey", "in": "header", "name": "X-App"},
        "key": {"type": "apiKey", "in": "query", "name": "key"},
        "cookie": {"type": "apiKey", "in": "cookie", "name": "s"},
    }
    counted = {"properties": {"n": {"type": "integer", "minimum": 0, "exclusiveMinimum": True}}}
    examples = {"one": {"summary": "Add one", "value": {"n": 1}}, "wrong": {"value": {"n": 0}}}
    replies = {"201": {"content": {"application/json": {"schema": counted, "example": '{"n": 2}'}}}}
    item = {
        "get": operation("read", security=[{"cookie": []}, {"appKey": [], "key": []}], parameters=[parameter("key")]),
        "post": operation("add", requestBody=body(counted, examples=examples), responses=replies),
        "delete": operation("drop", security=[], responses={"200": {"content": {"image/png": {}}}}),
    }
    described = document({"/n": item}, security=[{"jwt": [], "sso": []}], components={"securitySchemes": schemes})
    names = released(server, described, route := upstream.route())
    effects = [manifest_of(server, name)["execution"]["side_effects"] for name in names.values()]
    assert effects == [["reads_external_api"], ["writes_external_api"], ["deletes_external_data"]]
    carried = manifest_of(server, names["add"])["contract"]["examples"]
    assert carried == [{"query": "Add one", "input": {"n": 1}, "output": {"n": 2}}]

    heard = sent(server, route, names["read"], {})
    assert heard.headers["X-App"].endswith("_APP_KEY")
    assert dict(parse_qsl(heard.rest.partition("?")[2]))["key"].endswith("_KEY")
    assert sent(server, route, names["add"], {"n": 1}).headers["Authorization"].endswith("_JWT")
    route.replies = [UpstreamReply(b"\x89PNG", content_type="image/png")]
    assert expect(server.agent.call(names["drop"]), 200)["data"] == {"media_type": "image/png", "base64": "iVBORw=="}
    assert "Authorization" not in route.heard[-1].headers


def test_schemas_that_lead_back_to_themselves_end(server, upstream):
    schemas = {
        "Pet": {"properties": {"kind": TEXT}, "oneOf": [ref("Cat")], "discriminator": {"propertyName": "kind"}},
        "Cat": {"allOf": [ref("Pet"), {"properties": {"lives": {"type": "integer"}, "friend": ref("Pet")}}]},
    }
    described = document({"/": {"post": operation("a", requestBody=body(ref("Pet")))}}, components={"schemas": schemas})
    name = released(server, described, route := upstream.route())["a"]
    given = {"kind": "cat", "friend": {"kind": "cat", "lives": 9}}
    assert sent(server, route, name, given).json == given
    expect(server.agent.call(name, {"friend": {"lives": "nine"}}), 400, "VALIDATION_FAILED")


def test_what_cannot_be_a_skill_is_skipped_with_its_reason(server, upstream):
    route = upstream.route()
    reasons = {
        "outside the document": {"post": operation("a", requestBody=body({"$ref": f"{route.url}/pet.json"}))},
        "which is missing": {"post": operation("b", requestBody=body(ref("Nothing")))},
        "only to itself": {"post": operation("c", requestBody=body(ref("Loop")))},
        "not made of fields": {"post": operation("d", requestBody=body(LIST, "multipart/mixed"))},
        "the whole query": {"get": operation("e", parameters=[parameter("s", "querystring", required=True)])},
        "do not send TRACE": {"trace": operation("f")},
        "not of the type": {"get": operation("g", parameters=[{"name": ["x"], "in": "query"}])},
        'its "in" is "Query"': {"get": operation("h", parameters=[parameter("s", "Query", required=True)])},
        'its "in" is "body"': {"post": operation("i", parameters=[parameter("s", "body", required=True)])},
        "do not send PSOT": {"psot": {"responses": {}}},
        "do not send COPY": {"additionalOperations": {"COPY": {"responses": {}}}},
    }
    paths = {f"/{n}": item for n, item in enumerate([*reasons.values(), {"GET": operation("fine")}])}
    batch = import_document(server, document(paths, components={"schemas": {"Loop": ref("Loop")}}), route.url)
    assert [each["source"] for each in batch["imported"]] == ["fine"]
    assert [why for why, each in zip(reasons, batch["skipped"], strict=True) if why not in each["reason"]] == []
    assert route.heard == []


@pytest.mark.parametrize(
    ("given", "status", "cause"),
    [
        ({"document": "name: x"}, 400, "neither OpenAPI 3 nor Swagger"),
        ({"document": '{"openapi": '}, 400, "line 1"),
        ({"document": "openapi: 3.0.0\npaths: {}"}, 400, "no paths"),
        ({"document": "#" * (20 * 1024 * 1024 + 1)}, 413, "20,971,520 bytes"),
        ({"base_url": ""}, 400, "names no server"),
        ({"base_url": "ftp://a"}, 400, "no http or https origin"),
        ({"prefix": "Pets"}, 400, "cannot begin"),
        ({"auth": {"type": "bearer_token", "token_source": "a secret"}}, 400, "does not name a variable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_import_names_its_cause(server, given, status, cause):
    sound = {"kind": "openapi", "document": document({"/": {"get": {}}}), "base_url": "https://a.example"}
    assert cause in expect(server.author.api("POST", "/imports", sound | given), status)["error_message"]
