"""Every request that a document allows can be sent, and none that it forbids is made up."""

import json

import pytest
from uritemplate import expand

from skills_app.errors import SkillwardError
from skills_app.manifests.diff import diff_manifests
from skills_app.manifests.manifest import Manifest
from skills_app.schemas.schema import Schema
from tests.harness.clients import expect, manifest, object_schema, reading
from tests.harness.openapi import body, document, operation, parameter, released
from tests.harness.upstream import UpstreamReply
from tests.imports.sending import LIST, NUMBER, SWAGGER, TEXT, Converted, fields, ref

V2, V3 = "application/vnd.sample.v2+json", "application/vnd.sample.v3+json"
FORM = "application/x-www-form-urlencoded"


def replying(*media_types, status="200"):
    return {status: {"description": "Done.", "content": {kind: {} for kind in media_types}}}


def test_an_imported_api_gets_only_what_the_caller_gave_and_is_asked_for_its_own_types(server, upstream):
    exclusive = [parameter(name, schema=TEXT | {"default": "all"}) for name in ("scope", "kind")]
    session = parameter("session", "cookie", required=True)
    payment = fields(kind=TEXT) | {"if": fields(kind={"const": "card"}), "then": fields(number=TEXT)}
    item = {
        "get": operation("list", parameters=[*exclusive, session], responses=replying(V3)),
        "head": operation("exists", responses={"200": {"content": {"application/json": {"schema": fields(a=TEXT)}}}}),
        "delete": operation("refund", requestBody=body(payment, V3)),
    }
    names = released(server, document({"/": item}), route := upstream.route())

    expect(server.agent.call(names["list"], {"scope": "mine", "session": "a; admin=1"}), 200)
    heard = route.heard[-1]
    assert (heard.rest, heard.headers["Accept"], heard.headers["Cookie"]) == (
        "/?scope=mine",
        V3,
        "session=a%3B%20admin=1",
    )

    expect(server.agent.call(names["refund"], given := {"kind": "card", "number": "4"}), 200)
    assert (route.heard[-1].headers["Content-Type"], route.heard[-1].json) == (V3, given)
    expect(server.agent.call(names["refund"], given | {"other": 1}), 400, "VALIDATION_FAILED")

    route.replies = [UpstreamReply(b"", headers={"Content-Length": 900})]
    assert (expect(server.agent.call(names["exists"]), 200)["data"], route.heard[-1].method) == (None, "HEAD")


class TestDefaults:
    @pytest.mark.parametrize("place", ["query", "header", "cookie"])
    @pytest.mark.parametrize("schema", [NUMBER | {"default": 7}, ref("Size"), {"allOf": [NUMBER], "default": 7}])
    def test_a_parameters_default_is_described_and_not_sent(self, place, schema):
        size = parameter("size", place, schema=schema, description="How many.")
        skill = Converted("get", parameters=[size], schemas={"Size": NUMBER | {"default": 7}})
        placed = skill.send({})
        assert (placed.query, placed.headers, skill.inputs["size"]["description"]) == ({}, {}, "How many. (default: 7)")
        assert skill.manifest.as_in_effect({}) == {"size": 7}

    def test_a_default_or_an_example_with_a_nul_is_left_out(self):
        skill = Converted("get", parameters=[parameter("v", schema=TEXT | {"default": "a\0", "example": "b\0"})])
        assert skill.inputs["v"].keys() & {"x-default", "examples"} == set()

    def test_no_default_is_sent_inside_a_value_or_in_swagger(self):
        page = fields(size=NUMBER | {"default": 7}, after=TEXT)
        skill = Converted(parameters=[parameter("page", schema=page)], requestBody=body(fields(inner=page)))
        placed = skill.send({"page": {"after": "a"}, "inner": {}})
        assert (placed.query, placed.body) == ({"after": "a"}, b'{"inner":{}}')
        old = [{"name": place, "in": place, "type": "integer", "default": 7} for place in ("query", "formData")]
        placed = Converted(root=SWAGGER, parameters=old).send({})
        assert (placed.query, placed.body) == ({}, b"")

    def test_a_required_parameter_is_asked_for_although_it_has_a_default(self):
        skill = Converted("get", parameters=[parameter("v", schema=TEXT | {"default": "2"}, required=True)])
        assert (skill.refuses({}), skill.inputs["v"]["description"]) == (["/v"], "(default: 2)")

    def test_a_stored_import_stops_sending_its_defaults_and_an_authors_manifest_does_not(self):
        stored = {"name": "a", "version": "1.0.0", "description": "A.", "execution": reading("https://a.example")}
        stored["contract"] = {"input_schema": object_schema(kind=TEXT | {"default": "all"})}
        imported, own = Manifest(stored, is_imported=True), Manifest(stored)
        assert [each.as_sent({}) for each in (imported, own)] == [{}, {"kind": "all"}]
        assert "It now sends its inputs' defaults." in [each.message for each in diff_manifests(imported, own)]


