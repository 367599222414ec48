"""Every role tries every action and every page, in the API and in the admin."""

import itertools
import json
from functools import cache

import pytest

from tests.access.actions import ACTIONS, CONNECTION, IMPORT, ONE_RULE, OVERSEERS, PEOPLE, SKILL, TOOLSET, VERSION
from tests.access.scenes import EVERYONE, Cast, Scene
from tests.harness.clients import expect

# Who may read, besides an admin; the scene; the API's routes; the admin's pages.
READINGS = [
    (PEOPLE, "staged", ["/skills", SKILL, f"{SKILL}/grants"], ["skill", "skill/change", "tag"]),
    (
        PEOPLE,
        "staged",
        [VERSION, f"{VERSION}/diff", f"{VERSION}/reviews", f"{VERSION}/breaker"],
        ["version", "version/change", "version/try"],
    ),
    (PEOPLE, "dev", [f"{VERSION}/manifest", f"{VERSION}/dependents", f"{SKILL}/diagnosis"], ["version/manifest"]),
    (PEOPLE, "two_active", [f"{SKILL}/rollout"], ["rollout", "rollout/change", "rollout/live", "rollout/route"]),
    (
        PEOPLE,
        "interrupted_job",
        ["/imports", IMPORT, f"{IMPORT}/jobs", f"{IMPORT}/jobs/{{job}}"],
        ["import", "import/change"],
    ),
    (f"{PEOPLE} agent", "call", ["/calls", "/calls/{id}"], ["call"]),
    (PEOPLE, "destination", ["/destinations", "/destinations/{id}"], ["destination", "destination/change"]),
    (PEOPLE, "detector", ["/detectors", "/detectors/{name}"], ["detector", "detector/change"]),
    (PEOPLE, "toolset", ["/toolsets", TOOLSET, f"{TOOLSET}/grants"], ["toolset", "toolset/change"]),
    (PEOPLE, "provider", ["/providers", "/providers/{name}"], ["provider", "provider/change"]),
    (f"{OVERSEERS} issuer", "connection", ["/connections", CONNECTION], ["connection", "connection/change"]),
    (PEOPLE, "nothing", ["/workers", "/approvals", "/catalog"], ["workers"]),
    (
        OVERSEERS,
        "account",
        ["/accounts", "/accounts/{name}", "/accounts/{name}/keys"],
        ["account", "account/change", "key", "key/change"],
    ),
    (OVERSEERS, "staged", [f"{SKILL}/rollout/samples"], []),
    (OVERSEERS, "client", ["/clients", "/clients/{id}"], ["client", "client/change"]),
    (OVERSEERS, "group", ["/groups", "/groups/{name}"], ["group", "group/change"]),
    (f"{OVERSEERS} issuer", "user", ["/users", "/users/{id}"], ["user", "user/change"]),
    (OVERSEERS, "nothing", ["/events"], ["event", "grants", "grants/matrix"]),
    (OVERSEERS, "nothing", ["/events/export", "/calls/export"], ["event/download/csv", "call/download/jsonl"]),
    (PEOPLE, "rule", ["/policies", ONE_RULE, "/policies/export"], ["rule", "rule/change", "rule/download/yaml"]),
    (f"{OVERSEERS} issuer agent", "consent", ["/consents", "/consents/{id}"], ["consent", "consent/change"]),
]


@pytest.fixture(scope="module")
def shared_server(servers, postgres):
    """One of its own, since each page counts the inbox, which other files' drafts would make long."""
    with servers.serving(postgres, job_speedup=1) as started:
        yield started


@pytest.fixture(scope="module")
def cast(shared_server):
    return Cast(shared_server)


def by_api(scene, action, who):
    method, path = scene.fill(action.api).split()
    return scene.cast.accounts[who].api(method, path, scene.body or scene.manifest or scene.fill(action.body))


def by_form(scene, action, who):
    files = scene.manifest and dict.fromkeys(("yaml", "file", "document"), ("upload.json", json.dumps(scene.manifest)))
    return scene.cast.sessions[who].post(scene.page(action.form), scene.fill(action.fields or action.body), files)


def attempts_at(action):
    return (by_api, by_form) if action.form else (by_api,)


def is_refused(response):
    return response.status_code == 403 or "/login/" in response.headers.get("Location", "")


def may_attempt(action, attempt):
    allowed = {"admin", *action.allowed.split()}
    return allowed & {"admin", *PEOPLE.split()} if attempt is by_form else allowed


