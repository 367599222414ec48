"""Public OpenAPI documents, read where they lie. Requests and replies are generated from each document, not from the
manifests, and openapi-core judges what the upstream receives. Run with -s to see the counts.
"""

import base64
import email.policy
import json
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qsl, quote

import pytest
import yaml
from openapi_core import Config, OpenAPI
from openapi_core.testing import MockRequest

from skills_app.formats.jsontext import as_text
from tests.harness.clients import expect
from tests.harness.openapi import import_document
from tests.harness.tooling import DATA, release_import
from tests.harness.upstream import UpstreamReply
from tests.imports.generating import CONTENT, ValueMaker, followed

FILES = sorted(path for path in DATA.glob("openapi/*.*"))
METHODS = ("get", "post", "put", "patch", "delete", "head", "options")
JSON, FORM, MULTIPART = "application/json", "application/x-www-form-urlencoded", "multipart/form-data"
# The share of the optional inputs that each call of an operation has.
SHARES = (1, 0.3)
# Skillward sets this header itself.
OWN_HEADER = "Idempotency-Key"
# These are the only fields of a reply that may be masked.
SECRETS = {"token", "access_token", "id_token", "refresh_token", "password"}
# openapi-core raises TypeError for a multipart field that has a list of types. The values are still compared.
BEYOND_OPENAPI_CORE = {"create_guild_sticker"}


class JsonLoader(yaml.CSafeLoader):
    """Reads dates as text, as JSON does."""


JsonLoader.add_constructor("tag:yaml.org,2002:timestamp", JsonLoader.construct_yaml_str)


@dataclass
class IntendedRequest:
    # These are (parameter, value) pairs.
    parameters: list = field(default_factory=list)
    media_type: str = ""
    body: object = None


def intended_request(maker, item, operation, share):
    request = IntendedRequest()
    written = (followed(maker.root, each) for part in (item, operation) for each in part.get("parameters", ()))
    for each in {(each["in"], each["name"]): each for each in written}.values():
        if (
            each["name"] != OWN_HEADER
            and maker.allows(each["schema"])
            and (each.get("required") or maker.random.random() < share)
        ):
            request.parameters.append((each, maker.valid(each["schema"], share, as_text=True)))
    if content := followed(maker.root, operation.get("requestBody", {})).get("content"):
        request.media_type = JSON if JSON in content else next(iter(content))
        if share == 1 and MULTIPART in content:
            body = maker.valid(content[MULTIPART]["schema"], 1, as_text=True)
            if CONTENT in body.values():
                return IntendedRequest(request.parameters, MULTIPART, body)
        request.body = maker.valid(content[request.media_type]["schema"], share, as_text=request.media_type != JSON)
    return request


def as_input(request, offered):
    """Names the values as the docs say: in the order of their places, and with a prefix if the name is taken."""
    values = sorted(request.parameters, key=lambda pair: ("path", "query", "header").index(pair[0]["in"]))
    named, body = [(each["in"], each["name"], value) for each, value in values], request.body
    if request.media_type:
        is_whole = not isinstance(body, dict) or ("body" in offered and "body" not in body)
        named += [("body", name, value) for name, value in ({"body": body} if is_whole else body).items()]
    given = {}
    for place, name, value in named:
        is_taken = f"{place}_{name}" in offered
        file = isinstance(value, bytes) and {"filename": "图.bin", "base64": base64.b64encode(value).decode()}
        given[f"{place}_{name}" if is_taken else name] = file or value
    return given


def pairs(name, value):
    items = value if isinstance(value, list) else [value]
    return [(name, item if isinstance(item, bytes) else as_text(item)) for item in items]


def check_values(request, path, heard):
    query = []
    for each, value in request.parameters:
        if each["in"] == "path":
            path = path.replace(f"{{{each['name']}}}", quote(as_text(value), safe=""))
        elif each["in"] == "header":
            assert heard.headers[each["name"]].encode("latin-1").decode() == as_text(value)
        elif each.get("explode") is False:
            query.append((each["name"], ",".join(text for _, text in pairs("", value))))
        else:
            query += pairs(each["name"], value)
    sent_path, _, sent_query = heard.rest.partition("?")
    assert (sent_path, sorted(parse_qsl(sent_query, keep_blank_values=True))) == (path, sorted(query))

    content_type = heard.headers.get("Content-Type", "")
    assert content_type.partition(";")[0] == request.media_type
    if request.media_type == JSON:
        assert heard.json == request.body
    elif request.media_type == FORM:
        wanted = [pair for name, value in request.body.items() for pair in pairs(name, value)]
        assert sorted(parse_qsl(heard.body.decode(), keep_blank_values=True)) == sorted(wanted)
    elif request.media_type == MULTIPART:
        message = email.message_from_bytes(
            f"Content-Type: {content_type}\r\n\r\n".encode() + heard.body, policy=email.policy.HTTP
        )
        parts = [
            (part["Content-Disposition"].params["name"], part.get_payload(decode=True)) for part in message.iter_parts()
        ]
        wanted = (pair for name, value in request.body.items() for pair in pairs(name, value))
        assert sorted(parts) == sorted((name, v if isinstance(v, bytes) else v.encode()) for name, v in wanted)
    else:
        assert heard.body == (request.body or b"")


