"""A context with many calls is not counted again for each call, and what a rule sees of it must still be exact."""

from datetime import timedelta

import pytest

from tests.database.past_calls import add_past_calls
from tests.harness.clients import LONG_TIMEOUT, expect, id_of, writing
from tests.harness.tooling import call_id_in, call_tool
from tests.harness.upstream import Held, UpstreamReply

pytestmark = [pytest.mark.slow, pytest.mark.both_modes]
COUNTS = "[h.calls, h.succeeded, h.failed, h.unfinished]"


def test_a_long_history_follows_calls_that_end_late_or_are_settled(own_server, upstream):
    server, held, own = own_server(), Held(), {"user": "u", "context": "one"}
    deployment, agent, probe = server.deployment, server.agent, server.publish()
    name = server.publish(execution=writing(upstream.route(UpstreamReply(), held).url, **LONG_TIMEOUT))
    server.rule(probe, when=f'!history.exists(h, h.skill_name == "{name}" && {COUNTS} == input.counts.map(n, int(n)))')

    def has(*counts, **options):
        return agent.call(probe, {"counts": counts}, **own | options).status_code == 200

    first = id_of(expect(agent.call(name, **own), 200))
    add_past_calls(deployment, first, 100)
    add_past_calls(deployment, first, 7, user_id="''")
    add_past_calls(deployment, first, 60, user_id="'other'")
    add_past_calls(deployment, first, 60, state="'failed'", ran="false")
    add_past_calls(deployment, first, 1, state="'failed'", error_code="'OUTCOME_UNKNOWN'", status_code="502")
    running = agent.call_async(name, **own)
    assert has(110, 108, 1, 1)
    assert not has(109, 108, 1, 0)
    assert has(170, 168, 1, 1, user=None)

    (unknown,) = server.security.get("/calls", unsettled="true")["results"]
    server.security.do("POST", f"/calls/{unknown['id']}/settlement", {"outcome": "no_effect", "comment": "I looked."})
    held.release()
    expect(agent.collect(running), 200)
    # After an outage of the database, a worker stores a time of ending that is older than the totals.
    backdated = "UPDATE skills_app_call SET ended_at = (SELECT MIN(ended_at) FROM skills_app_call) WHERE id = %s"
    deployment.sql(backdated, running if deployment.postgres else running.replace("-", ""))
    assert has(109, 109, 0, 0)
    assert has(169, 169, 0, 0, user=None)

    default = call_id_in(call_tool(agent, name))
    add_past_calls(deployment, default, 70, timedelta(hours=25))
    add_past_calls(deployment, default, 60, timedelta(hours=23))
    assert not call_tool(agent, probe, {"counts": [61, 61, 0, 0]})["isError"]
    # The totals are brought up to date every few seconds. In two hours, the 60 calls are over a day old.
    seen = deployment.inside("histories_at", [default, running], [0, 10, 20, 7200, 0])
    assert [[counts.get(name, 0) for counts in each] for each in seen] == [[61, 61, 61, 1, 61], [109] * 5]