PETS = {
    "Pet": fields("kind", kind=TEXT) | {"discriminator": {"propertyName": "kind", "mapping": {"fish": "Fish"}}},
    "Cat": {"allOf": [ref("Pet"), fields(extra=NUMBER)]},
    "Lion": {"allOf": [ref("Cat"), fields(mane=TEXT)]},
    "Dog": {"allOf": [ref("Pet"), fields(bark=TEXT)]},
    "Fish": fields(kind=TEXT, fins=NUMBER),
    "Base": fields(kind=TEXT),
    "Extra": fields(extra=NUMBER),
}
BASE, EXTRA, IS_CARD = PETS["Base"], PETS["Extra"], {"properties": {"kind": {"const": "card"}}}


class TestFields:
    @pytest.mark.parametrize("is_nested", [False, True])
    @pytest.mark.parametrize(
        "schema",
        [
            BASE | {"if": IS_CARD, "else": EXTRA},
            BASE | {"if": {"not": IS_CARD}, "then": ref("Extra"), "unevaluatedProperties": False},
            BASE | {"if": IS_CARD, "else": {"if": {}, "then": EXTRA}},
            BASE | {"if": {"properties": {"extra": {"const": 2}}}, "then": {"required": ["kind"]}},
            BASE | {"allOf": [{"if": IS_CARD, "then": fields(kind={"const": "card"}, extra=NUMBER)}]},
            BASE | {"dependentSchemas": {"kind": EXTRA}},
            BASE | {"dependencies": {"kind": EXTRA}},
            BASE | {"dependencies": {"kind": ["extra"]}},
            BASE | {"dependentRequired": {"kind": ["extra"]}},
            BASE | {"oneOf": [IS_CARD, EXTRA]},
            BASE | {"oneOf": [{"required": ["extra"]}, {"required": ["another"]}]},
            {"oneOf": [BASE, fields("a", a=TEXT)], "anyOf": [EXTRA, fields("b", b=TEXT)]},
            ref("Base") | EXTRA,
            ref("Pet"),
            {"allOf": [ref("Pet")], "description": "A pet."},
            {"oneOf": [ref("Extra")], "discriminator": {"propertyName": "kind"}},
            BASE | {"discriminator": {"propertyName": "kind", "mapping": {"a": "#/components/schemas/Extra"}}},
            BASE | {"patternProperties": {"^ex": NUMBER}},
            BASE | {"patternProperties": {"^ex": NUMBER}, "additionalProperties": False},
        ],
        ids=lambda schema: "-".join(schema),
    )
    def test_a_field_that_is_described_in_any_way_is_sent_and_no_other(self, schema, is_nested):
        def placed(value):
            return {"item": [value]} if is_nested else value

        whole = fields(item={"type": "array", "items": schema}) if is_nested else schema
        skill, given = Converted(requestBody=body(whole), schemas=PETS), {"kind": "cash", "extra": 1}
        assert json.loads(skill.send(placed(given)).body) == placed(given)
        assert skill.refuses(placed(given | {"unknown": 1})) == ["/item/0" * is_nested + "/unknown"]
        assert is_nested or "extra" in skill.inputs or "patternProperties" in schema

    def test_a_condition_can_add_fields_to_a_field(self):
        schema = fields(kind=TEXT, to=fields(city=TEXT)) | {"if": IS_CARD, "then": fields(to=fields("zip", zip=TEXT))}
        skill = Converted(requestBody=body(schema))
        for given in ({"to": {"city": "a"}}, {"kind": "card", "to": {"city": "a", "zip": "1"}}):
            assert json.loads(skill.send(given).body) == given
        assert skill.refuses({"to": {"unknown": 1}}) == ["/to/unknown"]

    def test_a_parent_has_the_fields_of_its_subtypes_but_a_subtype_not_those_of_its_siblings(self):
        pet, cat = (Converted(requestBody=body(ref(name)), schemas=PETS) for name in ("Pet", "Cat"))
        assert (set(pet.inputs), set(cat.inputs)) == (
            {"kind", "extra", "mane", "bark", "fins"},
            {"kind", "extra", "mane"},
        )
        assert pet.refuses({"kind": "Cat", "extra": "nine"}) == ["/extra"]

    def test_fields_that_are_not_named_are_checked_and_leave_parameters_alone(self):
        counts = BASE | {"additionalProperties": NUMBER, "patternProperties": {"^i": LIST}}
        skill = Converted(path="/{id}", requestBody=body(counts))
        assert skill.send({"id": "a", "b": 1, "items": []}).body == b'{"b":1,"items":[]}'
        assert skill.refuses({"id": "a", "b": "one"}) == ["/b"]
        only = Converted(requestBody=body({"patternProperties": {"^x-": NUMBER}}))
        assert (only.send({"body": {"x-a": 1}}).body, only.refuses({"body": {"a": 1}})) == (b'{"x-a":1}', ["/body/a"])
        either = Converted(requestBody=body({"anyOf": [BASE, {"type": "object"}]}))
        assert either.send({"any": 1}).body == b'{"any":1}'

    def test_read_only_write_only_nullable_and_exclusive_bounds(self):
        positive = NUMBER | {"minimum": 0, "exclusiveMinimum": True, "nullable": True}
        schema = fields("id", id={"allOf": [TEXT | {"readOnly": True}]}, pin=TEXT | {"writeOnly": True}, n=positive)
        skill = Converted(requestBody=body(schema))
        assert skill.send({"pin": "1", "n": None}).body == b'{"pin":"1","n":null}'
        assert sorted(skill.refuses({"id": "a", "n": 0})) == ["/id", "/n"]


