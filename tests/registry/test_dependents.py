"""What a workflow reaches, what breaks it, and what its calls' pages then say."""

import pytest

from tests.harness import unique
from tests.harness.clients import expect, id_of, object_schema, reading, writing
from tests.harness.pages import visit
from tests.harness.releasing import draft
from tests.harness.upstream import Upstream, UpstreamReply, hang_up
from tests.harness.workflows import flow, reader, step, writer

NEEDS_ID = object_schema(["customer_id"], customer_id={"type": "string", "description": "An id."})


def test_a_workflows_review_shows_every_skill_host_credential_and_side_effect(server, upstream):
    with Upstream() as other_host:
        server.allow(other_host.origin, **{(variable := unique("MAIL_TOKEN")): "secret"})
        auth = {"type": "bearer_token", "token_source": f"env:{variable}"}
        mail = server.publish(execution=writing(other_host.route().url, auth=auth))
    spare = reader(server, upstream)
    lookup = reader(server, upstream, execution={"fallback_strategy": {"skill": spare.name}})
    nested = server.publish(execution=flow(step(mail)))
    outer, page = draft(server, "", execution=flow(lookup.step(), step(nested))), visit(server.security)
    page.open_version(outer.name)
    page.press("Review")
    reached = [lookup.name, spare.name, nested, mail, upstream.origin, other_host.origin, variable, "sends_email"]
    assert [each for each in reached if each not in page.text("#reach")] == []
    assert "Credential None" not in page.text()
    assert mail in page.text(".sw-diagram .sw-diagram")
    assert spare.name in page.text(".sw-fallback")


@pytest.mark.slow
@pytest.mark.parametrize("how", ["breaking version", "new side effect", "rollback", "deprecation"])
def test_what_breaks_a_workflow_is_said_before_the_click_and_shown_after_it(own_server, upstream, how):
    server, url = own_server(), upstream.route().url
    part = server.publish(execution=reading(url))
    name, page = server.publish(execution=flow(step(part) | {"version": "*"})), visit(server.admin)
    if how == "rollback":
        page.open_row("rollout", part)
        page.press("Roll back 1.0.0")
    elif how == "deprecation":
        page.open_version(part)
        page.press("Deprecate")
    else:
        changed = {"input_schema": NEEDS_ID} if how == "breaking version" else {"execution": writing(url)}
        draft(server, url, part, version="2.0.0", **changed).approved()
        page.open_version(part, "2.0.0")
        page.press("Activate")
        page.check("Do not wait")
        page.fill(traffic_ratio="100", reason="Quiet.")
        page.press("Activate")
    assert f"Calls to {name}@1.0.0 fail." in page.text("#preview")
    page.click("#main form[method=post] .sw-buttons button")
    assert server.agent.call(name).status_code != 200
    page = visit(server.owner)
    assert f"broken {name} 1.0.0" in page.text("#trouble")
    page.press("Repair it")
    assert part in page.text("[data-broken]")
    assert "serves every user" not in page.text()


def test_a_workflow_whose_step_now_needs_another_input_fails_as_its_own_fault(server, upstream):
    part = reader(server, upstream)
    name = server.publish(execution=flow(part.step() | {"version": "*"}))
    server.publish(
        part.name, version="2.0.0", input_schema=NEEDS_ID, execution=reading(part.route.url), traffic_ratio=1
    )
    reply = expect(server.agent.call(name), 500, "EXECUTION_FAILED")
    assert "Add customer_id" not in reply["suggestion"]
    page = visit(server.owner).open_call(id_of(reply))
    assert "It refused the input that the workflow gave it (customer_id)." in page.text("#verdict")
    server.until_chained()
    page.open_row("skill", name)
    assert "0% Success rate 1 Failed" in page.text("#traffic")


