"""Every role tries every action and every page, in the API and in the admin."""

import itertools
import json
import re
from dataclasses import dataclass
from functools import cache, cached_property

import pytest

from tests.harness import unique
from tests.harness.clients import expect, id_of, writing
from tests.harness.forms import Session
from tests.harness.openapi import document, operation
from tests.harness.releasing import ReleaseHelper, draft, releasable
from tests.harness.upstream import hang_up

ROLES = ["author", "security", "owner", "auditor", "issuer", "agent", "metrics", "admin"]
# The same roles again, held by people with no right on the skill: another developed it, and another is its named owner.
EVERYONE = [*ROLES, "other_author", "other_owner"]
PEOPLE = "author other_author security owner other_owner auditor"
OVERSEERS = "security auditor"

SKILL, VERSION = "/skills/{name}", "/skills/{name}/versions/{version}"
STATUS, ROLLOUT = f"POST {VERSION}/status", f"PATCH {SKILL}/rollout"
BREAKER = f"POST {VERSION}/breaker"
SECTIONS = {
    "skill": "skills_app/skill",
    "version": "skills_app/version",
    "rollout": "skills_app/rollout",
    "grants": "skills_app/accountgrant",
    "call": "skills_app/call",
    "tag": "skills_app/tag",
    "import": "skills_app/import",
    "account": "policies/account",
    "key": "policies/apikey",
    "group": "auth/group",
    "destination": "policies/destination",
    "user": "policies/enduser",
    "rule": "policies/rule",
    "consent": "policies/consent",
    "event": "policies/auditevent",
}
_ports = itertools.count(1024)


@dataclass
class Action:
    # Who may, besides an admin.
    allowed: str
    # The method of Scene that makes what it acts on.
    scene: str
    api: str
    form: str
    body: dict
    # Where the form's fields are not the API's.
    fields: dict | None = None
    leaves_an_event: bool = True


def review(role):
    return {"role": role, "decision": "approve", "digest": "{digest}"}


