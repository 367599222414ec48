"""Builds workflows, and the skills for their steps."""

from tests.harness.clients import reading, writing
from tests.harness.upstream import UpstreamReply


class Part:
    """A released skill and its upstream route, for use as a workflow's step."""

    def __init__(self, server, upstream, how, *replies, name=None, execution=None, **fields):
        self.route = upstream.route(*(UpstreamReply(each) if isinstance(each, dict) else each for each in replies))
        self.name = server.publish(name, execution=how(self.route.url, **execution or {}), **fields)
        self.heard = self.route.heard

    def step(self, key=None, **given):
        return step(self.name, key, **given)


def reader(server, upstream, *replies, **fields):
    return Part(server, upstream, reading, *replies, **fields)


def writer(server, upstream, *replies, **fields):
    return Part(server, upstream, writing, *replies, **fields)


def step(name, key=None, **given):
    return {"skill_id": name, "input": given} | ({"output_key": key} if key else {})


def flow(*steps, **execution):
    return {"method": "workflow", "steps": list(steps), **execution}


def steps_in(reply):
    """Returns the status of each step of a workflow's reply, in the steps' order."""
    trail = reply["execution_metadata"]["audit_trail"]
    return [status for _, status in sorted((s["step"], s["status"]) for s in trail if s["step"].startswith("step "))]