def try_by_get_and_without_the_forms_token(scene, action, documented):
    session, admin = scene.cast.sessions["admin"], scene.server.admin
    if action.form:
        page, fields = scene.page(action.form), scene.fill(action.fields or action.body)
        assert session.get(page, fields).status_code in (200, 302)
        assert session.http.post(f"{admin.url}/admin/{page}", data=fields).status_code == 403

    method, path = scene.fill(action.api).split()
    overriding = {"params": {"_method": method}, "headers": {"X-HTTP-Method-Override": method}}
    response = admin.api("GET", path, scene.manifest or scene.fill(action.body), **overriding)
    # It is answered as any GET of that route is.
    route = action.api.split()[1]
    is_missing = route == "/users/{id}" and action.scene == "nothing"
    assert response.status_code == (405 if f"GET /api/v1{route}" not in documented else 404 if is_missing else 200)


@pytest.fixture(scope="module")
def documented(shared_server):
    paths = shared_server.admin.request("GET", "/api/schema", params={"format": "json"}).json()["paths"]
    return {f"{method.upper()} {path}" for path in paths for method in paths[path] if path.startswith("/api/")}


@pytest.fixture(scope="module")
def unchanged_scene(cast, upstream):
    """One of each kind, for all the tests that change nothing."""
    return cache(lambda kind: Scene(cast, upstream, kind))


@pytest.mark.parametrize("name", ACTIONS)
def test_an_action_is_closed_to_other_roles_and_to_get(server, cast, unchanged_scene, documented, name):
    action = ACTIONS[name]
    scene, before = unchanged_scene(action.scene), cast.last_event()
    for attempt in attempts_at(action):
        others = set(EVERYONE) - may_attempt(action, attempt)
        assert {who for who in others if not is_refused(attempt(scene, action, who))} == set(), attempt.__name__
    try_by_get_and_without_the_forms_token(scene, action, documented)
    assert cast.last_event() == before


@pytest.mark.slow
@pytest.mark.parametrize(("name", "attempt"), [(name, each) for name in ACTIONS for each in attempts_at(ACTIONS[name])])
def test_an_action_is_open_to_its_roles(server, cast, upstream, name, attempt):
    action = ACTIONS[name]
    for who in sorted(may_attempt(action, attempt)):
        response = attempt(Scene(cast, upstream, action.scene), action, who)
        assert (response.ok, is_refused(response)) == (True, False), (who, response.text)
        if action.leaves_an_event:
            assert cast.last_event()["actor"] == cast.accounts[who].name


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name for name, action in ACTIONS.items() if action.leaves_an_event and "/apply" not in action.api]
)
def test_an_actions_preview_changes_nothing(server, cast, unchanged_scene, name):
    action = ACTIONS[name]
    scene, (method, path) = unchanged_scene(action.scene), unchanged_scene(action.scene).fill(action.api).split()
    before = cast.last_event(), server.deployment.sql("SELECT revision FROM skills_app_installation")
    body = scene.body or scene.manifest or scene.fill(action.body)
    assert list(expect(server.admin.api(method, f"{path}?preview=true", body), 200)) == ["consequences"]
    assert (cast.last_event(), server.deployment.sql("SELECT revision FROM skills_app_installation")) == before


@pytest.mark.parametrize(("allowed", "kind", "routes", "pages"), READINGS, ids=[row[2][0] for row in READINGS])
@pytest.mark.slow
def test_a_list_page_or_search_is_open_to_its_roles_alone(server, cast, unchanged_scene, allowed, kind, routes, pages):
    scene, readers = unchanged_scene(kind), {"admin", *allowed.split()}
    for path in scene.fill(routes):
        statuses = {who: account.api("GET", path).status_code for who, account in cast.accounts.items()}
        assert statuses == {who: 200 if who in readers else 403 for who in EVERYONE}, path
    for page, query in itertools.product(map(scene.page, pages), ({}, {"q": "1"})):
        replies = {who: session.get(page, query) for who, session in cast.sessions.items()}
        assert {who for who in EVERYONE if not is_refused(replies[who])} == readers - {"agent", "issuer"}, page
        assert replies["admin"].status_code == 200, page


def test_the_tables_cover_every_route_of_the_api(documented):
    tried = {action.api for action in ACTIONS.values()} | {f"GET {path}" for row in READINGS for path in row[2]}
    tried.add("GET /consents/{id}/token")  # Not even an admin may: see test_consents.
    assert documented == {route.replace(" ", " /api/v1") for route in tried}