class TestMediaTypes:
    @pytest.mark.parametrize(
        ("described", "accept"),
        [
            ({"responses": replying("application/json; version=2")}, "application/json; version=2"),
            ({"responses": replying("text/csv", V3, V2)}, f"{V3}, text/csv;q=0.9, {V2};q=0.9"),
            ({"responses": replying("application/pdf", "image/*", status="2XX")}, "application/pdf, image/*"),
            ({"responses": replying(V3, status="default")}, V3),
            ({"responses": replying(V3) | replying("text/html", status="404")}, V3),
            ({"root": SWAGGER | {"produces": [V2]}, "produces": [V3]}, V3),
            ({"responses": replying("application/xml", "application/json")}, None),
            ({"responses": replying("a/b\r\nX-Admin: 1")}, None),
            ({"parameters": [parameter("Accept", "header", required=True)], "responses": replying(V3)}, V3),
            ({"parameters": [parameter("accept", "header", required=True, schema={"enum": [V2, V3]})]}, V2),
            ({"parameters": [parameter("Accept", "header", required=True, schema={"default": V2})]}, V2),
        ],
    )
    def test_the_declared_type_is_asked_for(self, described, accept):
        assert Converted("get", **described).send({}).headers.get("Accept") == accept

    def test_an_accept_parameter_is_an_input(self):
        skill = Converted("get", parameters=[parameter("accept", "header", required=True, schema={"enum": [V2, V3]})])
        assert (skill.send({"accept": V3}).headers, skill.refuses({"accept": "a/b"})) == ({"accept": V3}, ["/accept"])
        assert Converted("get", parameters=[parameter("Accept", "header", required=True)]).refuses({}) == ["/Accept"]

    @pytest.mark.parametrize(
        ("media_type", "schema", "given", "sent"),
        [
            ("application/json-patch+json", {"type": "array"}, {"body": [{"op": "a"}]}, b'[{"op":"a"}]'),
            ("application/merge-patch+json", fields(a={}), {"a": None}, b'{"a":null}'),
            (f"{V3}; version=2", BASE, {"kind": "猫"}, '{"kind":"猫"}'.encode()),
            ("application/x-ndjson", BASE, {"body": [{"kind": "a\nb"}, {}]}, b'{"kind":"a\\nb"}\n{}\n'),
            ("application/jsonl", TEXT, {"body": "1\n2\n"}, b"1\n2\n"),
            ("application/json-seq", TEXT, {"body": "\x1e1\n"}, b"\x1e1\n"),
            ("application/atom+xml", BASE, {"body": "<a>猫</a>"}, "<a>猫</a>".encode()),
            ("text/plain", NUMBER, {"body": 7}, b"7"),
            ("application/x-rules", TEXT, {"body": "a => b"}, b"a => b"),
            (FORM, TEXT, {"body": "a=1"}, b"a=1"),
            (f"{FORM}; charset=UTF-8", BASE, {"kind": "a"}, b"kind=a"),
        ],
    )
    def test_the_body_has_its_declared_type(self, media_type, schema, given, sent):
        placed = Converted(requestBody=body(schema, media_type)).send(given)
        assert (placed.content_type, placed.body) == (media_type, sent)

    def test_a_content_type_parameter_cannot_make_the_upstream_read_json_as_a_form(self):
        header = parameter("Content-Type", "header", required=True, schema={"enum": [V2, V3, FORM]})
        skill = Converted(parameters=[header], requestBody=body(BASE))
        assert (skill.send({}).content_type, skill.send({"Content-Type": V3}).headers) == (V2, {"Content-Type": V3})
        assert skill.refuses({"Content-Type": FORM}) == ["/Content-Type"]
        assert Converted("get", parameters=[header]).send({}).headers == {"Content-Type": V2}

    def test_a_form_of_the_body_that_is_not_offered_is_named(self):
        content = {"application/json-patch+json": {"schema": LIST}, "application/merge-patch+json": {"schema": BASE}}
        (note,) = Converted("patch", requestBody={"content": content}).notes
        assert note == "Its body is sent as application/merge-patch+json, and never as application/json-patch+json."

    @pytest.mark.parametrize(
        ("method", "described", "sent"),
        [
            ("get", body(BASE), b"{}"),
            ("delete", body(BASE) | {"required": False}, None),
            ("post", body(BASE | {"minProperties": 1}) | {"required": False}, None),
            ("post", body({"oneOf": [fields("a"), fields("b")]}) | {"required": False}, None),
            ("post", {"content": body({"anyOf": [fields("a", a=TEXT), {"type": "null"}]})["content"]}, None),
            ("post", {"content": body(TEXT, "text/csv")["content"]}, None),
        ],
    )
    def test_a_call_with_no_fields_sends_what_the_document_allows(self, method, described, sent):
        placed = Converted(method, requestBody=described).send({})
        assert (placed.body, bool(placed.content_type), placed.headers) == (sent, bool(sent), {})


