"""Passwords and their throttling, OIDC against a local provider, headers, and the first start."""

import contextlib
import json
import re
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
import requests
from joserfc.jwk import RSAKey

from skills_app.errors import SkillwardError
from skills_app.formats.claims import IdentityProvider, read_groups, read_user_id, with_userinfo
from tests.harness import free_port, unique
from tests.harness.clients import PASSWORD, expect
from tests.harness.commands import SKILLWARD, done, run
from tests.harness.deployment import Deployment
from tests.harness.forms import Session
from tests.harness.identity import forged, identity_provider
from tests.harness.pages import Page, visit
from tests.people.oauth import Editor


def visitor():
    http = requests.Session()
    http.trust_env = False
    return http


def try_password(server, name, password, path="/admin/login/", **headers):
    http = visitor()
    http.get(server.url + path)
    given = {"username": name, "password": password, "csrfmiddlewaretoken": http.cookies["csrftoken"]}
    return http.post(server.url + path, given, headers=headers, allow_redirects=False)


@pytest.fixture(scope="module")
def provider():
    with identity_provider() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def sso(servers, postgres, upstream, provider):
    settings = {"OIDC_ISSUER": provider, "OIDC_CLIENT_ID": "skillward", "OIDC_CLIENT_SECRET": "shared", "PROXIES": 1}
    settings["OIDC_ROLES"] = "安全组=security, cn=product,ou=groups=owner, 安全组=auditor"
    with servers.serving(postgres, **settings) as server:
        server.provider = provider
        yield server
        assert "Traceback" not in server.deployment.logs()


def vouch(sso, asked, subject, **claims):
    """The URL to which the provider sends the browser back."""
    assert {"state", "nonce", "code_challenge"} < dict(parse_qsl(urlsplit(asked).query)).keys()
    visitor().put(f"{sso.provider}/users/{subject}", json=claims).raise_for_status()
    return visitor().post(asked, {"sub": subject}, allow_redirects=False).headers["Location"]


def until_the_callback(sso, http, subject, wanted="", **claims):
    asked = http.get(f"{sso.url}/oidc/login", params={"next": wanted}, allow_redirects=False).headers["Location"]
    return vouch(sso, asked, subject, **claims)


def sign_in(sso, subject, wanted="", **claims):
    http = visitor()
    return http.get(until_the_callback(sso, http, subject, wanted, **claims))


def test_a_person_signs_in_at_the_provider_with_the_roles_of_their_groups(sso):
    page = Page(sso.url).goto("/admin/policies/rule/")
    page.press("Sign in with your organisation")
    asked = page.url
    page.goto(vouch(sso, asked, "subject-1", preferred_username="小王", groups=["安全组", "others"]))
    page.shows("Add a ready-made rule")
    account = sso.admin.get("/accounts/小王")
    assert (account["roles"], account["user"]) == (["auditor", "security"], "subject-1")
    page.goto("/consents")
    page.shows("Signed in as 小王.", "What you have allowed")


def test_two_tabs_that_sign_in_at_once_each_return_to_their_own_page(sso):
    http, pages = visitor(), ["/consents", "/me/password"]
    callbacks = [until_the_callback(sso, http, "subject-tabs", wanted) for wanted in pages]
    assert [http.get(each, allow_redirects=False).headers["Location"] for each in callbacks] == pages


def test_unfinished_sign_ins_and_long_addresses_stay_within_what_proxies_and_browsers_take(sso):
    http, long = visitor(), "/me?" + "a" * 2000
    for _ in range(5):
        http.get(f"{sso.url}/oidc/login", params={"next": long}, allow_redirects=False)
    for wanted, reached in ((long, long), ("/me?" + "长" * 2000, "/me")):
        back = until_the_callback(sso, http, "subject-long", wanted)
        sizes = [len(cookie.name + cookie.value) for cookie in http.cookies]
        assert (max(sizes) < 4096, sum(sizes) < 7000) == (True, True)
        assert http.get(back, allow_redirects=False).headers["Location"] == reached


def test_another_account_makes_the_provider_ask_who_it_is(sso):
    page = Page(sso.url).goto(Editor(sso.url).authorization_url())
    for is_another in (False, True):
        page.press("Sign in with your organisation")
        assert ("prompt=login" in page.url) is is_another
        page.goto(vouch(sso, page.url, f"subject-{is_another}"))
        page.shows(f"Signed in as subject-{is_another}.", "to use your skills?")
        page.press("Use another account")