NEWER = {"version": "1.1.0"}
HOLD = {"hold_0": 1, "hold_1": "h"}
WAIVER = {"waive_traffic": True, "reason": "Quiet."}
CALL = {"account": "{account}", "right": "call"}
NEW_ACCOUNT = {"name": "{new}", "roles": ["agent"]}
PROFILE = {"timezone": "Asia/Shanghai", "language": "zh", "access_level": "gold"}
RULE = {"name": "{new}", "skills": ["{new}"], "effect": "deny", "mode": "observe"}
ONE_RULE, ASKED = "/policies/{name}", {"skill": "{name}", "agent": "root"}
CONSENT = {"user": "{id}", "agent": "{account}", "scopes": ["mail"]}
IMPORT, TICKED = "/imports/{id}", {"chosen": "{name}:{digest}"}
ACTIONS = {
    "import": Action("author other_author", "api", "POST /imports", "import/do/openapi", {}, leaves_an_event=False),
    "apply a preview": Action("author", "preview", f"POST {IMPORT}/apply", "import/apply", {}, TICKED),
    "ask for an import's review": Action(
        "author", "imported", f"POST {IMPORT}/review-request", "import/ask", {}, TICKED
    ),
    "review an import": Action(
        "security",
        "imported",
        f"POST {IMPORT}/reviews",
        "import/review",
        {"role": "security", "decision": "approve", "digests": {"{name}": "{digest}"}},
        review("security") | TICKED,
    ),
    "stage an import": Action(
        "author owner", "import_secured", f"POST {IMPORT}/status", "import/stage", {"status": "staging"}, TICKED
    ),
    "grant an import": Action("security", "imported", f"POST {IMPORT}/grants", "import/grant", CALL, CALL | TICKED),
    "pause on drift": Action("owner", "active", ROLLOUT, "rollout/drift", {"pause_on_drift": True}),
    "register a skill": Action("author other_author", "unregistered", "POST /skills", "skill/add", {}),
    "register a version": Action("author", "next_version", "POST /skills", "version/add", {}),
    "delete a draft": Action("author", "dev", f"DELETE {VERSION}", "version/delete", {}),
    "run the checks": Action(
        "author security owner", "dev", f"POST {VERSION}/checks", "version/checks", {}, leaves_an_event=False
    ),
    "ask for review": Action("author", "dev", f"POST {VERSION}/review-request", "version/request_review", {}),
    "security's review": Action("security", "dev", f"POST {VERSION}/reviews", "version/review", review("security")),
    "the owner's review": Action("owner", "staged", f"POST {VERSION}/reviews", "version/review", review("owner")),
    "stage": Action("author owner", "secured", STATUS, "version/stage", {"status": "staging"}),
    "activate": Action(
        "owner", "approved", STATUS, "version/activate", {"status": "active", **WAIVER}, {"ramp": "share", **WAIVER}
    ),
    "deprecate": Action("owner", "active", STATUS, "version/deprecate", {"status": "deprecated"}),
    "deactivate": Action("owner security", "active", STATUS, "version/deactivate", {"status": "inactive"}),
    "restore": Action("owner", "deprecated", STATUS, "version/restore", {"status": "active"}, {"ramp": "share"}),
    "force": Action("", "dev", STATUS, "version/force", {"status": "active", "force": True, "reason": "Urgent."}),
    "override": Action("owner", "active", f"PATCH {VERSION}/overrides", "version/overrides", {"timeout_ms": 900}),
    "move the share": Action(
        "owner", "two_active", ROLLOUT, "rollout/share", {"traffic_ratio": 1, "expected_ratio": 0, **NEWER}
    ),
    "start a ramp": Action(
        "owner", "two_active", ROLLOUT, "rollout/ramp", {"ramp": {}}, {"steps": "100", **HOLD, **NEWER}
    ),
    "stop a ramp": Action("owner", "ramping", ROLLOUT, "rollout/stop_ramp", {"ramp": None}, NEWER),
    "choose testers": Action("owner", "staged", ROLLOUT, "rollout/testers", {"staging_ratio": 0.5}),
    "set the gate": Action(
        "owner",
        "staged",
        ROLLOUT,
        "rollout/gate",
        {"gate": {"min_calls": 1}},
        {"min_calls": 1, "success_rate": 90, **HOLD},
    ),
    "roll back": Action(
        "owner", "two_active", f"POST {SKILL}/rollback", "rollout/rollback", {"reason": "Bad.", **NEWER}
    ),
    "switch off": Action("owner security", "active", f"PATCH {SKILL}", "skill/kill", {"enabled": False}),
    "switch on": Action("owner security", "switched_off", f"PATCH {SKILL}", "skill/revive", {"enabled": True}),
    "open a breaker": Action("owner security", "active", BREAKER, "version/open_breaker", {"state": "open"}),
    "close a breaker": Action("owner security", "degraded", BREAKER, "version/close_breaker", {"state": "closed"}),
    "settle a call": Action(
        "owner security", "unknown_call", "POST /calls/{id}/settlement", "call/settle", {"outcome": "no_effect"}
    ),
    "grant": Action("security", "ungranted", f"POST {SKILL}/grants", "skill/grant", CALL),
    "grant many": Action("security", "ungranted", "POST /grants", "grants/add", {"skills": ["{name}"], **CALL}),
    "revoke": Action("security", "granted", f"DELETE {SKILL}/grants", "skill/revoke", CALL),
    "add a destination": Action(
        "security", "unlisted", "POST /destinations", "destination/add", {"origin": "{origin}"}
    ),
    "edit a destination": Action(
        "security", "destination", "PATCH /destinations/{id}", "destination/edit", {"env": ["A_TOKEN"]}
    ),
    "delete a destination": Action("security", "destination", "DELETE /destinations/{id}", "destination/delete", {}),
    "add an account": Action("", "nothing", "POST /accounts", "account/add", NEW_ACCOUNT),
    "edit an account": Action("", "account", "PATCH /accounts/{name}", "account/edit", {"roles": ["owner"]}),
    "issue a key": Action("", "account", "POST /accounts/{name}/keys", "account/issue-key", {}),
    "issue a key by name": Action("", "account", "POST /accounts/{name}/keys", "key/add", {}, {"account": "{name}"}),
    "revoke a key": Action("", "account", "DELETE /accounts/{name}/keys/{id}", "key/revoke", {}),
    "add a group": Action("", "nothing", "POST /groups", "group/add", {"name": "{new}"}),
    "edit a group": Action("", "group", "PATCH /groups/{name}", "group/edit", {"members": ["root"]}),
    "delete a group": Action("", "group", "DELETE /groups/{name}", "group/delete", {}),
    "add an end user": Action(
        "issuer", "nothing", "PUT /users/{id}", "user/add", PROFILE, {"user_id": "{id}", **PROFILE}
    ),
    "edit an end user": Action("issuer", "user", "PUT /users/{id}", "user/edit", PROFILE),
    "erase an end user": Action("issuer security", "user", "DELETE /users/{id}", "user/erase", {}),
    "erase by id": Action("issuer security", "nothing", "DELETE /users/{id}", "user/do/erase", {}, {"user_id": "{id}"}),
    "record a consent": Action(
        "issuer",
        "ungranted",
        "POST /consents",
        "consent/add",
        CONSENT,
        CONSENT | {"expires_in_0": 1, "expires_in_1": "h"},
    ),
    "revoke a consent": Action("issuer security", "consent", "DELETE /consents/{id}", "consent/revoke", {}),
    "decide a call": Action(
        "owner security", "held_call", "POST /calls/{id}/decision", "call/decide", {"decision": "approve"}
    ),
    "add a rule": Action("security", "nothing", "POST /policies", "rule/add", RULE),
    "add a ready-made rule": Action(
        "security", "nothing", "POST /policies", "rule/do/calls-a-minute", RULE, RULE | {"max": 1, "per": "all"}
    ),
    "edit a rule": Action("security", "rule", f"PUT {ONE_RULE}", "rule/edit", RULE | {"message": "No."}),
    "enforce a rule": Action("security", "rule", f"PATCH {ONE_RULE}", "rule/enforce", {"mode": "enforce"}),
    "delete a rule": Action("security", "rule", f"DELETE {ONE_RULE}", "rule/delete", {}),
    "load rules": Action("security", "rule_file", "POST /policies/load", "rule/do/load", {}),
    "simulate": Action(OVERSEERS, "dev", "POST /policies/simulate", "rule/do/simulate", ASKED, leaves_an_event=False),
    "replay": Action(
        OVERSEERS, "rule", "POST /policies/replay", "rule/replay", {"rule": RULE}, {"days": 1}, leaves_an_event=False
    ),
}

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
    (PEOPLE, "imported", ["/imports", IMPORT], ["import", "import/change"]),
    (f"{PEOPLE} agent", "call", ["/calls", "/calls/{id}"], ["call"]),
    (PEOPLE, "destination", ["/destinations", "/destinations/{id}"], ["destination", "destination/change"]),
    (
        OVERSEERS,
        "account",
        ["/accounts", "/accounts/{name}", "/accounts/{name}/keys"],
        ["account", "account/change", "key", "key/change"],
    ),
    (OVERSEERS, "group", ["/groups", "/groups/{name}"], ["group", "group/change"]),
    (f"{OVERSEERS} issuer", "user", ["/users", "/users/{id}"], ["user", "user/change"]),
    (OVERSEERS, "nothing", ["/events"], ["event", "grants", "grants/matrix"]),
    (OVERSEERS, "nothing", ["/events/export", "/calls/export"], ["event/download/csv", "call/download/jsonl"]),
    (PEOPLE, "rule", ["/policies", ONE_RULE, "/policies/export"], ["rule", "rule/change", "rule/download/yaml"]),
    (f"{OVERSEERS} issuer agent", "consent", ["/consents", "/consents/{id}"], ["consent", "consent/change"]),
]


