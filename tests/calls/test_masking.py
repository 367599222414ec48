"""Secrets that are numbers or are inside JSON text, and what a schema says is or is not secret."""

import json
import secrets

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skills_app.schemas.redaction import MASK, Secrets, redact
from skills_app.schemas.schema import Schema
from tests.harness.clients import expect, id_of, object_schema
from tests.harness.forms import Session
from tests.harness.tooling import Scripted, call_id_in, call_tool, text
from tests.harness.upstream import UpstreamReply
from tests.harness.workflows import flow, reader, writer

SECRET, SHOWN = {"x-sensitive": True}, {"type": "string", "x-sensitive": False}


def stored(value, schema=None, **options):
    return redact(value, schema and Schema(schema), Secrets(), **options)


def for_caller(value, schema=None, **options):
    return stored(value, schema, for_caller=True, **options)


class TestNumbers:
    @pytest.mark.parametrize(
        "written",
        [
            '{"password": #}',
            '{"extra": {"passcode": #}}',
            '{"password": [#, {"new": #}]}',
            '{"api_key": #, "token": #, "client_secret": #, "access_tokens": [#], "密钥": #}',
            '{"credentials": {"a": [#], "pin": #}, "token": {"value": #, "expires_in": 3600}}',
            '[{"name": "API_KEY", "value": #}]',
        ],
    )
    def test_one_under_a_secret_name_is_masked(self, written):
        assert for_caller(json.loads(written.replace("#", "55667788"))) == json.loads(written.replace("#", f'"{MASK}"'))

    @pytest.mark.parametrize(
        "value",
        [
            {"max_tokens": 100, "max_token": 4096, "total_tokens": 12_345_678, "eos_token": 50256, "token": 7},
            {"tokens": [15496, 99500], "usage": {"tokens": {"input": 12000, "cache": {"read": 34000}}}},
            {"cost_per_token": 0.00002, "secrets": 3, "password_length": 1200, "has_password": 1},
            {"token": {"chain_id": 8453, "decimals": 18}, "credentials": {"port": 5432, "expires_at": 1790000000}},
            [{"name": "tokens", "value": 123456}],
        ],
    )
    def test_a_count_is_not(self, value):
        assert stored(value) == value

    def test_it_is_in_no_error_page_or_table(self, server, upstream):
        numbers = [10**11 + secrets.randbelow(10**11) for _ in range(4)]
        password, passcode, key, listed = numbers
        given = {"password": password, "extra": {"passcode": passcode}, "api_key": key, "secret": [{"a": listed}]}
        strict = server.publish(input_schema=object_schema(**{name: {"type": "string"} for name in given}))
        echo = writer(server, upstream, lambda heard, _: UpstreamReply({"message": f"Bad: {heard.body}"}, 400))
        replies = [server.agent.call(name, given | {"max_tokens": 100}) for name in (strict, echo.name)]
        assert [reply.json()["error"]["code"] for reply in replies] == ["VALIDATION_FAILED", "UPSTREAM_REJECTED"]
        assert (echo.heard[0].json["password"], server.record(replies[0])["input"]["max_tokens"]) == (password, 100)
        session = Session(server.security)
        pages = [session.get(f"skills_app/call/{id_of(reply.json())}/change/") for reply in replies]
        assert all(MASK in page.text for page in pages)
        everything = "".join(each.text for each in (*replies, *pages)).encode() + server.deployment.stored_bytes()
        assert [number for number in numbers if str(number).encode() in everything] == []