def test_roles_follow_the_groups_at_each_sign_in_and_a_name_takes_over_no_account(sso):
    assert sign_in(sso, "subject-2", preferred_username="root", groups="cn=product,ou=groups").url.endswith("/admin/")
    assert [sso.admin.get(f"/accounts/{name}")["roles"] for name in ("root", "root-2")] == [["admin"], ["owner"]]
    assert sign_in(sso, "subject-2", "/admin/", preferred_username="renamed", groups=["admin"]).url.endswith("/me")
    assert sso.admin.get("/accounts/root-2")["roles"] == []
    assert [event["actor"] for event in sso.admin.get("/events", target="root-2")["results"]] == ["(sso)"] * 2
    expect(sso.admin.api("PATCH", "/accounts/root-2", {"password": PASSWORD}), 400, "VALIDATION_FAILED")
    sso.admin.do("PATCH", "/accounts/root-2", {"active": False})
    refused = sign_in(sso, "subject-2")
    assert (refused.status_code, "root-2 is deactivated." in refused.text) == (403, True)


def test_a_person_with_no_role_goes_on_to_any_local_page_but_the_admin(sso):
    onward = "/oauth/authorize?client_id=a&state=b"
    for wanted in (onward, "", "/", "/admin", "/admin/policies/rule/?q=a", "//127.0.0.1:1/"):
        back = until_the_callback(sso, http := visitor(), "subject-without-role", wanted)
        assert http.get(back, allow_redirects=False).headers["Location"] == (onward if wanted == onward else "/me")
    assert Page(sso.url).goto("/me/login").one("a.sw-primary").get("href") == "/oidc/login?next=%2Fme"


def roles_of(sso, name):
    return sso.admin.get(f"/accounts/{name}")["roles"]


def account_page(sso, name):
    page = visit(sso.admin, at="/admin/policies/account/")
    page.press(name)
    return page


def test_the_provider_takes_away_only_the_roles_that_it_gave(sso):
    sign_in(sso, "subject-5", groups=["安全组"])
    sso.admin.do("PATCH", "/accounts/subject-5", {"roles": ["auditor", "owner", "security"]})
    sign_in(sso, "subject-5", groups=["安全组", "cn=product,ou=groups"])
    sso.admin.do("PATCH", "/accounts/subject-5", {"roles": ["owner", "security"]})
    sso.admin.do("PATCH", "/accounts/subject-5", {"roles": ["auditor", "owner", "security"]})
    assert sign_in(sso, "subject-5").url.endswith("/admin/")
    assert roles_of(sso, "subject-5") == ["auditor", "owner"]


@pytest.mark.parametrize("marker", [{"_claim_names": {"groups": "src1"}}, {"hasgroups": True}])
def test_roles_stay_while_the_provider_withholds_the_groups(sso, monkeypatch, marker):
    sign_in(sso, name := unique("subject"), groups=["安全组"])
    with monkeypatch.context() as patch:
        patch.setitem(forged, *next(iter(marker.items())))
        assert "left out your groups" in sign_in(sso, name).text
    assert roles_of(sso, name) == ["auditor", "security"]
    assert f"left out the groups of {name}" in sso.deployment.logs()
    account_page(sso, name).shows("the provider left out the groups")
    sign_in(sso, name, groups=[])
    assert roles_of(sso, name) == []


def test_an_accounts_page_shows_the_groups_that_arrived_beside_those_that_give_a_role(sso):
    sign_in(sso, "subject-6", groups=["/安全组", "<b>"])
    assert roles_of(sso, "subject-6") == []
    shown = "Groups at the last sign-in /安全组 <b> Groups that give a role cn=product,ou=groups 安全组"
    account_page(sso, "subject-6").shows(shown)


def configured(groups_claim="groups", user_claim="sub", trusts=False):
    return IdentityProvider("https://id.example", "a", "", "openid", groups_claim, user_claim, [], trusts, [])


@pytest.mark.parametrize(
    ("name", "claims", "groups"),
    [
        ("realm_access.roles", {"realm_access": {"roles": ["a"]}}, {"a"}),
        ("https://example.com/groups", {"https://example.com/groups": [7]}, {"7"}),
        ("roles", {"roles": {"a": {"1": "org"}}}, {"a"}),
        ("roles", {"_claim_names": {"groups": "src1"}, "hasgroups": True}, set()),
    ],
)
def test_groups_are_read_as_each_provider_sends_them(name, claims, groups):
    assert read_groups(claims, configured(name)) == groups


