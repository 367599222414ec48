"""A skill with an active version and a staging one, whose upstreams answer with functions of the request's body."""

import time
import uuid
from inspect import isfunction

from tests.harness import eventually
from tests.harness.clients import expect, manifest, reading
from tests.harness.releasing import ReleaseHelper
from tests.harness.upstream import UpstreamReply

OPEN_GATE = {"hold": "0s", "min_calls": 1, "p95_ms": None}


def posting(url, **execution):
    return reading(url, method="http_post", **execution)


def quote(given, **more):
    return {"price": given.get("n", 0) * 2, "at": time.time(), "meta": {"id": uuid.uuid4().hex}, **more}


def _answering(answer):
    def reply(heard, connection):
        result = answer(heard.json) if isfunction(answer) else answer
        return result if callable(result) else UpstreamReply(result)

    return reply


def stage(server, name, **fields):
    registered = server.author.do("POST", "/skills", manifest(name, **{"version": "1.1.0", **fields}))
    server.force(name, registered["version"], "staging")
    return ReleaseHelper(server, name, registered["version"], registered["digest"])


class Shadowed:
    def __init__(self, server, name, version, **shadow):
        self.server, self.name, self.version = server, name, version
        version.rollout(shadow={"ratio": 1, **shadow}, staging_ratio=0, gate=OPEN_GATE)

    def call(self, given=None, status=200, **options):
        return expect(self.server.agent.call(self.name, given, **options), status)

    def report(self, shadows=0):
        """Waits until this many shadows have been counted."""

        def counted():
            report = self.version.rollout()["shadow"]
            return report["compared"] + report["failed"] + report["skipped"] >= shadows and report

        return eventually(counted)

    def counts(self, shadows):
        report = self.report(shadows)
        return tuple(report[key] for key in ("same", "differing", "failed", "skipped"))

    def paths(self, key="paths"):
        return {each["path"]: each["count"] for each in self.report()[key]}

    def samples(self):
        return self.server.security.get(f"/skills/{self.name}/rollout/samples")["results"]

    def activate(self, **fields):
        self.version.review(self.server.owner, "owner")
        return self.version.move(self.server.owner, "active", **fields)


class Pair(Shadowed):
    """`fields` are for both manifests, and `new_fields` and `new_execution` for the staging version's alone."""

    def __init__(
        self, server, upstream, old, new, *, how=posting, new_fields=(), new_execution=(), shadow=(), **fields
    ):
        self.old, execution = upstream.route(_answering(old)), fields.pop("execution", {})
        self.new = self.old if new is None else upstream.route(_answering(new))
        name = server.publish(execution=how(self.old.url, **execution), **fields)
        staged = fields | {"execution": how(self.new.url, **execution | dict(new_execution))} | dict(new_fields)
        super().__init__(server, name, stage(server, name, **staged), **dict(shadow))