class TestJsonInText:
    @pytest.mark.parametrize(
        "written",
        [
            '{ "v":1.10,\r\n\t"big": 123456789012345678901234567890, "e": 1E+2, "s": "\\u00e9\\/", "password" : S }\n',
            '[{"name": "DB_PASSWORD", "value": S}, {"password": null, "token": "expired", "secret": {}}]',
            '{"\\u5bc6\\u7801": S, "n": NaN, "huge": 1e999999, "half": "\\ud83d"}',
            '{"password": S, "password": S, "a": {"apiKey": S}, "a": 1}',
            '\ufeff{"a": 1.0}\n{"password": S}\n',
            'The settings are:\n```json\n{"db": {"password": S}}\n```',
            'Saved: {\n  // A comment.\n  "password": S,\n}',
            '{"users": [{"password": S}, {"name": "cut sh',
            '  "password": S\n}\n',
            '"password": S',
            '@@ -1,3 +1,3 @@\n {\n-  "host": "a",\n+  "host": "b",\n   "password": S,\n-"apiKey": S\n }',
            "[" * 100 + '{"password": S}' + "]" * 100,
        ],
    )
    @pytest.mark.parametrize("secret", ['"hun\\"ter \\ud83d2"', "55667788"])
    def test_only_the_secret_changes(self, written, secret):
        before, after = ({"it": written.replace(" S", f" {each}")} for each in (secret, f'"{MASK}"'))
        assert for_caller(before) == after != before
        found = Secrets()
        assert "ter" not in found.scrub(redact(before, None, found))["it"]

    def test_json_inside_json_keeps_its_escapes(self):
        written = r'{"body": "{\"url\": \"a\/\u00E9\", \"v\": 1.10, \"password\": \"S\"}", "v": 2.50}'
        assert for_caller(written) == stored(written) == written.replace("S", MASK)

    def test_json_that_is_too_deep_in_other_json_is_masked_whole(self):
        written = json.dumps({"password": "hunter2"})
        for _ in range(6):
            assert "hunter2" not in for_caller(written := json.dumps({"body": written}))

    @pytest.mark.parametrize(
        "written",
        [
            '{"password": null, "secret": {"type": "opaque"}, "max_tokens": 100}',
            '{"dependencies": {"jsonwebtoken": "^9.0.2", "cookie": "0.7.1"}}',
        ],
    )
    def test_json_with_no_secret_is_stored_as_it_is(self, written):
        assert stored(written) == written

    def test_source_code_reaches_the_caller_intact(self):
        code = 'login({"user": name, "password": password})\npassword = form["password"]\n'
        assert for_caller(code) == code

    @given(st.lists(st.sampled_from([*'{}[]":,\\ \n1-', '"a"', '"b":', "null", "//", "\\u12"])).map("".join))
    def test_any_text_without_a_secret_name_is_unchanged(self, written):
        assert stored(written) == written

    def test_every_copy_is_masked_alike_and_the_record_shows_what_the_caller_got(self, server, upstream):
        password = secrets.token_hex(8)

        def result(secret):
            settings = f'{{"v": 1.10,  "password": "{secret}"}}'
            data = {"settings": settings, "note": f"It is {secret}."}
            blocks = [text(settings), text(json.dumps(data, indent=3)), text(f'Also {{"apiKey": "{secret}"}}')]
            return {"content": blocks, "structuredContent": data}

        route = upstream.route(Scripted(result=result(password)))
        name = server.publish(execution={"method": "mcp", "endpoint": route.url, "tool": "do"})
        got, masked = call_tool(server.agent, name), result(MASK)
        assert {key: got[key] for key in masked} == masked
        assert server.security.get(f"/calls/{call_id_in(got)}")["output"] == masked["structuredContent"]
        route.replies[0].result = {"content": [text(f'{{"v": 1.10, "password": "{password}"}}')], "isError": True}
        assert f'{{"v": 1.10, "password": "{MASK}"}}' in call_tool(server.agent, name)["content"][0]["text"]
        assert password.encode() not in server.deployment.stored_bytes()


