"""Public OpenAPI documents, read where they lie. What is sent is compared with the document, not with the manifest."""

import email
import re
from urllib.parse import parse_qs, quote

import pytest
import yaml

from skills_app.formats.jsontext import as_text
from skills_app.schemas.samples import sample
from skills_app.schemas.schema import Schema
from tests.harness.openapi import import_document
from tests.harness.tooling import DATA, release_import
from tests.harness.upstream import UpstreamReply

FILES = sorted(path for path in DATA.glob("openapi/*.*"))
METHODS = ("get", "post", "put", "patch", "delete")


def followed(root, node):
    while "$ref" in node:
        steps, node = node["$ref"].split("/")[1:], root
        for step in steps:
            node = node[step]
    return node


def texts(value):
    return [as_text(item) for item in (value if isinstance(value, list) else [value]) if item is not None]


def fields_in(heard):
    kind = heard.headers.get("Content-Type", "")
    if kind.startswith("multipart/"):
        found = {}
        for part in email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + heard.body).get_payload():
            found.setdefault(part.get_param("name", header="content-disposition"), []).append(part.get_payload())
        return found
    return parse_qs(heard.body.decode(), keep_blank_values=True)


def check_request(root, path, method, given, heard):
    item, left, query = root["paths"][path], dict(given), {}
    parameters = [followed(root, each) for part in (item, item[method]) for each in part.get("parameters", ())]
    for each in sorted({(p["in"], p["name"]): p for p in parameters}.values(), key=lambda p: p["in"] != "path"):
        values = texts(left.pop(each["name"], None))
        if each["in"] == "path":
            path = path.replace(f"{{{each['name']}}}", quote(values[0], safe=""))
        elif each["in"] == "query" and values:
            query[each["name"]] = [",".join(values)] if each.get("explode") is False else values
        elif values:
            assert heard.headers[each["name"]] == values[0]
    sent_path, _, sent_query = heard.rest.partition("?")
    assert (heard.method, sent_path, parse_qs(sent_query, keep_blank_values=True)) == (method.upper(), path, query)

    offered = followed(root, item[method].get("requestBody", {})).get("content", {})
    body = {re.sub("^body_", "", name): value for name, value in left.items()}
    if not offered:
        assert (body, heard.body) == ({}, b"")
    elif "application/json" in offered:
        assert heard.json == body or (list(body), heard.json) == (["body"], body["body"])
    else:
        assert heard.headers["Content-Type"].partition(";")[0] in offered
        assert fields_in(heard) == {name: texts(value) for name, value in body.items() if texts(value)}


@pytest.mark.skipif(not FILES, reason="Set TEST_DATA to a folder that has OpenAPI documents under openapi/.")
@pytest.mark.slow
def test_nearly_all_import_and_each_sends_what_its_document_says(own_server, upstream):
    server, imported, operations = own_server(), 0, 0
    for file in FILES:
        text, route = file.read_text(encoding="utf-8"), upstream.route(UpstreamReply(b"", 404))
        root = yaml.load(text, yaml.CSafeLoader)
        places = {item[m]["operationId"]: (p, m) for p, item in root["paths"].items() for m in item if m in METHODS}
        batch = import_document(server, text, route.url)
        assert {each["source"] for each in batch["imported"] + batch["skipped"]} == set(places)
        imported, operations = imported + len(batch["imported"]), operations + len(places)
        server.allow(upstream.origin, **dict.fromkeys(batch["variables"], "a-credential"))
        release_import(server, batch)
        for each in batch["imported"]:
            schema = Schema(server.agent.request("GET", f"/skills/{each['name']}").json()["input_schema"])
            reply = server.agent.call(each["name"], given := schema.with_defaults(sample(schema))).json()
            assert reply["error"]["code"] == "UPSTREAM_REJECTED", (each, reply)
            check_request(root, *places[each["source"]], given, route.heard[-1])
    assert imported >= 0.95 * operations
