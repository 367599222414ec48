"""A file as an input, sent as a part of a multipart body or as the whole body."""

import base64
import email.policy
import io

import pytest
from werkzeug.formparser import FormDataParser
from werkzeug.http import parse_options_header

from tests.harness.clients import expect, object_schema, writing
from tests.harness.openapi import body, document, operation, released
from tests.imports.sending import LIST, SWAGGER, TEXT, Converted, fields, ref

MULTIPART, BYTES = "multipart/form-data", "application/octet-stream"
BINARY = {"type": "string", "format": "binary"}
CONTENT = bytes(range(256)) + b"\r\n--\r\n"
FILE = {"filename": "报告.png", "media_type": "image/png", "base64": base64.b64encode(CONTENT).decode()}
AS_PART = ("报告.png", "image/png", CONTENT)


def parts_in(content_type, content):
    """Returns (name, file name, content type, bytes) for each part."""
    message = email.message_from_bytes(
        f"Content-Type: {content_type}\r\n\r\n".encode() + content, policy=email.policy.HTTP
    )
    return [
        (
            part["Content-Disposition"].params["name"],
            part.get_filename(),
            part["Content-Type"],
            part.get_payload(decode=True),
        )
        for part in message.iter_parts()
    ]


def parts_of(skill, given):
    placed = skill.send(given)
    return parts_in(placed.content_type, placed.body)


def test_an_imported_upload_arrives_and_a_bad_one_is_not_sent(server, upstream):
    item = {
        "post": operation("attach", requestBody=body(fields("file", file=BINARY, note=TEXT), MULTIPART)),
        "put": operation("replace", requestBody=body(BINARY, "image/*")),
    }
    names = released(server, document({"/": item}), route := upstream.route())
    for name, field in (("attach", "file"), ("replace", "body")):
        for key, bad in (("base64", "not base64!"), ("media_type", "image/png\r\nX-Admin: 1")):
            refusal = expect(server.agent.call(names[name], {field: FILE | {key: bad}}), 400, "VALIDATION_FAILED")
            assert [each["path"] for each in refusal["error"]["details"]] == [f"/{field}/{key}"]
    assert route.heard == []

    expect(server.agent.call(names["attach"], {"file": FILE, "note": "你好"}), 200)
    expect(server.agent.call(names["replace"], {"body": FILE}), 200)
    attached, replaced = ((each.headers["Content-Type"], each.body) for each in route.heard)
    assert parts_in(*attached) == [("file", *AS_PART), ("note", None, None, "你好".encode())]
    assert replaced == ("image/png", CONTENT)


def test_a_hand_written_manifest_sends_files(server, upstream):
    route = upstream.route()
    as_part, as_body = (
        server.publish(input_schema=object_schema(file={}), execution=writing(route.url, request=request))
        for request in ({"body_format": "multipart"}, {"body_format": "binary", "whole_body": "input.file"})
    )
    for name in (as_part, as_body):
        expect(server.agent.call(name, {"file": FILE | {"filename": 7}}), 400, "VALIDATION_FAILED")
        expect(server.agent.call(name, {"file": FILE}), 200)
    assert "is not a file" in expect(server.agent.call(as_body, {"file": [1]}), 400)["error_message"]
    part, whole = ((each.headers["Content-Type"], each.body) for each in route.heard)
    assert (parts_in(*part), whole) == ([("file", *AS_PART)], ("image/png", CONTENT))


@pytest.mark.parametrize(
    "schema",
    [
        BINARY,
        ref("File"),
        {"allOf": [ref("File")], "description": "A photo."},
        {"type": "string", "contentMediaType": BYTES},
        {"anyOf": [{"type": "string", "contentMediaType": BYTES}, {"type": "null"}]},
        {"type": "string", "contentEncoding": "binary"},
        {"contentMediaType": "image/png"},
        {"oneOf": [BINARY, TEXT]},
    ],
)
def test_each_way_to_describe_a_file_or_a_list_of_files(schema):
    described = body(fields(one=schema, many={"type": "array", "items": schema}), MULTIPART)
    skill = Converted(requestBody=described, schemas={"File": BINARY})
    assert parts_of(skill, {"one": FILE, "many": [FILE, FILE]}) == [
        (name, *AS_PART) for name in ("one", "many", "many")
    ]


def test_swagger_has_a_type_for_files():
    parameters = [{"name": "f", "in": "formData", "type": "file"}, {"name": "tags", "in": "formData", **LIST}]
    parts = parts_of(Converted(root=SWAGGER, parameters=parameters), {"f": FILE, "tags": ["a", "b"]})
    assert parts == [("f", *AS_PART), ("tags", None, None, b"a,b")]
    whole = Converted(root=SWAGGER, consumes=[BYTES], parameters=[{"name": "f", "in": "body", "schema": BINARY}])
    assert whole.send({"body": FILE}).body == CONTENT