def objections(judge, route, heard):
    path, _, query = heard.rest.partition("?")
    request = MockRequest(
        route.url.removesuffix(route.path),
        heard.method,
        path,
        args=parse_qsl(query, keep_blank_values=True),
        headers=list(heard.headers.items()),
        data=heard.body,
        content_type=heard.headers.get("Content-Type", ""),
    )
    return list(judge.iter_request_errors(request))


def replies_of(maker, operation, share):
    """Yields each successful reply that the document declares, with the data that the caller should get."""
    for status, written in operation["responses"].items():
        if str(status).startswith("2"):
            content = followed(maker.root, written).get("content", {})
            media_type = JSON if JSON in content else next(iter(content), None)
            if media_type is None:
                yield UpstreamReply(b"", int(status)), None
            elif (value := maker.valid(content[media_type].get("schema", {}), share)) == CONTENT:
                data = {"media_type": media_type, "base64": base64.b64encode(value).decode()}
                yield UpstreamReply(value, int(status), content_type=media_type), data
            else:
                yield (
                    UpstreamReply(
                        value if media_type == JSON else value.encode(), int(status), content_type=media_type
                    ),
                    value,
                )


def unmasked(got, sent, masked, name=""):
    """Puts back the values that Skillward masked, and counts the names of their fields."""
    if got == "[REDACTED]":
        masked[name] += 1
        return sent
    if isinstance(got, dict) and isinstance(sent, dict):
        return {key: unmasked(value, sent.get(key), masked, key) for key, value in got.items()}
    if isinstance(got, list) and isinstance(sent, list):
        return [unmasked(one, other, masked, name) for one, other in zip(got, sent, strict=True)]
    return got


def judge_of(root, origin):
    paths = {path: {key: item[key] for key in item if key != "servers"} for path, item in root["paths"].items()}
    return OpenAPI.from_dict(root | {"servers": [{"url": origin}], "paths": paths}, Config(spec_validator_cls=None))


def check_document(server, upstream, file):
    route, tokens = upstream.route(), upstream.route(UpstreamReply({"access_token": "an-access-token"}))
    text = re.sub(r'(tokenUrl"?: "?)[^"\s]+', rf"\g<1>{tokens.url}", file.read_text(encoding="utf-8"))
    root = json.loads(json.dumps(yaml.load(text, JsonLoader)))
    places = {item[m]["operationId"]: (p, m) for p, item in root["paths"].items() for m in item if m in METHODS}
    batch = import_document(server, text, route.url)
    assert (batch["skipped"], {each["source"] for each in batch["imported"]}) == ([], set(places))
    server.allow(upstream.origin, **dict.fromkeys(batch["variables"], "a-credential"))
    release_import(server, batch)

    judge, counts, masked = judge_of(root, upstream.origin), Counter(operations=len(places)), Counter()
    requests, replies = ValueMaker(root, "readOnly"), ValueMaker(root, "writeOnly")
    for skill in batch["imported"]:
        path, method = places[skill["source"]]
        item, card = root["paths"][path], server.agent.request("GET", f"/skills/{skill['name']}").json()
        for share in SHARES:
            for reply, data in replies_of(replies, item[method], share):
                request, route.replies = intended_request(requests, item, item[method], share), [reply]
                given, place = as_input(request, card["input_schema"]["properties"]), (file.name, skill["source"])
                result = expect(server.agent.call(skill["name"], given), 200)
                heard = route.heard.pop()
                assert heard.method == method.upper()
                check_values(request, path, heard)
                if skill["source"] not in BEYOND_OPENAPI_CORE:
                    assert objections(judge, route, heard) == [], place
                    counts["judged"] += 1
                assert unmasked(result["data"], data, masked) == data, place
                assert "output_mismatch" not in result["execution_metadata"], place
                counts.update(["calls", request.media_type or "no body"])
    assert set(masked) <= SECRETS
    # This shows that openapi-core does object to a request that is wrong.
    assert objections(judge, route, replace(heard, rest="/unknown"))
    print(file.name, dict(counts), "masked:", dict(masked))


@pytest.mark.skipif(not FILES, reason="Set TEST_DATA to a folder that has OpenAPI documents under openapi/.")
@pytest.mark.filterwarnings("ignore:Unsupported scheme type")
@pytest.mark.slow
def test_every_operation_sends_what_its_document_allows_and_returns_the_reply(own_server, upstream):
    server = own_server()
    for file in FILES:
        check_document(server, upstream, file)