@pytest.mark.parametrize(
    ("said", "trusts", "refusal"),
    [
        ({"email_verified": True}, False, None),
        ({"email_verified": "true"}, False, None),
        ({"xms_edov": True}, False, None),
        ({}, True, None),
        ({}, False, "does not say whether"),
        ({"email_verified": None}, False, "does not say whether"),
        ({"email_verified": "False"}, True, "has not verified"),
    ],
)
def test_an_email_address_names_a_user_only_if_it_is_verified_or_trusted(said, trusts, refusal):
    with pytest.raises(SkillwardError, match=refusal) if refusal else contextlib.nullcontext():
        assert (
            read_user_id({"email": "a@example.com", **said}, configured("groups", "email", trusts)) == "a@example.com"
        )


def test_the_userinfo_does_not_vouch_for_another_address():
    userinfo = {"sub": "1", "email": "b@example.com", "email_verified": True, "groups": ["a"]}
    token = {"sub": "1", "email": "a@example.com"}
    assert with_userinfo(token, userinfo) == token | {"groups": ["a"]}


@pytest.mark.slow
def test_an_address_that_the_provider_does_not_call_verified_signs_nobody_in(own_server, provider):
    settings = {"OIDC_ISSUER": provider, "OIDC_CLIENT_ID": "a", "OIDC_CLIENT_SECRET": "b", "OIDC_USER_CLAIM": "email"}
    server = own_server(**settings)
    server.provider = provider
    refused = sign_in(server, "subject-7", email="a@example.com")
    assert (refused.status_code, "SKILLWARD_OIDC_TRUST_USER_CLAIM" in refused.text) == (403, True)
    assert "does not say whether it has verified" in server.deployment.logs()
    assert sign_in(server, "subject-7", email="a@example.com", email_verified=True).url.endswith("/me")
    assert server.admin.get("/accounts/a@example.com")["user"] == "a@example.com"


@pytest.mark.slow
@pytest.mark.both_modes
def test_an_upgrade_tells_the_providers_roles_from_those_that_an_admin_gave(own_server, provider):
    server = own_server(OIDC_ISSUER=provider, OIDC_CLIENT_ID="a", OIDC_CLIENT_SECRET="b", OIDC_ROLES="staff=admin")
    server.provider = provider
    sign_in(server, "subject-8", groups=["staff"])
    server.admin.do("PATCH", "/accounts/subject-8", {"roles": ["admin", "author"]})
    server.deployment.stop()
    done(server.deployment.manage("migrate", "policies", "0006"))
    server.deployment.migrate()
    server.deployment.start()
    sign_in(server, "subject-8")
    assert roles_of(server, "subject-8") == ["author"]


def test_beginning_another_sign_in_does_not_make_a_session_last_longer(sso):
    http = visitor()
    http.get(until_the_callback(sso, http, "subject-9", groups=["安全组"]))
    query = "SELECT expire_date FROM django_session WHERE session_key = %s", http.cookies["sessionid"]
    (before,) = sso.deployment.sql(*query)
    assert http.get(f"{sso.url}/oidc/login", allow_redirects=False).status_code == 302
    assert sso.deployment.sql(*query) == [before]


def test_a_callback_that_is_not_this_browsers_own_signs_nobody_in(sso):
    own, other = visitor(), visitor()
    callback = until_the_callback(sso, own, "subject-3", "https://elsewhere.example/", groups=["安全组"])
    query = dict(parse_qsl(urlsplit(callback).query))
    for wrong in (query, {}, {"error": "access_denied"}):
        assert other.get(f"{sso.url}/oidc/callback?{urlencode(wrong)}").status_code == 403
    (attempt,) = own.cookies
    assert other.get(callback, cookies={attempt.name: f"a{attempt.value}"}).status_code == 403
    expect(sso.admin.api("GET", "/accounts/subject-3"), 404)
    assert own.get(callback, allow_redirects=False).headers["Location"] == "/admin/"
    again = own.get(callback)
    assert (again.status_code, "still signed in as subject-3." in again.text) == (403, True)