def test_each_part_has_the_type_that_its_encoding_gives():
    types = {"photo": "image/png, image/jpeg", "scan": "application/pdf", "ids": "application/json", "xml": "text/xml"}
    schema = fields(photo=BINARY, scan={}, ids=LIST, xml=TEXT, meta=fields(base64=TEXT))
    encoding = {name: {"contentType": each} for name, each in types.items()}
    skill = Converted(requestBody=body(schema, MULTIPART, encoding=encoding))
    assert parts_of(skill, {"photo": FILE, "scan": {"base64": ""}, "ids": ["a"], "xml": "<a/>"}) == [
        ("photo", *AS_PART),
        ("scan", "scan", "application/pdf", b""),
        ("ids", None, "application/json", b'["a"]'),
        ("xml", None, "text/xml", b"<a/>"),
    ]
    assert parts_of(skill, {"meta": {"base64": "?"}}) == [("meta", None, "application/json", b'{"base64":"?"}')]
    assert skill.refuses({"photo": FILE | {"media_type": "image/gif"}}) == ["/photo/media_type"]
    assert skill.refuses({"photo": {"base64": ""}}) == ["/photo/media_type"]


@pytest.mark.parametrize(
    ("name", "arrives"),
    [(each, each) for each in ('a"; name="b.txt', "a\\b\\", "简历 (1).pdf", "a;b.txt")]
    + [("a\r\nContent-Type: text/html", "a%0D%0AContent-Type: text/html")],
)
def test_a_files_name_stays_a_name(name, arrives):
    placed = Converted(requestBody=body(fields(f=BINARY), MULTIPART)).send({"f": FILE | {"filename": name}})
    media_type, options = parse_options_header(placed.content_type)
    _, form, files = FormDataParser().parse(io.BytesIO(placed.body), media_type, len(placed.body), options)
    assert (dict(form), [(key, f.filename, f.content_type, f.read()) for key, f in files.items(multi=True)]) == (
        {},
        [("f", arrives, "image/png", CONTENT)],
    )


def test_a_body_that_may_be_json_or_multipart_is_multipart_only_with_a_file():
    message = fields(text=TEXT, tags=LIST)
    with_files = {"allOf": [message, fields(**{"files[0]": BINARY})]}
    skill = Converted(
        requestBody={"content": {"application/json": {"schema": message}, MULTIPART: {"schema": with_files}}}
    )
    assert skill.send({"text": "a", "tags": []}).body == b'{"text":"a","tags":[]}'
    assert parts_of(skill, {"text": "a", "files[0]": FILE}) == [("text", None, None, b"a"), ("files[0]", *AS_PART)]
    assert skill.refuses({"tags": [], "files[0]": FILE}) == ["/tags"]


def test_a_field_that_takes_any_value_keeps_its_value_beside_a_file():
    media = {"schema": fields(meta={}, photo=BINARY)}
    either = Converted(requestBody={"content": {"application/json": media, MULTIPART: media}})
    for value, text in (([1, 2], b"[1,2]"), ("123", b'"123"'), ([], b"[]"), (None, b"null")):
        assert parts_of(either, {"meta": value, "photo": FILE})[0][::3] == ("meta", text)
        assert either.send({"meta": value}).body == b'{"meta":%s}' % text
    only_parts = Converted(requestBody={"content": {MULTIPART: media}})
    assert [parts_of(only_parts, {"meta": each})[0][3] for each in ([1, 2], "a", FILE)] == [b"[1,2]", b"a", CONTENT]


@pytest.mark.parametrize(
    ("content", "sent_as"),
    [
        ({BYTES: {}}, BYTES),
        ({"*/*": {"schema": BINARY}}, "image/png"),
        ({"image/jpeg": {}, "image/png": {"schema": BINARY}}, "image/png"),
        ({"text/csv": {"schema": BINARY}, "image/png": {"schema": BINARY}}, "image/png"),
    ],
)
def test_a_whole_body_has_a_type_that_the_document_allows(content, sent_as):
    placed = Converted("put", requestBody={"content": content}).send({"body": FILE})
    assert (placed.content_type, placed.body) == (sent_as, CONTENT)


def test_base64_may_be_broken_into_lines_and_nothing_else():
    skill = Converted(requestBody=body(BINARY, BYTES))
    assert skill.send({"body": {"base64": base64.encodebytes(CONTENT).decode()}}).body == CONTENT
    for bad in ("QQ", "QQ==QQ==", "data:text/plain;base64,QQ==", "猫猫猫猫", "-_-_"):
        assert skill.refuses({"body": {"base64": bad}}) == ["/body/base64"]
