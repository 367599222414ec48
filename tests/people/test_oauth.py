"""The OAuth server: discovery, the approving page, codes, tokens, and what a token may do."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.harness import eventually, unique
from tests.harness.clients import PASSWORD, AccountClient, expect, id_of, manifest, writing
from tests.harness.pages import visit
from tests.people.accounts import person_of
from tests.people.oauth import CALLBACK, Editor, answer_in, oauth_error, register, send

LONG_AGO = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture(scope="module")
def person(shared_server):
    return person_of(shared_server)


@pytest.fixture(scope="module")
def page(person):
    return visit(person, at="/me")


@pytest.fixture
def editor(server):
    return Editor(server.url)


def skill_for(server, account, **fields):
    server.grant(name := server.publish(**fields), account)
    return name


def test_a_refusal_leads_to_the_metadata(server):
    base, well_known = server.url, f"{server.url}/.well-known/oauth-protected-resource"
    for method, path, suffix in [("POST", "/mcp", "/mcp"), ("GET", "/mcp", "/mcp"), ("GET", "/skills", "")]:
        refused = send(method, base + path, json={} if method == "POST" else None)
        assert refused.status_code == 401
        assert refused.headers["WWW-Authenticate"] == f'Bearer resource_metadata="{well_known}{suffix}"'
        found = send("GET", well_known + suffix).json()
        assert (found["resource"], found["authorization_servers"]) == (base + suffix, [base])
    assert send("GET", f"{well_known}/api/v1").status_code == 404
    response = send("GET", f"{base}/.well-known/oauth-authorization-server")
    found = response.json()
    assert (found["issuer"], found["code_challenge_methods_supported"]) == (base, ["S256"])
    assert found["grant_types_supported"] == ["authorization_code", "refresh_token"]
    assert response.headers["Access-Control-Allow-Origin"] == "*"


def test_the_page_follows_a_sign_in_and_names_the_client_its_address_and_the_skills(server, upstream, person):
    skill_for(server, person, title="发送邮件", execution=writing(upstream.route().url))
    editor = Editor(server.url, client_name="<b>Chat\u202e</b>", redirect_uris=["https://chat.example/back?x=1"])
    page = visit(person, at=editor.authorization_url(approval_prompt="auto", scope="openid profile"))
    page.shows("Allow <b>Chat</b> to use your skills?", "sent to chat.example", "发送邮件 makes changes", "nobody has")
    assert page.one("#main button[name=allow]").text == "Allow"
    answer = answer_in(allowed := editor.press(page))
    assert allowed.headers["Location"].startswith("https://chat.example/back?x=1&code=")
    assert (answer["state"], answer["iss"]) == ("a b&c", server.url)
    assert answer_in(editor.press(page, "deny")) == {"x": "1", "error": "access_denied"} | {
        name: answer[name] for name in ("state", "iss")
    }
    forged = page.http.post(editor.authorization_url(), {"allow": "true"}, allow_redirects=False)
    assert forged.status_code == 403


def test_people_who_see_the_same_client_and_skills_each_get_their_own_page(server, editor):
    for language, allow in (("en", "Allow"), ("en", "Allow"), ("zh-CN", "允许")):
        person, state = person_of(server), unique('"><b>')
        page = visit(person, at=(url := editor.authorization_url(state=state)), language=language)
        page.shows(person.name)
        assert page.url == url
        assert parse_qs(urlsplit(page.one("#sign-out [name=next]").value).query)["next"] == [
            url.removeprefix(server.url)
        ]
        form = {"allow": "true", "csrfmiddlewaretoken": page.one("#main [name=csrfmiddlewaretoken]").value}
        assert answer_in(page.http.post(url, form, allow_redirects=False)).keys() == {"code", "state", "iss"}
        assert page.one("#main button[name=allow]").text == allow


def test_a_parameter_that_is_sent_twice_is_refused(editor, page):
    def ask(again):
        return page.http.get(f"{editor.authorization_url()}&{again}", allow_redirects=False)

    assert ask(f"redirect_uri={CALLBACK}").status_code == 400
    assert answer_in(ask("response_type=code"))["error"] == "invalid_request"
    assert ask(f"resource={editor.url}/skills&resource=").status_code == 200
    code = editor.code(page)
    assert oauth_error(editor.redeem([code, code])) == oauth_error(editor.post("token?code=%")) == "invalid_request"
    expect(editor.redeem(code), 200)


def test_an_agents_account_cannot_sign_a_client_in(server, editor):
    page = visit(server.account("agent", signs_in=True), at=editor.authorization_url())
    assert (page.status, editor.press(page).status_code) == (403, 403)


@pytest.mark.parametrize(
    "changes",
    [
        {"redirect_uri": "https://elsewhere.example/callback"},
        {"redirect_uri": f"{CALLBACK}/../other"},
        {"redirect_uri": "http://127.0.0.1:port/callback"},
        {"redirect_uri": "http://127.0.0.1:99999/callback"},
        {"redirect_uri": "http://[/callback"},
        {"client_id": "unknown"},
        {"client_id": None},
    ],
)
def test_a_wrong_redirect_or_client_is_shown_and_never_followed(editor, page, changes):
    for response in (editor.ask(page, **changes), editor.press(page, **changes), editor.press(page, "deny", **changes)):
        assert (response.status_code, "Location" in response.headers) == (400, False)
        assert ("invalid_client" if "client_id" in changes else "invalid_request") in response.text


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"code_challenge": "挑战" * 100}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"resource": "https://elsewhere.example/mcp"}, "invalid_target"),
        ({"resource": "{}/api/v1"}, "invalid_target"),
        ({"resource": "{}/mcp/../api"}, "invalid_target"),
        ({"resource": "http://["}, "invalid_target"),
    ],
)
def test_a_wrong_request_goes_back_to_the_client_with_the_standard_error(server, editor, page, changes, error):
    changes = {name: value and value.format(server.url) for name, value in changes.items()}
    for response in (editor.ask(page, **changes), editor.press(page, **changes)):
        answer = answer_in(response)
        assert (answer["error"], answer["state"], answer["iss"], "code" in answer) == (
            error,
            "a b&c",
            server.url,
            False,
        )


def test_a_code_needs_its_own_verifier_redirect_client_and_audience(server, editor, page):
    code = editor.code(page)
    assert oauth_error(editor.redeem(code, code_verifier="x" * 50)) == "invalid_grant"
    assert oauth_error(editor.redeem(code, code_verifier=None)) == "invalid_request"
    assert oauth_error(editor.redeem(code, redirect_uri="http://127.0.0.1:1/callback")) == "invalid_grant"
    assert oauth_error(editor.redeem(code, client_id=Editor(server.url).id)) == "invalid_grant"
    assert oauth_error(editor.redeem(code, client_id="un\0known"), 401) == "invalid_client"
    assert oauth_error(editor.redeem(code, resource="https://elsewhere.example/mcp")) == "invalid_target"
    for grant in ("password", "client_credentials", "urn:ietf:params:oauth:grant-type:device_code", None):
        assert oauth_error(editor.redeem(code, grant_type=grant)) == "unsupported_grant_type"
    assert oauth_error(send("POST", f"{server.url}/oauth/token", json={"code": code})) == "invalid_request"
    tokens = expect(editor.redeem(code, resource=f"{server.url}/mcp?tags=a", redirect_uri=None), 200)
    assert (tokens["token_type"], tokens["expires_in"], tokens["scope"]) == ("Bearer", 3600, "call")
    stored = server.deployment.stored_bytes()
    assert [
        secret for secret in (code, tokens["access_token"], tokens["refresh_token"]) if secret.encode() in stored
    ] == []


def test_an_expired_code_token_or_authorization_is_refused(server, editor, page):
    def age(table, column):
        own = "SELECT id FROM policies_clientregistration WHERE client_id = %s"
        owner = "registration_id" if table == "authorization" else "application_id"
        server.deployment.sql(
            f"UPDATE policies_{table} SET {column} = %s WHERE {owner} IN ({own})", LONG_AGO, editor.id
        )

    code = editor.code(page)
    age("authorization", "expires_at")
    assert oauth_error(editor.redeem(code)) == "invalid_grant"
    tokens = editor.sign_in(page)
    age("accesstoken", "expires")
    refused = editor.using(tokens).request("GET", "/skills")
    expect(refused, 401, "UNAUTHENTICATED")
    assert refused.headers["WWW-Authenticate"].endswith(', error="invalid_token"')
    tokens = expect(editor.refresh(tokens, scope="openid"), 200)
    age("authorization", "expires_at")
    assert oauth_error(editor.refresh(tokens)) == "invalid_grant"


def test_a_token_is_refused_at_another_url_and_outside_the_agents_routes(server):
    editor, admin = Editor(server.url), person_of(server, "admin")
    client = editor.using(tokens := editor.sign_in(visit(admin, at="/me")))
    assert editor.works(tokens)
    for method, path in [("GET", "/api/v1/skills"), ("GET", "/api/v1/consents"), ("POST", "/skills")]:
        refused = client.request(method, path)
        assert "only calls skills" in expect(refused, 401, "UNAUTHENTICATED")["error_message"]
        assert refused.headers["WWW-Authenticate"] == 'Bearer error="invalid_token"'
    expect(client.request("GET", "/metrics"), 401, "UNAUTHENTICATED")
    expect(AccountClient(server.url, "", tokens["refresh_token"]).request("GET", "/skills"), 401)
    editor.url = server.url.replace("127.0.0.1", "localhost")
    assert not editor.works(tokens)
    assert oauth_error(editor.refresh(tokens)) == "invalid_grant"


@pytest.mark.both_modes
def test_a_second_use_of_a_code_or_a_refresh_token_ends_its_family_and_no_other(server, editor, page, person):
    other, first = editor.sign_in(page), expect(editor.redeem(code := editor.code(page)), 200)
    assert oauth_error(editor.redeem(code, code_verifier="x" * 50)) == "invalid_grant"
    assert editor.works(first), "Someone who has only seen the code cannot sign the person out."
    assert oauth_error(editor.redeem(code)) == "invalid_grant"
    assert not editor.works(first)

    first = editor.sign_in(page)
    second = expect(editor.refresh(first), 200)
    assert [editor.works(first), editor.works(second)] == [True, True]
    assert oauth_error(editor.refresh(first)) == oauth_error(editor.refresh(second)) == "invalid_grant"
    assert [editor.works(first), editor.works(second), editor.works(other)] == [False, False, True]
    event = server.security.get("/events", target=person.name)["results"][0]
    assert (event["action"], "used twice" in event["reason"]) == ("client.disconnected", True)

    with ThreadPoolExecutor(6) as pool:
        raced = list(pool.map(lambda _: editor.refresh(other), range(6)))
    assert sorted(response.status_code for response in raced) == [200, *[400] * 5]
    assert not editor.works(next(response for response in raced if response.ok).json())


def test_a_client_with_a_secret_must_send_it(server, page):
    editor = Editor(server.url, token_endpoint_auth_method=None)
    secret, code = editor.registered["client_secret"], editor.code(page)
    for wrong in ({}, {"client_secret": ""}, {"client_secret": "wrong"}, {"auth": (editor.id, "")}):
        assert oauth_error(editor.redeem(code, **wrong), 401) == "invalid_client"
    tokens = expect(editor.redeem(code, auth=(editor.id, secret), client_id=None), 200)
    expect(editor.refresh(tokens, client_secret=secret), 200)
    assert secret.encode() not in server.deployment.stored_bytes()


@pytest.mark.parametrize("kind", ["access_token", "refresh_token"])
def test_a_client_revokes_only_its_own_tokens(server, editor, page, kind):
    tokens = editor.sign_in(page)
    assert Editor(server.url).post("revoke", token=tokens[kind]).status_code == 200
    assert editor.works(tokens)
    assert [editor.post("revoke", token=tokens[kind]).status_code for _ in range(2)] == [200, 200]
    assert (editor.works(tokens), oauth_error(editor.refresh(tokens))) == (False, "invalid_grant")


@pytest.mark.parametrize(
    "uri",
    [
        "cursor://anysphere.cursor-mcp/oauth/callback",
        "com.example.app:/back",
        "http://localhost:33418",
        "http://[::1]:33418/",
    ],
)
def test_desktop_clients_redirects_and_extra_grants_are_taken(server, page, uri):
    grants = ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:device_code"]
    editor = Editor(server.url, redirect_uris=[uri, "https://vscode.example/redirect"], grant_types=grants)
    editor.redirect_uri = uri.replace("33418", "50000")
    assert editor.press(page).headers["Location"].startswith(f"{editor.redirect_uri}?code=")
    assert editor.works(editor.sign_in(page))


def test_an_impossible_port_is_refused(server, page):
    editor = Editor(server.url, redirect_uris=["https://chat.example/back"])
    assert editor.ask(page, redirect_uri="https://chat.example:99999/back").status_code == 400


def test_a_wrong_registration_names_its_cause(server):
    for uri in ("javascript:alert(1)", "http://chat.example/", "https://a@chat.example/", "https://a.example/#x", 7):
        assert oauth_error(register(server.url, redirect_uris=[CALLBACK, uri])) == "invalid_redirect_uri"
    for uris in ([], CALLBACK, ["https://chat.example/a b"], ["https://chat.example:port/"], ["/back"], ["https:///"]):
        assert oauth_error(register(server.url, redirect_uris=uris)) == "invalid_redirect_uri"
    for wrong in (
        {"grant_types": ["client_credentials"]},
        {"token_endpoint_auth_method": "private_key_jwt"},
        {"client_name": ["a"]},
        {"client_name": "a" * 201},
        {"client_name": "a\0"},
        {"logo_uri": "a" * 20_000},
    ):
        assert oauth_error(register(server.url, **wrong)) == "invalid_client_metadata"
    for body in (b"[]", b"{", b"\xff"):
        assert oauth_error(send("POST", f"{server.url}/oauth/register", data=body)) == "invalid_client_metadata"


def test_a_client_has_the_call_rights_of_the_person_and_their_groups_and_nothing_more(server, editor):
    author = server.account("author", "admin", signs_in=True)
    client = editor.using(editor.sign_in(visit(author, at="/me")))
    own, by_group, others = skill_for(server, author), server.publish(), server.publish()
    server.admin.do("POST", "/groups", {"name": (group := unique("team")), "members": [author.name]})
    server.admin.do("POST", f"/skills/{by_group}/grants", {"group": group, "right": "call"})
    author.do("POST", "/skills", manifest(own, version="2.0.0"))
    developed = author.do("POST", "/skills", manifest())["name"]
    server.force(developed)
    server.grant(own, author, "develop")
    expect(author.call(f"{own}/2.0.0"), 200)
    assert {skill["name"] for skill in client.request("GET", "/skills").json()["skills"]} == {own, by_group}
    for name in (others, developed, f"{own}/2.0.0"):
        expect(client.call(name), 404, "SKILL_NOT_FOUND")
    expect(client.call(own, user="someone-else"), 403, "FORBIDDEN")

    facts = f"agent.client == '{editor.name}' && agent.groups == ['{group}'] && user.groups == ['{group}']"
    server.rule(by_group, when=f"!({facts} && user.proven && user.id == '{author.name}')")
    record = server.record(called := client.call(by_group))
    expect(called, 200)
    assert [record[name] for name in ("agent", "user", "client", "user_proof")] == [
        *(author.name, author.name, editor.name, "client")
    ]
    assert [call["id"] for call in server.security.get("/calls", client=editor.name, skill=by_group)["results"]] == [
        record["id"]
    ]
    draft = {"name": "draft", "skills": [by_group], "effect": "deny", "when": facts}
    assert server.security.do("POST", "/policies/replay", {"rule": draft})["verdicts"] == {"denied": 1}
    simulated = {"skill": by_group, "agent": author.name, "client": editor.name}
    assert server.security.do("POST", "/policies/simulate", simulated)["decision"] == "allowed"
    server.admin.do("PATCH", f"/groups/{group}", {"members": []})
    expect(client.call(by_group), 404, "SKILL_NOT_FOUND")


def test_a_person_consents_to_their_own_clients_only_in_the_browser(server, editor, page, person):
    scope, client = unique("mail"), editor.using(editor.sign_in(page))
    skill = skill_for(server, person, security_requirements=[{"user_consent": scope}])
    refused = expect(client.call(skill), 403, "CONSENT_REQUIRED")
    assert refused["suggestion"].endswith("Then call it again.")
    own = {"user": person.user, "agent": person.name, "scopes": [scope]}
    expect(person.api("POST", "/consents", own), 403, "FORBIDDEN")
    page.goto(refused["error"]["details"][0]["url"]).shows("Give your own clients a consent")
    page.press("Allow")
    expect(client.call(skill), 200)


@pytest.mark.both_modes
@pytest.mark.parametrize("way", ["disconnect", "security", "block", "deactivation", "password"])
def test_signing_out_stops_tokens_codes_and_waiting_calls_for_good(server, upstream, editor, way):
    page = visit(person := person_of(server), at="/me")
    skill = skill_for(server, person, execution=writing((route := upstream.route()).url))
    server.rule(skill, "require_approval")
    tokens, code = editor.sign_in(page), editor.code(page)
    waiting = id_of(expect(editor.using(tokens).call(skill), 202))
    (listed,) = server.security.get("/clients", account=person.name)["results"]
    assert editor.works(tokens)
    match way:
        case "disconnect":
            page.goto("/me").press("Disconnect", within="#clients")
            page.shows(f"{editor.name} is disconnected.", "You are not signed in from any client.")
        case "security":
            server.security.do("DELETE", f"/accounts/{person.name}/clients/{listed['id']}")
        case "block":
            for state in ("blocked", "approved"):
                server.security.do("PATCH", f"/clients/{listed['id']}", {"state": state})
        case "deactivation":
            for active in (False, True):
                server.admin.do("PATCH", f"/accounts/{person.name}", {"active": active})
        case "password":
            server.admin.do("PATCH", f"/accounts/{person.name}", {"password": PASSWORD})
    assert not editor.works(tokens)
    assert oauth_error(editor.refresh(tokens)) == oauth_error(editor.redeem(code)) == "invalid_grant"
    server.security.api("POST", f"/calls/{waiting}/decision", {"decision": "approve"})
    eventually(lambda: server.security.get(f"/calls/{waiting}")["state"] == "failed")
    assert route.heard == []
    assert editor.works(editor.sign_in(visit(person, at="/me")))


def test_signing_in_and_refreshing_give_no_new_snapshot(server, page):
    def revision():
        return server.deployment.sql(
            "SELECT revision, (SELECT MAX(id) FROM skills_app_invalidation) FROM skills_app_installation"
        )

    before, editor = revision(), Editor(server.url)
    assert editor.works(editor.refresh(editor.sign_in(page)).json())
    assert revision() == before


def test_the_connect_page_leads_with_the_url_alone(server):
    page = visit(server.author, at="/admin/connect/")
    first = page.text("#main section")
    assert f"all they need {server.url}/mcp?max_chars=40000 A person" in first
    assert f"claude mcp add --transport http skillward '{server.url}/mcp?max_chars=40000' Cursor" in first
    assert "Authorization" not in first