class Cast:
    def __init__(self, server):
        self.server = server
        self.accounts = {role: getattr(server, role) for role in ("author", "security", "owner", "admin")}
        for who in set(EVERYONE) - set(self.accounts):
            self.accounts[who] = server.account(who.removeprefix("other_"), signs_in=True)

    @cached_property
    def sessions(self):
        return {who: Session(account) for who, account in self.accounts.items()}

    def last_event(self):
        event = self.server.admin.get("/events", limit=1)["results"][0]
        return {"id": event["id"], "actor": event["actor"]}


@pytest.fixture(scope="module")
def shared_server(servers, postgres):
    """One of its own, since each page counts the inbox, which other files' drafts would make long."""
    with servers.serving(postgres, job_speedup=1) as started:
        yield started


@pytest.fixture(scope="module")
def cast(shared_server):
    return Cast(shared_server)


class Scene:
    """Something to act on. `facts` fill the table's blanks, and `rows` say how the admin's lists show it."""

    def __init__(self, cast, upstream, kind):
        self.cast, self.server, self.upstream = cast, cast.server, upstream
        self.facts, self.rows, self.manifest = {"new": unique("new"), "id": unique("user")}, {}, None
        self.body, self._paths = None, {}
        getattr(self, kind)()

    def fill(self, template):
        return json.loads(re.sub(r"\{(\w+)\}", lambda blank: str(self.facts[blank[1]]), json.dumps(template)))

    def page(self, page):
        section, _, part = page.partition("/")
        if part in ("", "add", "matrix") or "/" in part:
            return f"{SECTIONS[section]}/{part and part + '/'}"
        if section in ("call", "consent", "import"):
            return f"{SECTIONS[section]}/{self.facts['id']}/{part}/"
        if section not in self._paths:
            self._paths[section] = self.cast.sessions["admin"].row(SECTIONS[section], *self.rows[section])
        return f"{self._paths[section]}{part}/"

    def _about(self, version):
        self.server.grant(version.name, self.server.owner, "release")
        self.facts |= {"name": version.name, "version": version.number, "digest": version.digest}
        self.rows = {"skill": [version.name], "rollout": [version.name], "version": [version.name, str(version)]}
        return version

    def nothing(self):
        pass

    def unregistered(self):
        self.manifest = releasable(self.upstream.route().url)

    def api(self):
        paths = {"/": {"get": operation(unique("operation"))}}
        self.manifest = document(paths, servers=[{"url": self.upstream.route().url}])
        self.body = {"kind": "openapi", "document": self.manifest}

    def preview(self):
        self.api()
        batch = self.server.author.do("POST", "/imports", self.body | {"preview": True})
        self.manifest = self.body = None
        self.facts |= {"id": batch["id"], "name": batch["planned"][0]["name"], "digest": ""}

    def imported(self):
        self.preview()
        (item,) = self.server.author.do("POST", f"/imports/{self.facts['id']}/apply", {})["imported"]
        self.facts["account"] = self.cast.accounts["agent"].name
        return self._about(ReleaseHelper(self.server, item["name"], item["version"], item["digest"]))

    def import_secured(self):
        self.imported().secured()

    def next_version(self):
        self.manifest = releasable(self.upstream.route().url, self.dev().name, version="1.1.0")

    def dev(self):
        return self._about(draft(self.server, self.upstream.route().url))

    def secured(self):
        return self.dev().secured()

    def staged(self):
        return self.dev().staged()

    def approved(self):
        return self.dev().approved()

    def active(self):
        # By force, which takes half as many requests as the reviews do.
        self.server.force((version := self.dev()).name)
        return version

    def deprecated(self):
        expect(self.dev().active().move(self.server.owner, "deprecated"), 200)

    def switched_off(self):
        self.server.owner.do("PATCH", f"/skills/{self.active().name}", {"enabled": False})

    def two_active(self):
        newer = draft(self.server, self.upstream.route().url, self.server.publish(), version="1.1.0")
        self.server.force(newer.name, newer.number)
        return self._about(newer)

    def ramping(self):
        self.two_active().rollout(ramp={"steps": [1], "hold": "1h"})

    def ungranted(self):
        self.facts["account"] = self.cast.accounts["agent"].name
        return self.dev()

    def granted(self):
        self.server.grant(self.ungranted().name, self.cast.accounts["agent"])

    def call(self):
        agent, name = self.cast.accounts["agent"], self.active().name
        self.server.grant(name, agent)
        self.facts["id"] = expect(agent.call(name), 200)["execution_metadata"]["call_id"]

    def degraded(self):
        self.server.breaker(self.active().name, "open")

    def unknown_call(self):
        url = self.upstream.route(hang_up).url
        name = self._about(draft(self.server, url, execution=writing(url)).active()).name
        self.facts["id"] = id_of(expect(self.server.agent.call(name), 502, "OUTCOME_UNKNOWN"))

    def held_call(self):
        self.server.rule(name := self.active().name, "require_approval")
        self.facts["id"] = id_of(expect(self.server.agent.call(name), 202))

    def consent(self):
        self.facts["id"] = self.server.consent(unique("user"), agent=self.cast.accounts["agent"])["id"]

    def rule(self):
        self.facts["name"] = self.server.admin.do("POST", "/policies", self.fill(RULE))["name"]
        self.rows["rule"] = [self.facts["name"]]

    def rule_file(self):
        self.manifest = {"rules": [self.fill(RULE)]}

    def unlisted(self):
        self.facts["origin"] = f"https://roles.example:{next(_ports)}"

    def destination(self):
        self.unlisted()
        self.facts |= self.server.admin.do("POST", "/destinations", {"origin": self.facts["origin"]})
        self.rows["destination"] = [self.facts["origin"]]

    def account(self):
        name = self.server.account("author").name
        (key,) = self.server.admin.get(f"/accounts/{name}/keys")["results"]
        self.facts |= {"name": name, "id": key["id"]}
        self.rows = {"account": [name], "key": [name, key["prefix"]]}

    def group(self):
        self.facts |= self.server.admin.do("POST", "/groups", {"name": unique("group")})
        self.rows["group"] = [self.facts["name"]]

    def user(self):
        self.server.admin.do("PUT", f"/users/{self.facts['id']}", {})
        self.rows["user"] = [self.facts["id"]]