def test_a_person_who_cancels_at_the_provider_can_try_again_for_the_same_page(sso):
    page = Page(sso.url).goto(wanted := Editor(sso.url).authorization_url())
    page.press("Sign in with your organisation")
    state = dict(parse_qsl(urlsplit(page.url).query))["state"]
    page.goto(f"{sso.url}/oidc/callback?error=access_denied&state={state}").shows("did not vouch for you")
    page.press("Try again")
    page.press("Sign in with your organisation")
    assert page.goto(vouch(sso, page.url, "subject-again")).url == wanted


@pytest.mark.parametrize("claim", ["iss", "aud", "exp", "key"])
def test_a_token_of_another_issuer_client_time_or_key_signs_nobody_in(sso, monkeypatch, claim):
    wrong = {"iss": "https://id.example", "aud": "another", "exp": 1000, "key": RSAKey.generate_key().as_dict(True)}
    monkeypatch.setitem(forged, claim, wrong[claim])
    refused = sign_in(sso, "subject-4", groups=["安全组"])
    assert (refused.status_code, "did not vouch for you" in refused.text) == (403, True)
    expect(sso.admin.api("GET", "/accounts/subject-4"), 404)


@pytest.mark.slow
def test_an_issuer_that_the_provider_spells_otherwise_is_logged_with_both_spellings(own_server, provider):
    server = own_server(OIDC_ISSUER=f"{provider}/", OIDC_CLIENT_ID="a", OIDC_CLIENT_SECRET="b")
    server.provider = provider
    assert sign_in(server, "subject-10").status_code == 403
    assert f"is '{provider}/', and the provider calls itself '{provider}'" in server.deployment.logs()


@pytest.mark.slow
def test_a_provider_that_is_down_is_named_as_the_cause_and_passwords_still_work(own_server):
    server = own_server(OIDC_ISSUER=f"http://127.0.0.1:{free_port()}", OIDC_CLIENT_ID="skillward")
    refused = visitor().get(f"{server.url}/oidc/login")
    assert (refused.status_code, "cannot be reached" in refused.text) == (502, True)
    assert try_password(server, "root", PASSWORD).status_code == 302


@pytest.mark.parametrize("roles", ["staff", "staff=agent", "a=admn,b=owner"])
def test_a_mistyped_map_of_groups_stops_the_start(tmp_path, roles):
    given = {"HOME": tmp_path, "OIDC_ISSUER": "https://id.example", "OIDC_CLIENT_ID": "a", "OIDC_ROLES": roles}
    refused = run(*SKILLWARD, "migrate", env={f"SKILLWARD_{name}": str(value) for name, value in given.items()})
    assert (refused.returncode, "SKILLWARD_OIDC_ROLES must be GROUP=ROLE" in refused.stderr) == (1, True)


@pytest.mark.both_modes
def test_ten_wrong_passwords_pause_that_name_from_that_address_alone(sso):
    person, there = sso.account("author", signs_in=True), {"X-Forwarded-For": "203.0.113.7"}
    paths = ["/admin/login/", "/consents/login"] * 5
    spoofed = [{"X-Forwarded-For": f"10.0.0.{number}, 203.0.113.7"} for number in range(10)]
    tries = [
        try_password(sso, person.name, "wrong-marker", path, **each) for path, each in zip(paths, spoofed, strict=True)
    ]
    assert [response.status_code for response in tries] == [200] * 9 + [429]
    paused = try_password(sso, person.name, PASSWORD, **there)
    assert (paused.status_code, paused.headers["Retry-After"], "15 minutes" in paused.text) == (429, "900", True)
    assert try_password(sso, "root", PASSWORD, **there).status_code == 302
    assert try_password(sso, person.name, PASSWORD, **{"X-Forwarded-For": "203.0.113.8"}).status_code == 302
    sso.admin.do("PATCH", f"/accounts/{person.name}", {"password": PASSWORD})
    assert try_password(sso, person.name, PASSWORD, **there).status_code == 302
    try_password(sso, "typed-marker", "x")
    assert not re.search(rb"(wrong|typed)-marker", sso.deployment.stored_bytes() + sso.deployment.logs().encode())


@pytest.mark.slow
def test_a_right_password_starts_the_count_of_wrong_ones_again(server):
    person, passwords = server.account("author", signs_in=True), [*["wrong"] * 9, PASSWORD, "wrong"]
    assert [try_password(server, person.name, each).status_code for each in passwords] == [*[200] * 9, 302, 200]