VALUES = {"string": "a b/猫", "array": ["a b", "c/d"], "object": {"r": "1 ", "g": "2"}}


class TestStyles:
    @pytest.mark.parametrize("kind", VALUES)
    @pytest.mark.parametrize("explode", [False, True])
    @pytest.mark.parametrize(("style", "operator"), [("simple", ""), ("label", "."), ("matrix", ";")])
    def test_a_path_is_written_as_rfc_6570_says(self, style, operator, explode, kind):
        skill = Converted("get", "/a/{v}", parameters=[parameter("v", "path", kind, style=style, explode=explode)])
        value = dict(sorted(VALUES[kind].items())) if kind == "object" else VALUES[kind]
        assert skill.url({"v": value}) == expand(f"/a/{{{operator}v{'*' * explode}}}", v=value)

    @pytest.mark.parametrize(
        ("written", "value", "query"),
        [
            ({"schema": LIST, "style": "spaceDelimited"}, ["a", "b"], "v=a%20b"),
            ({"schema": LIST, "style": "spaceDelimited", "explode": True}, ["a", "b"], "v=a&v=b"),
            ({"schema": {"type": "object"}, "style": "pipeDelimited"}, {"a": 1}, "v=a%7C1"),
            ({"schema": {"type": "object"}, "explode": False}, {"a": True}, "v=a%2Ctrue"),
            ({"schema": {}, "style": "deepObject"}, {"a": 1}, "v%5Ba%5D=1"),
            ({"schema": TEXT, "allowReserved": True}, "a/b:c[d]&e=f#+%41", "v=a/b:c[d]%26e=f%23%2B%2541"),
            ({"schema": {"type": "boolean"}, "allowEmptyValue": True}, "", "v="),
            ({"content": {"application/json": {"schema": TEXT}}}, "a", "v=%22a%22"),
            ({"content": {"text/plain": {"schema": TEXT}}}, "a", "v=a"),
            ({"content": {"application/xml": {"schema": BASE}}}, "<a/>", "v=%3Ca%2F%3E"),
        ],
    )
    def test_a_query(self, written, value, query):
        assert Converted(parameters=[{"name": "v", "in": "query", **written}]).url({"v": value}) == f"/?{query}"

    def test_headers_cookies_and_one_name_in_every_place(self):
        parameters = [
            parameter("v", "path"),
            parameter("v", "query"),
            parameter("v", "header", "object", explode=True),
            parameter("v", "cookie", "array", explode=False),
            parameter("w", "cookie", "array"),
        ]
        skill = Converted("put", "/{v}", parameters=parameters, requestBody=body(fields(v=TEXT)))
        given = {
            "v": "p",
            "query_v": "q",
            "header_v": {"a": 1, "b": 2},
            "cookie_v": [1, 2],
            "w": [3, "\n"],
            "body_v": "b",
        }
        placed = skill.send(given)
        assert (skill.url(given), placed.body) == ("/p?v=q", b'{"v":"b"}')
        assert placed.headers == {"v": "a=1,b=2", "Cookie": "v=1,2; w=3; w=%0A"}

    def test_the_fields_of_a_form(self):
        encoding = {
            "deep": {"style": "deepObject"},
            "json": {"contentType": "application/json"},
            "csv": {"explode": False},
        }
        skill = Converted(requestBody=body(fields(deep=BASE, json=BASE, csv=LIST), FORM, encoding=encoding))
        placed = skill.send({"deep": {"kind": "a"}, "json": {}, "csv": ["a", "b"]})
        assert placed.body == b"deep%5Bkind%5D=a&json=%7B%7D&csv=a%2Cb"

    def test_an_optional_parameter_that_cannot_be_sent_is_named(self):
        skill = Converted(
            "get", root=SWAGGER, parameters=[{"name": "v", "in": "query", "type": "array", "items": LIST}]
        )
        assert (skill.inputs, skill.notes) == ({}, ["Its optional parameter v is left out: it is a list of lists."])