def by_api(scene, action, who):
    method, path = scene.fill(action.api).split()
    return scene.cast.accounts[who].api(method, path, scene.body or scene.manifest or scene.fill(action.body))


def by_form(scene, action, who):
    files = scene.manifest and dict.fromkeys(("yaml", "file", "document"), ("upload.json", json.dumps(scene.manifest)))
    return scene.cast.sessions[who].post(scene.page(action.form), scene.fill(action.fields or action.body), files)


def is_refused(response):
    return response.status_code == 403 or "/login/" in response.headers.get("Location", "")


def may_attempt(action, attempt):
    allowed = {"admin", *action.allowed.split()}
    return allowed & {"admin", *PEOPLE.split()} if attempt is by_form else allowed


def try_by_get_and_without_the_forms_token(scene, action, documented):
    session, admin = scene.cast.sessions["admin"], scene.server.admin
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
    for attempt in (by_api, by_form):
        others = set(EVERYONE) - may_attempt(action, attempt)
        assert {who for who in others if not is_refused(attempt(scene, action, who))} == set(), attempt.__name__
    try_by_get_and_without_the_forms_token(scene, action, documented)
    assert cast.last_event() == before


@pytest.mark.slow
@pytest.mark.parametrize("attempt", [by_api, by_form])
@pytest.mark.parametrize("name", ACTIONS)
def test_an_action_is_open_to_its_roles(server, cast, upstream, name, attempt):
    action = ACTIONS[name]
    for who in sorted(may_attempt(action, attempt)):
        response = attempt(Scene(cast, upstream, action.scene), action, who)
        assert (response.ok, is_refused(response)) == (True, False), (who, response.text)
        if action.leaves_an_event:
            assert cast.last_event()["actor"] == cast.accounts[who].name


@pytest.mark.parametrize(("allowed", "kind", "routes", "pages"), READINGS, ids=[row[3][0] for row in READINGS])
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