def test_a_person_changes_their_own_password_and_it_is_recorded(server):
    session = Session(person := server.account("author", signs_in=True))
    new = dict.fromkeys(("new_password1", "new_password2"), "another long password")
    assert session.post("password_change/", new | {"old_password": "wrong"}).status_code == 200
    assert session.post("password_change/", new | {"old_password": PASSWORD}).status_code == 302
    assert session.get("").status_code == 200
    assert [try_password(server, person.name, each).status_code for each in (PASSWORD, *new.values())] == [
        200,
        302,
        302,
    ]
    assert server.admin.get("/events", target=person.name)["results"][0]["after"] == {"password_changed": True}


def test_an_end_user_changes_their_password_from_the_consents_page(server):
    person = server.account(signs_in=True, user=unique("user"))
    page = visit(person, at="/consents")
    page.shows("When an agent needs your consent, it gives you a link to this page.")
    page.press("Change your password")
    page.fill(old_password=PASSWORD, new_password1="another long password", new_password2="another long password")
    page.press("Save")
    page.shows("Your password is changed.", "Your consents")
    assert try_password(server, person.name, "another long password", "/consents/login").status_code == 302


@pytest.mark.slow
def test_behind_tls_the_deploy_check_is_clean_and_cookies_and_headers_are_strict(own_server):
    server = own_server(PUBLIC_URL="https://skills.example.com")
    checked = server.deployment.manage("check", "--deploy", "--fail-level", "WARNING")
    assert checked.stdout == "System check identified no issues (3 silenced).\n", checked.stderr
    plain = visitor().get(f"{server.url}/admin/", allow_redirects=False)
    assert plain.headers["Location"] == "https://skills.example.com/admin/"

    proxied = {"Host": "skills.example.com", "X-Forwarded-Proto": "https", "Origin": "https://skills.example.com"}
    form = visitor().get(f"{server.url}/admin/login/", headers=proxied)
    token = re.search(r"csrftoken=(\w+)", form.headers["Set-Cookie"])[1]
    given = {"username": "root", "password": PASSWORD, "csrfmiddlewaretoken": token}
    entered = visitor().post(form.url, given, headers=proxied, cookies={"csrftoken": token}, allow_redirects=False)
    cookies = entered.raw.headers.getlist("Set-Cookie")
    assert len(cookies) == 2
    assert all(flag in cookie for cookie in cookies for flag in ("Secure", "HttpOnly", "SameSite=Lax"))
    assert form.headers["Strict-Transport-Security"] == "max-age=31536000"
    assert "default-src 'self'" in form.headers["Content-Security-Policy"]
    assert (form.headers["X-Frame-Options"], form.headers["X-Content-Type-Options"]) == ("DENY", "nosniff")


@pytest.mark.both_modes
@pytest.mark.slow
def test_a_first_start_leads_from_creating_an_admin_to_a_first_call(servers, tmp_path, postgres):
    # An embedded server migrates by itself.
    with contextlib.closing(Deployment(tmp_path, postgres, copy_of=postgres and servers.empty(postgres))) as deployment:
        link, page = re.search(r"http\S+token=\w+", deployment.start().logs())[0], Page(deployment.url)
        page.goto(link[:-1])
        page.shows("There is no account yet.")
        page.goto(link)
        page.fill(name="管理员", password=PASSWORD, again=PASSWORD)
        page.press("Create and sign in")
        for section in ("call", "import", "channel", "alert"):
            page.goto(f"/admin/skills_app/{section}/")
            assert len(page.text(".sw-empty p")) > 40

        page.goto("/admin/")
        page.press("Add an agent")
        page.press("Add an agent")
        pasted = run("sh", "-c", page.one("#curl").text_content())
        assert json.loads(pasted.stdout)["status_code"] == 200
        page.press("Done")
        page.press("See the latest call")
        page.shows("It succeeded.", "calculate", "my-agent")

        latecomer = visitor()
        assert latecomer.get(link).url.endswith("/admin/login/")
        given = {"name": unique("admin"), "password": PASSWORD, "again": PASSWORD}
        latecomer.post(link, given | {"csrfmiddlewaretoken": latecomer.cookies["csrftoken"]})
        assert deployment.sql("SELECT COUNT(*) FROM policies_account") == [(2,)]
