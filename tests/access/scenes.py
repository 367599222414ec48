"""Sets up something for an action to act on, with one account for each role."""

import base64
import itertools
import json
import re
from functools import cached_property

from tests.connections.providers import FakeProvider, ProtectedServer
from tests.harness import unique
from tests.harness.clients import expect, id_of, writing
from tests.harness.forms import Session
from tests.harness.openapi import document, interrupted_grant, operation
from tests.harness.pages import visit
from tests.harness.releasing import ReleaseHelper, draft, releasable
from tests.harness.tooling import Scripted, tool
from tests.harness.upstream import hang_up
from tests.people.accounts import person_of
from tests.people.oauth import Editor
from tests.shadows.pairs import Pair

ROLES = ["author", "security", "owner", "auditor", "issuer", "agent", "metrics", "directory", "admin"]
# The same roles again, held by people with no right on the skill: another developed it, and another is its named owner.
EVERYONE = [*ROLES, "other_author", "other_owner"]
RULE = {"name": "{new}", "skills": ["{new}"], "effect": "deny", "mode": "observe"}
CHANNEL = {
    "name": "{new}",
    "kind": "webhook",
    "url": "{url}",
    "alert_kinds": ["restore"],
    "language": "en",
    "enabled": "on",
}
SECTIONS = {
    "skill": "skills_app/skill",
    "version": "skills_app/version",
    "rollout": "skills_app/rollout",
    "grants": "skills_app/accountgrant",
    "toolset": "skills_app/toolset",
    "call": "skills_app/call",
    "tag": "skills_app/tag",
    "import": "skills_app/import",
    "account": "policies/account",
    "key": "policies/apikey",
    "client": "policies/oauthclient",
    "group": "auth/group",
    "destination": "policies/destination",
    "provider": "policies/provider",
    "connection": "policies/connection",
    "user": "policies/enduser",
    "rule": "policies/rule",
    "detector": "policies/detector",
    "consent": "policies/consent",
    "channel": "skills_app/channel",
    "event": "policies/auditevent",
    "workers": "workers",
}
_ports = itertools.count(1024)


class Cast:
    def __init__(self, server):
        self.server = server
        self.accounts = {role: getattr(server, role) for role in ("author", "security", "owner", "admin")}
        for who in set(EVERYONE) - set(self.accounts):
            self.accounts[who] = server.account(who.removeprefix("other_"), signs_in=True)

    @cached_property
    def sessions(self):
        return {who: Session(account) for who, account in self.accounts.items()}

    @cached_property
    def protected_server(self):
        return ProtectedServer(self.server)

    def last_event(self):
        event = self.server.admin.get("/events", limit=1)["results"][0]
        return {"id": event["id"], "actor": event["actor"]}