class TestPaths:
    @pytest.mark.parametrize(
        ("path", "written"),
        [("/{+v}", {}), ("/{v+}", {}), ("/{v:path}", {}), ("/{v=a/*}", {}), ("/{v}", {"x-multi-segment": True})],
    )
    def test_a_parameter_spans_segments_if_the_document_says_so(self, path, written):
        skill = Converted("get", path, parameters=[parameter("v", "path", **written)])
        assert skill.url({"v": "a/b c?#%2e"}) == "/a/b%20c%3F%23%252e"
        assert [skill.refuses({"v": each}) for each in ("a/../b", "..\\b", "./a", "", "/")] == [["/v"]] * 5

    def test_fastifys_wildcard_spans_segments(self):
        skill = Converted("get", "/files/{*}", parameters=[parameter("*", "path")])
        assert skill.url({"wildcard": "a/b c"}) == "/files/a/b%20c"

    def test_a_files_path_may_be_empty_only_where_that_means_the_top_folder(self):
        listing = Converted("get", "/contents/{path}")
        assert [listing.url({"path": each}) for each in ("", "a/b")] == ["/contents/", "/contents/a%2Fb"]
        assert [listing.refuses({"path": each}) for each in ("..", "a/../../b")] == [["/path"]] * 2
        assert [Converted("delete", "/contents/{path}").refuses({"path": each}) for each in ("", "/")] == [
            ["/path"]
        ] * 2
        assert Converted("get", "/pets/{id}").refuses({"id": ""}) == ["/id"]
        paths = {"/contents/{path}": {"get": operation("one")}, "/contents": {"get": operation("all")}}
        assert Converted("get", "/contents/{path}", root={"paths": paths}).refuses({"path": ""}) == ["/path"]

    def test_a_label_cannot_spell_the_parent(self):
        assert Converted("get", "/a/{v}", parameters=[parameter("v", "path", style="label")]).refuses({"v": "."}) == [
            "/v"
        ]


