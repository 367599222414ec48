"""HTTP clients for a running deployment, and builders for the manifests that tests register."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import requests

from tests.harness import eventually, unique
from tests.harness.commands import skillward

PASSWORD = "a long enough password"
# A long timeout, for a skill whose upstream withholds its reply for as long as a test needs.
LONG_TIMEOUT = {"timeout_ms": 80_000}
DRY_RUN = {"X-Execution-Mode": "dry-run"}


def expect(response, status, code=None):
    """Asserts that the response has this status and, if given, this error code. Returns its JSON body."""
    assert response.status_code == status, response.text
    body = response.json() if response.content else None
    if code:
        assert (body["error"]["code"], body["status_code"], body["data"]) == (code, status, None), body
        assert body["error_message"]
        assert body["suggestion"]
    return body


def id_of(reply):
    return reply["execution_metadata"]["call_id"]


class AccountClient:
    def __init__(self, url, name, key):
        self.url, self.name, self.key = url, name, key
        self.http, self.timeout = requests.Session(), 90
        self.http.trust_env = False
        self.http.headers["Authorization"] = f"Bearer {key}"

    def request(self, method, path, **options):
        return self.http.request(method, self.url + path, timeout=self.timeout, **options)

    def api(self, method, path, body=None, **options):
        return self.request(method, f"/api/v1{path}", json=body, **options)

    def do(self, method, path, body=None):
        response = self.api(method, path, body)
        assert response.ok, response.text
        return response.json() if response.content else None

    def get(self, path, **query):
        return expect(self.api("GET", path, params=query), 200)

    def call(self, skill, given=None, *, user=None, key=None, token=None, context="test", headers=None, data=None):
        sent = {"X-Skill-Context-ID": context, "X-User-ID": user and user.encode(), "Idempotency-Key": key}
        sent["X-User-Consent-Token"] = token
        body = json.dumps({} if given is None else given).encode() if data is None else data
        return self.request("POST", f"/skills/{skill}", data=body, headers=sent | (headers or {}))

    def call_async(self, skill, given=None, **options):
        return id_of(expect(self.call(skill, given, headers={"Prefer": "respond-async"}, **options), 202))

    def cancel(self, call_id):
        return self.request("POST", f"/calls/{call_id}/cancel")

    def at_once(self, count, act):
        """Runs `act(account)` on `count` connections at the same moment, and returns the results."""
        ready = threading.Barrier(count)

        def one(_):
            duplicate = AccountClient(self.url, self.name, self.key)
            ready.wait()
            return act(duplicate)

        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(one, range(count)))

    def collect(self, call_id):
        return self.request("GET", f"/calls/{call_id}?wait=60")


def manifest(name=None, *, input_schema=None, output_schema=None, execution=None, **fields):
    document = {"name": name or unique("skill"), "version": "1.0.0", "description": "A skill for a test.", **fields}
    document["input_schema"] = input_schema or {"type": "object"}
    optional = {"output_schema": output_schema, "execution": execution}
    return document | {key: value for key, value in optional.items() if value}


def object_schema(required=(), **properties):
    """Returns the JSON Schema of an object with these properties."""
    return {"type": "object", "required": list(required), "properties": properties}


def reading(url, **execution):
    return {"method": "http_get", "endpoint": url, "side_effects": ["reads_external_api"], **execution}


def writing(url, **execution):
    return {"method": "http_post", "endpoint": url, "side_effects": ["sends_email"], **execution}


class Server:
    def __init__(self, deployment):
        self.deployment, self.url = deployment, deployment.url
        self.admin = AccountClient(self.url, "root", deployment.root_key or deployment.add_root())

    def account(self, *roles, signs_in=False, **fields):
        name = unique(roles[0] if roles else "person")
        fields |= {"password": PASSWORD} if signs_in else {}
        self.admin.do("POST", "/accounts", {"name": name, "roles": roles, **fields})
        return AccountClient(self.url, name, self.admin.do("POST", f"/accounts/{name}/keys", {})["key"])

    @cached_property
    def agent(self):
        return self.account("agent")

    @cached_property
    def author(self):
        return self.account("author", signs_in=True)

    @cached_property
    def security(self):
        return self.account("security", signs_in=True)

    @cached_property
    def owner(self):
        return self.account("owner", signs_in=True)

    @cached_property
    def issuer(self):
        return self.account("issuer")

    def rule(self, skill, effect="deny", **fields):
        """Saves a rule for one skill, or for a list of them, and returns its name."""
        skills = [skill] if isinstance(skill, str) else skill
        return self.security.do(
            "POST", "/policies", {"name": unique("rule"), "skills": skills, "effect": effect, **fields}
        )["name"]

    def budget(self, skill, most, per="user", window="9999d", amount="input.price", **fields):
        """Saves a budget rule and returns its name. The default window is too long to end during a test."""
        return self.rule(skill, "budget", limit={"per": per, "window": window, "max": most, "amount": amount}, **fields)

    def consent(self, user, *scopes, agent=None, **fields):
        given = {"user": user, "agent": (agent or self.agent).name, "scopes": scopes, **fields}
        return self.issuer.do("POST", "/consents", given)

    def record(self, response):
        return self.security.get(f"/calls/{id_of(response.json())}")

    def until_chained(self):
        unchained = (
            "SELECT 1 FROM policies_auditevent WHERE sequence IS NULL"
            " UNION SELECT 1 FROM skills_app_call WHERE sequence IS NULL AND ended_at IS NOT NULL"
        )
        eventually(lambda: not self.deployment.sql(unchained))

    def allow(self, origin, **variables):
        """Adds the origin as a destination, sets these variables, and allows them to be sent to it."""
        listed = self.admin.do("POST", "/destinations", {"origin": origin})
        self.deployment.set_variables(**variables)
        return self.admin.do("PATCH", f"/destinations/{listed['id']}", {"env": [*listed["env"], *variables]})

    def allow_database(self, url):
        """Adds a destination for the database, and returns its origin."""
        self.deployment.set_variables(**{(variable := unique("DB_URL")): url})
        return self.admin.do("POST", "/destinations", {"origin": f"sql:{unique('db')}", "env": [variable]})["origin"]

    def force(self, name, version="1.0.0", status="active", **fields):
        move = {"status": status, "force": True, "reason": "A test.", **fields}
        return self.admin.do("POST", f"/skills/{name}/versions/{version}/status", move)

    def grant(self, name, account=None, right="call"):
        self.admin.do("POST", f"/skills/{name}/grants", {"account": (account or self.agent).name, "right": right})

    def publish(self, name=None, *, traffic_ratio=None, **fields):
        """Registers a version, makes it active, and lets the agent call it."""
        registered = self.author.do("POST", "/skills", manifest(name, **fields))
        self.force(registered["name"], registered["version"], traffic_ratio=traffic_ratio)
        self.grant(registered["name"])
        return registered["name"]

    def override(self, name, **settings):
        self.owner.do("PATCH", f"/skills/{name}/versions/1.0.0/overrides", settings)

    def breaker(self, name, state=None, version="1.0.0"):
        """Returns the version's circuit breaker. If `state` is given, an owner first opens or closes it."""
        path = f"/skills/{name}/versions/{version}/breaker"
        return self.owner.do("POST", path, {"state": state}) if state else self.owner.get(path)

    def cli(self, account, *arguments, **options):
        return skillward(*arguments, env={"SKILLWARD_URL": self.url, "SKILLWARD_KEY": account.key}, **options)
