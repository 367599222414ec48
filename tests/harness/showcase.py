"""Fills an installation with every state that a page can show. Its free texts are HTML markup or Chinese."""

import itertools
import json
import re
from functools import partial

from tests.connections.providers import FakeProvider, ProtectedServer
from tests.harness import eventually
from tests.harness.clients import expect, id_of, reading, writing
from tests.harness.openapi import document, import_document, interrupted_grant, operation, parameter
from tests.harness.pages import visit
from tests.harness.releasing import draft
from tests.harness.tooling import Scripted, import_tools, tool
from tests.harness.upstream import UpstreamReply, hang_up
from tests.harness.workflows import flow, step
from tests.packages.samples import drafted, package, published
from tests.people.accounts import person_of
from tests.people.oauth import Editor

MARKUP = "<img src=x onerror=alert(1)>"
_TEXTS = {
    "title": f"天气 {MARKUP}",
    "description": f"查询一个城市今天的天气，返回气温和风力。{MARKUP}",
    "tags": [MARKUP],
}
_INPUT = {
    "type": "object",
    "required": ["city"],
    "properties": {"city": {"type": "string", "minLength": 2, "description": MARKUP}, MARKUP: {"type": "integer"}},
}
_CITY = {"city": MARKUP}


class Showcase:
    def __init__(self, server, upstream):
        self.server, self.upstream, self.calls, self.versions = server, upstream, {}, []
        server.admin.do("PUT", f"/users/{MARKUP}", {"language": "zh-CN", "internal": True})
        server.admin.do("POST", "/groups", {"name": "group_1", "members": [server.agent.name]})
        self._releases()
        self._failures()
        self._policies()
        self._imports()
        self._packages()
        self._clients()
        self._connections()
        server.until_chained()

    def _draft(self, name, *replies, how=reading, version="1.0.0", **fields):
        url = self.upstream.route(*replies).url
        fields = _TEXTS | {"input_schema": _INPUT, "execution": how(url, max_retries=0), "version": version} | fields
        self.versions.append(made := draft(self.server, url, name, **fields))
        return made

    def _call(self, label, name, status, given=_CITY, **options):
        response = self.server.agent.call(name, given, user=MARKUP, context="context_1", **options)
        self.calls[label] = id_of(expect(response, status))

    def _releases(self):
        server, turns = self.server, itertools.cycle([UpstreamReply()] * 4 + [UpstreamReply({"message": MARKUP}, 500)])
        self._draft("weather_1").active()
        self._draft("weather_1", lambda *_: next(turns), version="1.1.0").active(traffic_ratio=0.5)
        answers = itertools.cycle(
            [UpstreamReply({"ok": MARKUP, "field_1": 1}), UpstreamReply({"message": MARKUP}, 500)]
        )
        kept = [{"name": "guarantee_1", "holds": f"output.ok == {json.dumps(MARKUP)}", "message": MARKUP}]
        staged = self._draft("weather_1", lambda *_: next(answers), version="1.2.0", guarantees=kept).staged()
        staged.rollout(shadow={"ratio": 1, "ignore": ["field_1"]}, gate={"max_differing": 0.01})
        needs = [{"name": "never_registered"}]
        asked = self._draft("weather_1", version="2.0.0", input_schema={"required": ["zip"]}, dependencies=needs)
        server.author.do("POST", f"{asked.path}/review-request", {})
        for number in range(24):
            server.agent.call("weather_1", _CITY, user=f"user_{number}", context=f"context_{number + 2}")
        eventually(lambda: sum(map(staged.rollout()["shadow"].get, ("compared", "failed", "skipped"))) == 24)
        self._call("invalid", "weather_1", 400, {"city": 1})
        self._draft("ramping_1").active()
        self._draft("ramping_1", version="1.1.0").active().rollout(ramp={"steps": [0.5, 1], "hold": "1h"})
        self._draft("approved_1").approved()
        self._draft("secured_1").secured()
        self._draft("unasked_1")
        self._draft("rejected_1").review(server.security, "security", "reject", comment=MARKUP)
        expect(self._draft("retired_1").active().move(server.owner, "deprecated", reason=MARKUP), 200)
        server.owner.do("PATCH", f"/skills/{self._draft('stopped_1').active().name}", {"enabled": False})

    def _failures(self):
        self._draft("refusing_1", UpstreamReply({"message": MARKUP}, 400)).active()
        self._call("rejected", "refusing_1", 400)
        self.server.owner.do("POST", "/skills/refusing_1/versions/1.0.0/breaker", {"state": "open", "reason": MARKUP})
        loose = {"required": ["zip", MARKUP], "properties": {"first": {"enum": ["晴"]}, "city": {"type": "string"}}}
        passing, reply = partial(reading, on_invalid_output="pass"), UpstreamReply({"first": True, "city": None})
        self._draft("loose_1", reply, how=passing, output_schema=loose, examples=[]).active()
        self._call("mismatched", "loose_1", 200)
        self._draft("failing_1", UpstreamReply({"message": MARKUP}, 401)).active()
        for _ in range(3):
            self._call("failed", "failing_1", 502)
        self.server.publish(
            "broken_1", execution=flow(step("failing_1", city="北京")), dependencies=[{"name": "stopped_1"}], **_TEXTS
        )
        self._draft("mail_1", hang_up, how=writing).active()
        self._call("unknown", "mail_1", 502)
        steps = flow(step("ramping_1", "first", city="{{ $.input.city }}"), step("refusing_1", city="北京"))
        self.server.publish("flow_1", input_schema=_INPUT, execution=steps, **_TEXTS)
        self._call("workflow", "flow_1", 503)

    def _policies(self):
        server = self.server
        self._draft("paying_1", security_requirements=[{"user_consent": "pay_1"}]).active()
        token = server.consent(MARKUP, "pay_1")["token"]
        self.rule = server.rule("paying_1", when="input.city == '北京'", message=MARKUP, suggestion=MARKUP)
        server.rule("paying_1", "require_approval", message=MARKUP)
        self.observing = server.budget("weather_1", 1000, amount="1", mode="observe")
        self._call("denied", "paying_1", 403, {"city": "北京"}, token=token)
        self._call("held", "paying_1", 202, token=token)
        eventually(lambda: server.admin.get("/calls", state="awaiting_approval")["results"])
        server.security.do("POST", "/detectors", {"name": "kind_1", "pattern": f"K-1|{re.escape(MARKUP)}"})
        server.publish("people_1", examples=[{"input": {}, "output": ["K-1", "li@example.com"]}], **_TEXTS)
        masked = {"kinds": ["kind_1"], "paths": ["field_1"]}
        self.result_rules = [
            server.rule("people_1", "mask", phase="result", mask=masked),
            server.rule("people_1", "check", phase="result", checker="weather_1", when="has(input.city)"),
        ]
        self._call("masked", "people_1", 200, {})
        self._call("withheld", "people_1", 403)
        toolset = {"name": "set_1", "description": MARKUP, "skills": ["people_1", "paying_1"], "tags": [MARKUP]}
        server.security.do("POST", "/toolsets", toolset)
        server.security.do("POST", "/toolsets/set_1/grants", {"account": server.agent.name})

    def _clients(self):
        server = self.server
        self.person, editor = person_of(server), Editor(server.url, client_name=MARKUP)
        server.grant("paying_1", self.person)
        editor.using(editor.sign_in(visit(self.person, at="/me"))).call("paying_1", _CITY, context="context_1")
        Editor(server.url, client_name="editor_1")
        self.clients = [client["id"] for client in server.admin.get("/clients")["results"]]
        server.admin.do("PATCH", f"/clients/{self.clients[0]}", {"state": "blocked"})

    def _connections(self):
        server, provider = self.server, FakeProvider(self.server, self.upstream, instructions=MARKUP)
        provider.connect(MARKUP, "scope_1")
        self._draft("personal_1", how=partial(reading, auth=provider.auth("scope_1"))).active()
        server.admin.do(
            "PUT", f"/destinations/{server.allow(self.upstream.origin)['id']}/secrets/KEY_1", {"value": "1"}
        )
        with ProtectedServer(server) as protected:
            self.providers = [provider.name, protected.add().json()["name"]]

    def _packages(self):
        server, files = self.server, {"' 1='&#%.md": f"{MARKUP}\u200b<!-- -->".encode(), "assets/café.png": None}
        first = published(server, server.agent, package("package-1", files={"参考/目录.md": None}))
        more = f"allowed-tools:\n  - {MARKUP}\n"
        asked = drafted(server, package("package-1", "1.1.0", files, body=MARKUP, more=more))
        server.author.do("POST", f"{asked.path}/review-request", {})
        self.versions += [first, asked]
        assert server.agent.request("GET", "/skills/package-1/files/SKILL.md").ok

    def _imports(self):
        described = {"description": _TEXTS["description"], "parameters": [parameter("city", required=True)]}
        paths = {"/a": {"get": operation("read_1", **described)}, "/b": {"trace": operation("skipped_1")}}
        spec = document(paths) | {"info": {"title": MARKUP, "version": "1"}}
        self.imports = [
            import_document(self.server, spec, self.upstream.route().url, prefix, preview=prefix == "preview_1")["id"]
            for prefix in ("api_1", "preview_1")
        ]
        interrupted_grant(self.server, self.imports[0], self.server.agent)
        tools = Scripted(tool("tool_1", title="工具", description=_TEXTS["description"]))
        import_tools(self.server, self.upstream.route(tools).url, prefix="mcp_1")
