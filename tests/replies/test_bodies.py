"""Files, character sets and compression in an upstream's reply."""

import base64
import gzip
import zlib
from functools import partial

import brotli
import pytest

from skills_app.formats.compression import zstd
from tests.harness.clients import expect, object_schema, reading
from tests.harness.upstream import UpstreamReply, raw

PDF, PNG = b"%PDF-1.4 only ASCII", b"\x89PNG\r\n\x1a\n\0\0"
NAME = '{"name": "朱镕基"}'
PASSING = {"on_invalid_output": "pass"}


def typed(body, content_type, status=200, **headers):
    return UpstreamReply(body, status, {name.replace("_", "-"): text for name, text in headers.items()}, content_type)


def file(body, media_type, **more):
    return {"media_type": media_type, "base64": base64.b64encode(body).decode(), **more}


@pytest.fixture(scope="module")
def reply_to(shared_server, upstream):
    """A function that calls one of four kinds of skill, whose upstream gives the reply."""
    route, schema = upstream.route(), {"output_schema": object_schema(["name"])}
    names = {
        "plain": shared_server.publish(execution=reading(route.url)),
        "strict": shared_server.publish(execution=reading(route.url), **schema),
        "json": shared_server.publish(execution=reading(route.url, **PASSING), **schema),
        "file": shared_server.publish(execution=reading(route.url, reply_format="base64", **PASSING)),
    }

    def call(kind, reply):
        route.replies = [reply]
        return shared_server.agent.call(names[kind])

    return call


@pytest.mark.parametrize(
    ("kind", "reply", "data"),
    [
        (
            "json",
            typed(PDF, "application/pdf", Content_Disposition='attachment; filename="../a b.pdf"'),
            file(PDF, "application/pdf", filename="a b.pdf"),
        ),
        ("json", typed(PNG, "application/json"), file(PNG, "application/json")),
        ("json", typed(b"a,b", "text/csv"), "a,b"),
        ("json", typed(b"OK", "application/json"), "OK"),
        ("json", typed(b"", "application/json", 204), None),
        ("plain", typed(PNG, "image/png"), file(PNG, "image/png")),
        (
            "plain",
            typed(
                PDF,
                "application/pdf;charset=UTF-8",
                Content_Disposition="inline; filename*=UTF-8''%E5%8F%91%E7%A5%A8.pdf",
            ),
            file(PDF, "application/pdf", filename="发票.pdf"),
        ),
        (
            "plain",
            typed(b"\0\1", "application/octet-stream", Content_Disposition="attachment; filename=a b;;"),
            file(b"\0\1", "application/octet-stream"),
        ),
        ("plain", typed(b"pong", "application/octet-stream"), "pong"),
        ("plain", typed(b"Zo\xeb", "text/csv"), file(b"Zo\xeb", "text/csv")),
        ("strict", typed(NAME.encode(), "application/octet-stream"), {"name": "朱镕基"}),
        ("file", typed(b'{"state": "pending"}', "application/json"), {"state": "pending"}),
        ("file", typed(b"{}", "application/json", Content_Disposition="attachment"), file(b"{}", "application/json")),
        ("file", typed(b"", "application/pdf", 204), None),
    ],
)
def test_a_body_reaches_the_caller_as_what_it_is(server, reply_to, kind, reply, data):
    assert expect(reply_to(kind, reply), 200)["data"] == data


@pytest.mark.parametrize(
    ("body", "content_type", "data"),
    [
        (NAME.encode("gbk"), "application/json; charset=gb2312", {"name": "朱镕基"}),
        (NAME.encode(), "application/json; charset=gb2312", {"name": "朱镕基"}),
        ('"Zoë"'.encode(), "application/json; charset=ISO-8859-1", "Zoë"),
        ('"Zoë"'.encode("latin-1"), "application/json; charset=ISO-8859-1", "Zoë"),
        ('"Zoë"'.encode(), "application/problem+json; charset=nonsense", "Zoë"),
        ('"Zoë"'.encode("utf-16"), "application/json", "Zoë"),
        ('"Zoe"'.encode("utf-16-be"), "application/json; charset=utf-16be", "Zoe"),
        ("镕𠮷".encode("gb18030"), "text/plain; charset=GB2312", "镕𠮷"),
        ("“€”".encode("cp1252"), 'text/plain; charset="iso-8859-1"', "“€”"),
        ("①".encode("cp932"), "text/plain; charset=Shift_JIS", "①"),
        ("Zoë".encode("utf-8-sig"), "text/plain; charset=iso-8859-1", "Zoë"),
    ],
)
def test_json_is_utf8_and_other_labels_mean_what_whatwg_says(server, reply_to, body, content_type, data):
    assert expect(reply_to("plain", typed(body, content_type)), 200)["data"] == data


def test_json_with_a_broken_character_is_masked_and_called_partial_or_else_refused(server, reply_to):
    reply = typed(b'{"name": "Zo\xc3", "password": "hunter2hunter2"}', "application/json")
    passed = expect(reply_to("json", reply), 200)
    assert (passed["data"], passed["execution_metadata"]["partial"]) == (
        {"name": "Zo\ufffd", "password": "[REDACTED]"},
        True,
    )
    assert "character set" in expect(reply_to("strict", reply), 502, "OUTPUT_INVALID")["error_message"]


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        *(("gzip", gzip.compress), ("deflate", zlib.compress), ("br", brotli.compress), ("zstd", zstd.compress)),
        ("Deflate", partial(zlib.compress, wbits=-15)),
        ("x-gzip, br", lambda body: brotli.compress(gzip.compress(body), quality=1)),
    ],
)
def test_a_compressed_reply_is_read_up_to_the_limit_and_only_if_it_is_whole(server, reply_to, encoding, compress):
    small, large = (
        typed(compress(body), "text/plain", Content_Encoding=encoding) for body in (b"pong", b"." * (11 << 20))
    )
    assert expect(reply_to("plain", small), 200)["data"] == "pong"
    longer = typed(compress(b"pong" * 50_000), "text/plain", Content_Encoding=encoding)
    assert expect(reply_to("plain", longer), 200)["data"] == "pong" * 50_000
    assert "limit" in expect(reply_to("plain", large), 502, "OUTPUT_INVALID")["error_message"]
    cut_short = compress(",".join(map(str, range(100_000))).encode())[:-1000]
    head = [b"200 OK", b"Content-Type: text/csv", f"Content-Encoding: {encoding}".encode()]
    expect(reply_to("plain", raw(head, cut_short)), 502, "NETWORK_ERROR")
