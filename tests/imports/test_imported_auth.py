"""Which credential an import chooses, and how it is sent."""

from urllib.parse import parse_qsl

import pytest

from tests.harness import unique
from tests.harness.clients import expect
from tests.harness.openapi import document, import_document, manifest_of, operation, released
from tests.harness.tooling import release_import
from tests.harness.upstream import UpstreamReply
from tests.imports.drafting import drafts_from

BY_A_PERSON = {"authorizationCode": {"tokenUrl": "/person", "scopes": {"read": "", "mail": ""}}}
SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
    "cookie": {"type": "apiKey", "in": "cookie", "name": "sid"},
    "tenant": {"type": "apiKey", "in": "cookie", "name": "tenant"},
    "person": {"type": "oauth2", "flows": BY_A_PERSON},
    "both": {
        "type": "oauth2",
        "flows": BY_A_PERSON | {"clientCredentials": {"tokenUrl": "/t", "scopes": {"read": ""}}},
    },
    "tls": {"type": "mutualTLS"},
    "lost": {"$ref": "lost.yaml"},
}


def secured(*alternatives, schemes=SCHEMES):
    paths = {"/": {"get": operation("a", security=list(alternatives))}}
    return document(paths, components={"securitySchemes": schemes})


@pytest.mark.parametrize(
    ("alternatives", "kind", "variable", "note"),
    [
        ([{}, {"bearer": []}], "bearer_token", "A_BEARER", "is optional, and is sent"),
        ([{"tls": []}, {}], None, "", "so none is sent"),
        ([{}], None, "", ""),
        ([{"both": ["read"]}], "oauth2", "A_BOTH_CLIENT_SECRET", ""),
        ([{"both": ["mail"]}], "bearer_token", "A_BOTH", "when it expires"),
        ([{"person": []}, {"cookie": []}, {"key": []}], "api_key", "A_KEY", ""),
        ([{"bearer": []}, {"both": []}], "oauth2", "A_BOTH_CLIENT_SECRET", ""),
        ([{"bearer": []}, {"key": []}], "bearer_token", "A_BEARER", ""),
        ([{"lost": []}, {"key": []}], "api_key", "A_KEY", ""),
    ],
)
def test_the_credential_that_needs_no_person_is_chosen(alternatives, kind, variable, note):
    draft = drafts_from(secured(*alternatives))["a"]
    auth = draft.document["execution"].get("auth", {})
    source = auth.get("token_source") or auth.get("client_secret_source", "env:")
    assert (auth.get("type"), source) == (kind, f"env:{variable}")
    assert [note in each for each in draft.notes] == [True] * bool(note)


def test_keys_are_sent_in_cookies_and_an_optional_one_can_be_left_out(server, upstream):
    described, route = secured({}, {"cookie": [], "tenant": []}), upstream.route()
    expect(server.agent.call(released(server, described, route)["a"]), 200)
    cookies = dict(each.split("=") for each in route.heard[-1].headers["Cookie"].split("; "))
    assert {name: value.rpartition("_")[2] for name, value in cookies.items()} == {"sid": "COOKIE", "tenant": "TENANT"}
    assert import_document(server, described, route.url, auth={})["variables"] == []


def test_each_audience_and_resource_gets_a_token_of_its_own(server, upstream):
    def grant(heard, connection):
        form = dict(parse_qsl(heard.body.decode()))
        if "audience" not in form:
            return UpstreamReply({"error": "invalid_target", "error_description": "private"}, 400)
        return UpstreamReply({"access_token": f"{form['audience']}+{form.get('resource')}"})

    tokens, route = upstream.route(grant), upstream.route()
    scheme = {"type": "oauth2", "flows": BY_A_PERSON | {"clientCredentials": {"tokenUrl": tokens.url}}}
    described = secured({"o": []}, schemes={"o": scheme})

    def call(**options):
        batch = import_document(server, described, route.url, **options)
        server.allow(upstream.origin, **dict.fromkeys(batch["variables"], "the-same-client"))
        release_import(server, batch)
        return batch, server.agent.call(batch["imported"][0]["name"])

    assert "it answered 400 invalid_target." in expect(call()[1], 502)["error_message"]
    for options in ({"audience": "a"}, {"audience": "b"}, {"audience": "b", "resource": "https://r.example/?x=1&y"}):
        batch, reply = call(**options)
        expect(reply, 200)
        assert route.heard[-1].headers["Authorization"] == f"Bearer {options['audience']}+{options.get('resource')}"
    described["paths"]["/"]["get"]["description"] = "New words."
    (again,) = import_document(server, described, route.url, batch["prefix"])["imported"]
    assert options.items() <= manifest_of(server, again["name"], again["version"])["execution"]["auth"].items()
    given = {"kind": "openapi", "document": secured(), "base_url": route.url, "audience": "a"}
    assert "client credentials" in expect(server.author.api("POST", "/imports", given), 400)["error_message"]


def test_a_credential_outlasts_the_next_import_unless_that_says_none_or_moves_the_api(server):
    given = {"kind": "openapi", "document": document({"/": {"get": operation("a")}}), "prefix": unique("api")}
    auth = {"type": "bearer_token", "token_source": "env:A_TOKEN"}

    def variables(base_url="https://a.example", **options):
        return server.admin.do("POST", "/imports", given | {"base_url": base_url} | options)["variables"]

    assert [variables(auth=auth), variables(), variables("https://a.example/v2")] == [["A_TOKEN"]] * 3
    assert [variables(auth={}), variables(auth=auth), variables("https://b.example")] == [[], ["A_TOKEN"], []]
