"""People connect and disconnect on their own page."""

from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from tests.connections.providers import FakeProvider, login_in, own_agent
from tests.harness import eventually, unique
from tests.harness.clients import expect
from tests.harness.inspection import untranslated
from tests.harness.pages import visit
from tests.harness.showcase import MARKUP
from tests.harness.upstream import hang_up
from tests.people.accounts import person_of


@pytest.fixture
def provider(server, upstream):
    return FakeProvider(server, upstream, scopes=["read:user"])


def link_in(response):
    return expect(response, 403, "CONNECTION_REQUIRED")["error"]["details"][0]["url"]


def query_of(url):
    return dict(parse_qsl(urlsplit(url).query))


def callback_for(page):
    """Presses Connect and signs in at the provider, and returns the URL that the browser would be sent back to."""
    token = page.one("#connect [name=csrfmiddlewaretoken]").value
    there = page.http.post(page.url, {"csrfmiddlewaretoken": token}, allow_redirects=False).headers["Location"]
    return page.http.get(there, allow_redirects=False).headers["Location"]


def test_a_person_follows_the_link_and_is_asked_for_more_only_when_a_skill_needs_it(server, provider):
    person, repos, gists = person_of(server), provider.skill("repo"), provider.skill("gist")
    agent = own_agent(server, repos, gists, user=person.user)
    page = visit(person, at=link_in(agent.call(repos)))
    page.press("Connect")
    page.shows(f"Your account at {provider.name} is connected.")
    assert login_in(agent.call(repos)) == "octocat"

    page.goto(link_in(agent.call(gists))).shows("A skill needs more access", "gist new")
    page.press("Connect")
    assert [query_of(heard.rest)["scope"] for heard in provider.authorize.heard] == [
        "read:user repo",
        "read:user repo gist",
    ]
    assert [login_in(agent.call(name)) for name in (repos, gists)] == ["octocat"] * 2
    assert provider.revoked == []

    page.goto("/me").shows(f"{provider.name} connected Scopes: read:user repo gist")
    page.press("Disconnect", "#connections", times=2)
    page.shows(f"Your account at {provider.name} is disconnected.")
    expect(agent.call(repos), 403, "CONNECTION_REQUIRED")
    eventually(lambda: provider.revoked == provider.issued[:1:-1])


def test_a_link_is_of_no_use_to_another_user_and_cannot_be_changed(server, provider):
    person, other = person_of(server), person_of(server)
    link = link_in(own_agent(server, name := provider.skill("repo"), user=person.user).call(name))
    page = visit(other, at=link)
    page.shows("This link was made for another user")
    assert (page.status, page.controls("Connect")) == (403, [])
    token = page.one("[name=csrfmiddlewaretoken]").value
    assert page.http.post(link, {"csrfmiddlewaretoken": token}).status_code == 403

    own = visit(person, at="/me")
    changed = [f"{link}&scope=delete_repo", link[:-1], link.partition("&for")[0]]
    assert [own.goto(each).status for each in changed] == [403] * 3
    assert visit(server.account("agent", signs_in=True), at=link).status == 403
    assert (provider.authorize.heard, server.security.get("/connections", provider=provider.name)["results"]) == (
        [],
        [],
    )


def test_only_the_browser_that_began_a_sign_in_can_finish_it_and_only_once(server, upstream, provider):
    person, path = person_of(server), f"/me/connections/{provider.name}"
    page, other = visit(person, at=path), FakeProvider(server, upstream)
    first, second, for_mixing_up = (callback_for(page) for _ in range(3))
    base, answer = first.partition("?")[0], query_of(first)
    for tab, url in [
        (page, f"{base}?{urlencode(answer | {'state': 'forged'})}"),
        (page, f"{base}?code={answer['code']}"),
        (page, for_mixing_up.replace(provider.name, other.name)),
        (visit(person_of(server), at="/me"), first),
        (visit(person, at="/me"), first),
    ]:
        tab.goto(url).shows("This sign-in was not started in this browser")
        assert tab.status == 400
    assert provider.token.heard == other.token.heard == []

    # Someone else's code fails at the provider, since this browser's verifier is not the one that it was issued for.
    stolen = query_of(callback_for(visit(person_of(server), at=path)))["code"]
    page.goto(f"{base}?{urlencode(query_of(second) | {'code': stolen})}").shows("refused the sign-in")
    assert provider.issued == []
    page.goto(first).shows("is connected")
    page.goto(first).shows("or has already ended")
    assert len(provider.token.heard) == 2


def test_the_page_says_why_a_sign_in_did_not_connect(server, provider):
    person = person_of(server)
    agent = own_agent(server, name := provider.skill("repo"), user=person.user)
    page = visit(person, at=link_in(agent.call(name)))
    for error, shown in (("access_denied", "You did not allow it"), (MARKUP, "refused the sign-in, with ?")):
        url = callback_for(page)
        page.goto(f"{url.partition('?')[0]}?{urlencode({'state': query_of(url)['state'], 'error': error})}").shows(
            shown
        )
    provider.answer = hang_up
    page.press("Connect")
    page.shows("cannot be used just now", "Press Connect to try again.")
    provider.answer, provider.grants = None, ["read:user"]
    page.press("Connect")
    page.shows(f"{provider.name} did not grant repo")
    expect(agent.call(name), 403, "CONNECTION_REQUIRED")


def test_the_page_says_that_the_upstream_did_not_accept_a_connection(server, provider):
    person = person_of(server)
    provider.connect(person.user, access_token="wrong", refresh_token=None)
    page = visit(person, at=link_in(own_agent(server, name := provider.skill(), user=person.user).call(name)))
    page.shows("did not accept this connection")
    page.press("Connect")
    assert "did not accept" not in page.text()


def test_a_person_pastes_a_key_in_either_language(server, upstream):
    given = {"name": unique("keys_"), "kind": "key", "origins": [upstream.origin], "instructions": f"请看 {MARKUP}"}
    name, person = server.security.do("POST", "/providers", given)["name"], person_of(server)
    page = visit(person, at=f"/me/connections/{name}")
    page.shows(MARKUP)
    for pasted in ("密钥", "two\nlines", " ", "k" * 16_001):
        page.fill(key=pasted)
        page.press("Connect")
        page.shows("That cannot be a token or a key.")
    page.fill(key=" a-personal-key\t")
    page.press("Connect")
    page.shows("is connected")
    assert "a-personal-key" not in page.source
    page.press("Disconnect")
    page.shows("Also revoke the access there")

    chinese = visit(person, at=f"/me/connections/{name}", language="zh-CN")
    assert untranslated(chinese.root, [MARKUP, "Skillward", "English"]) == []
    assert chinese.fetch("/me/connections/no%20such").status_code == 404


def test_try_it_gives_an_author_the_link_and_then_calls_as_them(server, provider):
    server.grant(name := provider.skill("repo"), server.author)
    page = visit(server.author)
    page.open_version(name)
    page.press("Try it")
    form = page.url
    page.press("Call")
    page.press(f"Connect the account at {provider.name}")
    page.press("Connect", within="#connect")
    page.goto(form).press("Call")
    page.shows("succeeded", "login octocat")