@pytest.mark.parametrize(
    ("request_keys", "cause"),
    [
        ({"body_format": "binary"}, "need whole_body"),
        ({"query": ["a"], "styles": {"a": "matrix"}}, "needs an input in the path"),
        ({"header": ["a"], "allow_reserved": ["a"]}, "needs an input in the path or query"),
        ({"multipart_for": ["b"]}, "multipart_for lists inputs"),
        ({"part_types": {"a": "image/png"}}, "for a multipart body"),
        ({"accept": "a/b\r\nX-Admin: 1"}, "accept"),
        ({"cookie": {"Session": "input.a"}}, "carries the credential"),
    ],
)
def test_a_request_that_cannot_be_built_is_refused_at_registration(server, request_keys, cause):
    auth = {"type": "api_key", "token_source": "env:KEY", "cookie_name": "session"}
    execution = reading("https://a.example", request=request_keys, auth=auth)
    refusal = server.author.api("POST", "/skills", manifest(input_schema=object_schema(a={}), execution=execution))
    assert cause in expect(refusal, 400, "MANIFEST_INVALID")["error_message"]


def test_an_imported_format_takes_what_servers_take_and_an_authors_only_what_its_rfc_does(server, upstream):
    loose = {"date-time": "2026-01-05 09:00:00", "time": "09:30:00", "duration": "09:30:00", "uri": "https://a/中文"}
    strict = {"date-time": "2016-12-31t23:59:60.123456789z", "time": "09:30:00Z", "duration": "PT5M", "uri": "urn:a"}
    schema, route = fields(**{name: TEXT | {"format": name} for name in loose}), upstream.route()
    imported = released(server, document({"/": {"post": operation("a", requestBody=body(schema))}}), route)["a"]
    for given in (loose, strict):
        expect(server.agent.call(imported, given), 200)
        assert route.heard.pop().json == given
    assert len(expect(server.agent.call(imported, dict.fromkeys(loose, "soon")), 400)["error"]["details"]) == 4
    assert [Schema(schema).accepts({name: text}) for name, text in loose.items()] == [False] * 4


def test_a_misspelt_input_is_never_renamed_to_one_that_is_already_given():
    skill = Converted("patch", "/{path}", requestBody=body(fields(path=TEXT)))
    with pytest.raises(SkillwardError) as refusal:
        skill.send({"path": "a", "new_path": "b"})
    assert "body_path" in refusal.value.suggestion
    assert "to path" not in refusal.value.suggestion