class Scene:
    """Something to act on. `facts` fill the table's blanks, and `rows` say how the admin's lists show it."""

    def __init__(self, cast, upstream, kind):
        self.cast, self.server, self.upstream = cast, cast.server, upstream
        self.facts, self.rows, self.manifest = {"new": unique("new"), "id": unique("user")}, {}, None
        self.body, self._paths = None, {}
        getattr(self, kind)()

    def fill(self, template):
        def fact(blank):
            return json.dumps(str(self.facts[blank[1]]))[1:-1]

        return json.loads(re.sub(r"\{(\w+)\}", fact, json.dumps(template)))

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

    def import_granted(self):
        self.server.grant(self.imported().name, self.cast.accounts["agent"])

    def interrupted_job(self):
        self.imported()
        self.facts["job"] = interrupted_grant(self.server, self.facts["id"], self.cast.accounts["agent"])

    def import_active(self):
        self.server.force(self.imported().name)

    def mcp_server(self):
        self.facts["url"] = self.upstream.route(Scripted(tool("look"))).url

    def unsaved_channel(self):
        self.facts["url"] = self.upstream.route().url

    def channel(self):
        self.unsaved_channel()
        self.cast.sessions["admin"].post(self.page("channel/add"), self.fill(CHANNEL))
        self.rows["channel"] = [self.facts["new"]]

    def typed_version(self):
        self.facts["yaml"] = json.dumps(releasable(self.upstream.route().url, self.active().name, version="1.1.0"))

    def typed_skill(self):
        self.facts["yaml"] = json.dumps(releasable(self.upstream.route().url))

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

    def toolset(self):
        self.facts["name"] = self.server.admin.do("POST", "/toolsets", {"name": unique("set")})["name"]
        self.facts["account"] = self.cast.accounts["agent"].name
        self.rows["toolset"] = [self.facts["name"]]

    def granted_toolset(self):
        self.toolset()
        self.server.admin.do("POST", f"/toolsets/{self.facts['name']}/grants", {"account": self.facts["account"]})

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

    def shadowed(self):
        (pair := Pair(self.server, self.upstream, {"a": 1, "b": [1, 2]}, {"a": 2, "b": [2, 1]})).call()
        assert pair.report(1)["differing"] == 1
        self._about(pair.version)

    def failed_call(self):
        self.unknown_call()
        page = self.cast.sessions["admin"].get(self.page("call/example")).text
        self.facts["shown"] = re.search(r'name="shown" value="(\w+)"', page)[1]

    def held_call(self):
        self.server.rule(name := self.active().name, "require_approval")
        self.facts["id"] = id_of(expect(self.server.agent.call(name), 202))

    def consent(self):
        self.facts["id"] = self.server.consent(unique("user"), agent=self.cast.accounts["agent"])["id"]

    def rule(self):
        self.facts["name"] = self.server.admin.do("POST", "/policies", self.fill(RULE))["name"]
        self.rows["rule"] = [self.facts["name"]]

    def detector(self):
        self.facts["name"] = self.server.admin.do("POST", "/detectors", {"name": unique("kind"), "pattern": "K-1"})[
            "name"
        ]
        self.rows["detector"] = [self.facts["name"]]

    def enforced_rule(self):
        self.rule()
        self.server.admin.do("PATCH", f"/policies/{self.facts['name']}", {"mode": "enforce"})

    def rule_file(self):
        self.manifest = {"rules": [self.fill(RULE)]}

    def planned_rule(self):
        files = {"rules.yaml": base64.b64encode(json.dumps([self.fill(RULE)]).encode()).decode()}
        self.body = {"files": files, "plan": self.server.admin.do("POST", "/catalog/plan", {"files": files})["id"]}

    def unlisted(self):
        self.facts["origin"] = f"https://roles.example:{next(_ports)}"

    def destination(self):
        self.unlisted()
        self.facts |= self.server.admin.do("POST", "/destinations", {"origin": self.facts["origin"]})
        self.facts["name"], self.rows["destination"] = "A_KEY", [self.facts["origin"]]

    def secret(self):
        self.destination()
        self.server.admin.do("PUT", f"/destinations/{self.facts['id']}/secrets/A_KEY", {"value": "a"})

    def oauth_server(self):
        self.facts["origin"] = self.upstream.origin

    def provider(self):
        self.oauth_server()
        self.facts["name"] = self.facts["provider"] = FakeProvider(self.server, self.upstream).name
        self.rows["provider"] = [self.facts["name"]]

    def connection(self):
        self.provider()
        self.server.admin.do("PUT", self.fill("/users/{id}/connections/{provider}"), {"access_token": "a"})
        self.rows["connection"] = [self.facts["id"]]

    def protected_server(self):
        self.facts["url"] = self.cast.protected_server.url

    def discovered_provider(self):
        self.facts["name"] = self.cast.protected_server.add().json()["name"]
        self.rows["provider"] = [self.facts["name"]]

    def account(self):
        name = self.server.account("author").name
        (key,) = self.server.admin.get(f"/accounts/{name}/keys")["results"]
        self.facts |= {"name": name, "id": key["id"]}
        self.rows = {"account": [name], "key": [name, key["prefix"]]}

    def client(self):
        person, editor = person_of(self.server), Editor(self.server.url)
        editor.sign_in(visit(person, at="/me"))
        (client,) = self.server.admin.get("/clients", name=editor.name)["results"]
        self.facts |= {"name": person.name, "id": client["id"]}
        self.rows = {"account": [person.name], "client": [editor.name]}

    def blocked_client(self):
        self.client()
        self.server.admin.do("PATCH", f"/clients/{self.facts['id']}", {"state": "blocked"})

    def group(self):
        self.facts |= self.server.admin.do("POST", "/groups", {"name": unique("group")})
        self.rows["group"] = [self.facts["name"]]

    def user(self):
        self.server.admin.do("PUT", f"/users/{self.facts['id']}", {})
        self.rows["user"] = [self.facts["id"]]