@pytest.mark.parametrize("cause", ["was switched off", "had no grant on it", "has gained a side effect"])
def test_a_calls_page_names_the_step_that_could_not_be_called_and_why(server, upstream, cause):
    first, second = reader(server, upstream), reader(server, upstream)
    name = server.publish(execution=flow(first.step(), second.step()))
    if cause == "was switched off":
        server.owner.do("PATCH", f"/skills/{second.name}", {"enabled": False})
    elif cause == "had no grant on it":
        server.security.do("DELETE", f"/skills/{second.name}/grants", {"account": server.agent.name, "right": "call"})
    else:
        server.publish(second.name, version="1.1.0", execution=writing(second.route.url), traffic_ratio=1)
    page = visit(server.owner).open_call(id_of(server.agent.call(name).json()))
    assert f"step 2 ({second.name}) could not be called." in page.text("#verdict")
    assert cause in page.text("#verdict")
    assert second.name in page.text(".sw-step.sw-bad")


def test_granting_a_workflow_offers_its_steps(server, upstream):
    part, agent, page = reader(server, upstream), server.account("agent"), visit(server.security)
    name = server.publish(execution=flow(part.step()))
    page.open_row("skill", name)
    page.press("Grant a right")
    page.fill(account=agent.name)
    page.press("Grant a right")
    page.shows("Nothing has been changed yet.", f"{agent.name} cannot run {name} without a grant on its steps")
    page.check("Also let them call the skills that it calls")
    page.press("Grant a right")
    expect(agent.call(name), 200)


def test_settling_a_second_write_as_no_effect_says_that_the_key_stays_taken_and_what_is_known(server, upstream):
    first, second = writer(server, upstream), writer(server, upstream, hang_up)
    name, page = server.publish(execution=flow(first.step(), second.step())), visit(server.owner)
    call_id = id_of(expect(server.agent.call(name, key=name), 502, "OUTCOME_UNKNOWN"))

    def is_listed_as_unsettled():
        return bool(page.goto(f"/admin/skills_app/call/?state=unsettled&skill_name={name}").listed())

    assert is_listed_as_unsettled()
    page.open_call(call_id).shows(f"What took effect: step 1 ({first.name}). What may have taken effect: step 2")
    page.press("Settle")
    page.one("[value=no_effect]").checked = True
    page.confirm("Settle", "Its idempotency key stays taken")
    assert "may have" not in page.text("#verdict")
    assert not is_listed_as_unsettled()


def test_a_write_that_was_declined_is_not_said_to_have_perhaps_taken_effect(server, upstream):
    first, second = reader(server, upstream), writer(server, upstream, UpstreamReply(status=400))
    call_id = id_of(server.agent.call(server.publish(execution=flow(first.step(), second.step()))).json())
    assert "may have taken effect" not in visit(server.owner).open_call(call_id).text("#verdict")


def test_a_workflow_has_no_timeout_to_override(server, upstream):
    name, page = server.publish(execution=flow(reader(server, upstream).step())), visit(server.owner)
    page.open_version(name)
    page.press("Override settings")
    assert [each.name for each in page.all("#main [type=number]")] == ["max_concurrency"]
    expect(server.owner.api("PATCH", f"/skills/{name}/versions/1.0.0/overrides", {"timeout_ms": 5}), 400)


@pytest.mark.slow
def test_one_failed_workflow_is_one_failure_and_its_steps_are_marked(own_server, upstream):
    server = own_server()
    part = reader(server, upstream, UpstreamReply(status=500))
    server.agent.call(name := server.publish(execution=flow(part.step())))
    server.until_chained()
    page = visit(server.owner)
    assert "1 Calls 0% Success rate 1 Failed" in page.text("#overview")
    assert [name in row for row in page.goto("/admin/skills_app/call/").listed()] == [True]
    page.press("Show steps and fallbacks")
    assert f"{part.name}@1.0.0 step 1" in page.listed()[0]


def test_a_skills_only_version_lists_its_callers(server):
    name, page = server.publish(), visit(server.owner)
    for _ in range(3):
        server.agent.call(name)
    page.open_version(name)
    assert f"{server.agent.name} (3)" in page.text("#diff")