class TestSchemas:
    PERSON = object_schema(name={"type": "string"}, tax_id={"type": "string"} | SECRET)
    SCHEMA = object_schema(owner={"$ref": "#/$defs/person"}, codes={"type": "array", "items": SECRET}) | {
        "$defs": {"person": PERSON}
    }

    @pytest.mark.parametrize(
        "written",
        [
            '{"owner": [{"name": "Li", "tax_id": S}]}',
            '{"data": {"owner": {"name": "Li", "taxId": S}}, "owner": null}',
            '[{"owner": {"tax_id": S}, "codes": S}]',
            '{"owner": S, "codes": S}',
            "S",
        ],
    )
    def test_a_marked_field_is_masked_in_data_that_does_not_match(self, written):
        before, after = (json.loads(written.replace("S", f'"{each}"')) for each in ("12", MASK))
        assert for_caller(before, self.SCHEMA, fits_schema=False) == after
        if written != "S":
            as_text = for_caller(json.dumps(before), self.SCHEMA, fits_schema=False)
            assert as_text == json.dumps(after)

    def test_an_id_that_a_schema_shows_is_shown_in_every_copy_and_through_other_skills(self, server, upstream):
        found, schema = {"doc_token": "doxcn0123456789"}, object_schema(doc_token=SHOWN)
        written = '{"doc_token":  "doxcn0123456789"}'
        blocks = [text(written), text(f"Found {written}")]
        route = upstream.route(Scripted(result={"content": blocks, "structuredContent": found}))
        execution = {"method": "mcp", "endpoint": route.url, "tool": "do", "side_effects": ["none"]}
        find = server.publish(execution=execution, output_schema=schema)
        assert call_tool(server.agent, find)["content"] == blocks

        read = reader(server, upstream, {"said": "Read doxcn0123456789."}, input_schema=schema)
        reply = server.agent.call(read.name, found)
        record = server.record(reply)
        assert (record["input"], record["output"]) == (found, {"said": "Read doxcn0123456789."})
        assert expect(reply, 200)["data"] == record["output"]

        steps = flow({"skill_id": find, "output_key": "it"}, read.step("read", doc_token="{{ $.it.doc_token }}"))
        reply = server.agent.call(server.publish(execution=steps))
        assert expect(reply, 200)["data"] == server.record(reply)["output"] == {"it": found, "read": record["output"]}
        down = reader(server, upstream, UpstreamReply(status=500), execution={"fallback_strategy": {"skill": find}})
        assert expect(server.agent.call(down.name), 200)["data"] == found

    def test_a_fallbacks_blocks_are_masked_by_the_schema_of_the_skill_that_failed(self, server, upstream):
        def result(tax_id):
            written = f'{{"v": 1.10, "tax_id": "{tax_id}"}}'
            return {"content": [text(written), text(f"It is {tax_id}.")], "structuredContent": json.loads(written)}

        route = upstream.route(Scripted(result=result("91-1144442")))
        spare = server.publish(
            execution={"method": "mcp", "endpoint": route.url, "tool": "do", "side_effects": ["none"]}
        )
        falls_back = {"execution": {"fallback_strategy": {"skill": spare}}, "output_schema": self.PERSON}
        down = reader(server, upstream, UpstreamReply(status=500), **falls_back)
        assert call_tool(server.agent, down.name)["content"][:2] == result(MASK)["content"]


@pytest.mark.parametrize(
    ("secret", "encoded"),
    [
        ("Müller & Söhne, GmbH", "Müller+%26+Söhne,+GmbH"),
        ("Åsa O'Neil", "%c3%85sa+O'Neil"),
        ('a"b"c~1', 'a"b%22c%7E1'),
        ("50%41 off", "50%2541%20off"),
    ],
)
def test_a_secret_is_masked_whichever_of_its_characters_a_url_encodes(secret, encoded):
    urls, masked = ([f"/%E4%BB%B7?to={each}&n=5%"] * 1000 for each in (encoded, MASK))
    for others in (0, 40):
        assert Secrets([secret, *(f"other-{n}" for n in range(others))]).scrub(urls) == masked
