"""Every kind of data that Skillward stores. Each function creates some, yields for the upgrade, and then checks it.

The code before `yield` runs on old releases, so it uses only their documented routes. `stored_in` names the table that
a function needs, and the function is skipped for a release that lacks that table.
"""

import re
import secrets

from standardwebhooks import Webhook

from tests.connections.providers import connected, login_in
from tests.harness import eventually, unique
from tests.harness.clients import LONG_TIMEOUT, AccountClient, expect, id_of, manifest, object_schema, reading, writing
from tests.harness.commands import done
from tests.harness.forms import Session
from tests.harness.openapi import (
    document,
    import_document,
    interrupted_grant,
    manifest_of,
    operation,
    parameter,
    released,
)
from tests.harness.pages import Page, visit
from tests.harness.releasing import draft, two_active
from tests.harness.tooling import Scripted, call_tool, import_tools, release_import, text, tool
from tests.harness.upstream import Held, UpstreamReply, hang_up
from tests.harness.workflows import flow, writer
from tests.packages.samples import new_name, package, published
from tests.people.accounts import person_of
from tests.people.directory import Directory, members, sources_in
from tests.people.oauth import Editor
from tests.shadows.pairs import Pair

KINDS = []
# The server settings that these functions need.
SETTINGS = {"DRIFT_SECONDS": 1, "DRAIN_SECONDS": 1, "SLOT_WAIT_SECONDS": 600, "LEASE_SECONDS": 5}


def stored_in(table):
    return lambda kind: KINDS.append((table, kind)) or kind


@stored_in("skills_app_installation")
def a_retired_secret_key(server, upstream):
    """This comes first, because rotating the key signs everyone out."""
    deployment, name, token = server.deployment, server.publish(), server.consent("u0")["token"]
    reply = expect(server.agent.call(name, token=token, key=name), 200)
    server.until_chained()
    deployment.stop()
    new_key = secrets.token_hex(32) if deployment.postgres else ""
    done(deployment.run("rotate-key", env={"SKILLWARD_NEW_SECRET_KEY": new_key}))
    deployment.env["SKILLWARD_SECRET_KEY"] = new_key
    deployment.start()
    yield
    assert expect(server.agent.call(name, token=token, key=name), 200) == reply


@stored_in("skills_app_groupgrant")
def keys_groups_and_grants(server, upstream):
    name, member, stranger = server.publish(tags=["天气"]), server.account("agent"), server.account("agent")
    server.admin.do("POST", "/groups", {"name": "团队", "members": [member.name]})
    server.security.do("POST", f"/skills/{name}/grants", {"group": "团队", "right": "call"})
    revoked = server.admin.do("POST", f"/accounts/{member.name}/keys", {})
    server.admin.do("DELETE", f"/accounts/{member.name}/keys/{revoked['id']}")
    yield
    callers = (member, stranger, AccountClient(server.url, "", revoked["key"]))
    assert [caller.call(name).status_code for caller in callers] == [200, 404, 401]
    assert sources_in(server, "团队") == {member.name: ["admin"]}
    expect(server.admin.api("POST", "/accounts", {"name": member.name.upper(), "roles": ["agent"]}), 400)


@stored_in("policies_directoryuser")
def people_and_a_group_from_a_directory(server, upstream):
    directory = Directory(server)
    stays, leaves, left = users = [directory.user(externalId=unique("id"), displayName="张伟") for _ in range(3)]
    group = directory.group(None, *users)
    directory.delete(left)
    yield
    assert directory.read(stays) == stays
    assert directory.find("Users", f'userName eq "{stays["userName"]}"') == [stays["id"]]
    directory.patch(group, {"op": "remove", "path": "members", "value": members(leaves)})
    assert sources_in(server, group["displayName"]) == {stays["userName"]: ["directory"]}
    directory.user(left["userName"], externalId=left["externalId"])
    assert server.admin.get(f"/accounts/{left['userName']}")["active"]


@stored_in("policies_refreshtoken")
def a_signed_in_client_and_a_blocked_one(server, upstream):
    name, page = server.publish(), visit(person := person_of(server), at="/me")
    server.grant(name, person)
    editor, blocked = Editor(server.url), Editor(server.url)
    expect(editor.using(tokens := editor.sign_in(page)).call(name), 200)
    server.security.do("PATCH", f"/clients/{server.security.get('/clients')['results'][0]['id']}", {"state": "blocked"})
    yield
    expect(editor.using(tokens).call(name), 200)
    assert editor.works(expect(editor.refresh(tokens), 200))
    assert blocked.ask(page).status_code == 403


@stored_in("django_session")
def passwords_a_session_and_a_wrong_try(server, upstream):
    signed_in, mistaken = visit(server.security), Page(server.url).goto("/admin/")
    mistaken.fill(username="a stranger", password="a wrong password")
    mistaken.press("Sign in")
    yield
    assert signed_in.reload().url == visit(server.owner).url == f"{server.url}/admin/"


@stored_in("skills_app_submission")
def a_form_that_has_been_sent(server, upstream):
    page = visit(server.admin).goto("/admin/policies/account/do/agent/")
    page.fill(name=unique("agent"))
    page.press("Add an agent")
    key = page.text("#new-key")
    yield
    assert page.send_again().text("#new-key") == key


@stored_in("skills_app_skill")
def why_a_skill_was_switched_off(server, upstream):
    name = server.publish()
    server.owner.do("PATCH", f"/skills/{name}", {"enabled": False, "reason": "泄露了数据。"})
    yield
    page = visit(server.owner)
    page.open_row("skill", name)
    page.shows(f"was switched off by {server.owner.name}", "泄露了数据。")


@stored_in("policies_destination")
def a_destination_with_a_credential_and_a_developer(server, upstream):
    route, listed = upstream.route(), server.allow(upstream.origin, MAIL_TOKEN="a-mail-token")
    server.admin.do("PATCH", f"/destinations/{listed['id']}", {"developers": [server.author.name]})
    auth = {"type": "bearer_token", "token_source": "env:MAIL_TOKEN"}
    name = draft(server, route.url, execution=reading(route.url, auth=auth)).name
    yield
    expect(server.author.call(f"{name}/1.0.0"), 200)
    assert route.heard[-1].headers["Authorization"] == "Bearer a-mail-token"


@stored_in("policies_connection")
def a_connection_a_secret_and_a_revocation_that_waits(server, upstream):
    provider, name, agent = connected(server, upstream, expires_in=0)
    route, path = upstream.route(), f"/destinations/{server.allow(upstream.origin)['id']}/secrets/STORED_KEY"
    server.security.do("PUT", path, {"value": "a-stored-secret"})
    shared = server.publish(
        execution=reading(route.url, auth={"type": "bearer_token", "token_source": "env:STORED_KEY"})
    )
    provider.answer, removed = hang_up, provider.connect("leaver")
    server.issuer.do("DELETE", provider.path("leaver"))
    yield
    provider.answer = None
    assert login_in(agent.call(name)) == agent.user
    expect(server.agent.call(shared), 200)
    assert route.heard[0].headers["Authorization"] == "Bearer a-stored-secret"
    server.deployment.sql("UPDATE policies_revocation SET due_at = created_at")
    eventually(lambda: removed["access_token"] in provider.revoked)


@stored_in("skills_app_process")
def a_destination_with_a_queue(server, upstream):
    listed = server.admin.do("POST", "/destinations", {"origin": "https://erp.example", "queue": "internal"})
    yield
    assert server.admin.get(f"/destinations/{listed['id']}")["queue"] == "internal"
    assert "running" in [process["state"] for process in server.admin.get("/workers")["processes"]]


@stored_in("skills_app_review")
def a_release_that_is_half_reviewed(server, upstream):
    version = draft(server, upstream.route().url).staged()
    version.rollout(testers={"users": ["王芳"]}, staging_ratio=0)
    server.override(version.name, max_retries=2)
    yield
    assert [server.agent.call(version.name, user=user).status_code for user in ("王芳", "李雷")] == [200, 404]
    expect(version.review(server.owner, "owner"), 201)
    expect(version.move(server.owner, "active", waive_traffic=True, reason="Quiet."), 200)


@stored_in("skills_app_ramp")
def a_ramp_and_its_totals(server, upstream):
    version, users = two_active(server, upstream), [f"u{number}" for number in range(12)]
    version.rollout(gate={"min_calls": 30, "p95_ms": None}, ramp={"steps": [0.5, 1], "hold": "1s"})

    def served():
        replies = (expect(server.agent.call(version.name, user=user), 200) for user in users)
        return [reply["execution_metadata"]["skill_version"] for reply in replies]

    before = served()
    yield
    assert (version.rollout()["traffic_ratio"], served()) == (0.5, before)
    eventually(lambda: server.agent.call(version.name, user=unique("user")).ok and not version.rollout()["ramp"])
    assert (version.rollout()["traffic_ratio"], set(served())) == (1, {"1.1.0"})


@stored_in("skills_app_shadowtotals")
def shadows_with_a_sample_and_a_guarantee(server, upstream):
    guarantees = [{"name": "positive", "holds": "output.price > 0"}]
    pair = Pair(server, upstream, {"price": 1}, {"price": 2, "a": 1}, guarantees=guarantees, shadow={"ignore": ["a"]})
    pair.call()
    before = pair.report(1), pair.samples()
    server.until_chained()
    yield
    assert (pair.report(), pair.samples()) == before
    assert [each["held"] for each in server.admin.get(f"/skills/{pair.name}")["guarantees"]] == [1, 1]


@stored_in("skills_app_spending")
def a_half_spent_budget(server, upstream):
    server.budget(name := server.publish(), 100)
    expect(server.agent.call(name, {"price": 50}, user="李雷"), 200)
    yield
    assert [server.agent.call(name, {"price": price}, user="李雷").status_code for price in (50.01, 50)] == [429, 200]


@stored_in("policies_detector")
def a_detector_a_mask_and_what_was_found(server, upstream):
    server.security.do("POST", "/detectors", {"name": "工号", "pattern": "EMP-[0-9]+"})
    part, mail, agent = writer(server, upstream, {"who": "EMP-7"}), writer(server, upstream), server.agent
    server.rule(part.name, "mask", phase="result", mask={"kinds": ["工号"]})
    server.rule(mail.name, when='history.exists(h, "工号" in h.found.output)')
    expect(agent.call(part.name, context=part.name), 200)
    server.until_chained()
    yield
    assert expect(agent.call(part.name), 200)["data"] == {"who": "[REDACTED]"}
    expect(agent.call(mail.name, context=part.name), 403, "POLICY_DENIED")
    assert part.name in visit(server.security).text("#found")


@stored_in("skills_app_toolset")
def a_toolset_and_its_grants(server, upstream):
    named, tagged, agents = server.publish(), server.publish(tags=["客服"]), [server.account("agent") for _ in "12"]
    group = server.admin.do("POST", "/groups", {"name": unique("group"), "members": [agents[0].name]})["name"]
    server.security.do("POST", "/toolsets", {"name": "support", "skills": [named], "tags": ["客服"]})
    for holder in ({"group": group}, {"account": agents[1].name}):
        server.security.do("POST", "/toolsets/support/grants", holder)
    yield
    assert {agent.call(name).status_code for agent in agents for name in (named, tagged)} == {200}


@stored_in("skills_app_filecontent")
def a_package(server, upstream):
    contents = package(name := new_name(), files={"empty": b"", "every byte": bytes(range(256)) * 40})
    published(server, server.agent, contents)
    yield
    assert {path: server.agent.request("GET", f"/skills/{name}/files/{path}").content for path in contents} == contents


@stored_in("skills_app_invalidation")
def a_profile_that_changes_again(server, upstream):
    server.rule(name := server.publish(), when="user.internal")
    server.issuer.do("PUT", "/users/赵敏", {"internal": True})
    yield
    expect(server.agent.call(name, user="赵敏"), 403)
    server.issuer.do("PUT", "/users/赵敏", {"internal": False})
    expect(server.agent.call(name, user="赵敏"), 200)


@stored_in("skills_app_throttledtotal")
def a_flood_and_a_sample(server, upstream):
    name, agent = server.publish(input_schema=object_schema(["id"])), server.account("agent")
    server.grant(name, agent)
    first, total = agent.call(name, large := {"text": "长" * 150_000}), f'requests_total{{agent="{agent.name}"}} 1.0'
    eventually(lambda: agent.call(name, large).status_code == 429)
    eventually(lambda: total in server.admin.request("GET", "/metrics").text)
    yield
    assert total in server.admin.request("GET", "/metrics").text
    assert server.record(first)["samples"] == ["input"]


@stored_in("policies_consent")
def a_consent_token_and_a_profile(server, upstream):
    name = server.publish(security_requirements=[{"user_consent": "mail"}])
    server.issuer.do("PUT", "/users/韩梅", {"access_level": "gold", "language": "zh", "attributes": {"team": "销售"}})
    server.rule(name, when='user.access_level != "gold" || input.n > consent.constraints.most')
    token, revoked = server.consent("韩梅", "mail", constraints={"most": 3})["token"], server.consent("韩梅", "mail")
    server.issuer.do("DELETE", f"/consents/{revoked['id']}")
    yield
    assert [server.agent.call(name, {"n": n}, token=token).status_code for n in (3, 4)] == [200, 403]
    expect(server.agent.call(name, {"n": 3}, token=revoked["token"]), 403, "CONSENT_REQUIRED")


@stored_in("skills_app_reservation")
def a_held_call_with_its_secret_and_its_share_of_a_budget(server, upstream):
    mail, given = writer(server, upstream), {"to": "李雷", "password": "hunter2hunter2", "price": 7}
    server.rule(mail.name, "require_approval")
    server.budget(mail.name, 10)
    call_id = id_of(expect(server.agent.call(mail.name, given), 202))
    yield
    expect(server.agent.call(mail.name, {"price": 4}), 429, "BUDGET_EXCEEDED")
    server.owner.do("POST", f"/calls/{call_id}/decision", {"decision": "approve"})
    expect(server.agent.collect(call_id), 200)
    assert [heard.json for heard in mail.heard] == [given]


@stored_in("skills_app_stepresult")
def a_workflow_that_waits_between_its_steps(server, upstream):
    first, second = writer(server, upstream, {"id": 7}), writer(server, upstream)
    server.rule(second.name, "require_approval")
    name = server.publish(execution=flow(first.step("first"), second.step(id="{{ $.first.id }}")))
    call_id = id_of(expect(server.agent.call(name), 202))
    yield
    server.owner.do("POST", f"/calls/{call_id}/decision", {"decision": "approve"})
    expect(server.agent.collect(call_id), 200)
    assert (len(first.heard), [heard.json for heard in second.heard]) == (1, [{"id": 7}])


@stored_in("skills_app_stepresult")
def a_workflow_whose_step_names_no_version(server, upstream):
    part = writer(server, upstream, {"from": "1.0.0"})
    name = server.publish(execution=flow(part.step("it")))
    server.publish(part.name, version="2.0.0", execution=writing((newer := upstream.route()).url))
    yield
    server.owner.do("PATCH", f"/skills/{part.name}/rollout", {"traffic_ratio": 1})
    assert (expect(server.agent.call(name), 200)["data"], newer.heard) == ({"it": {"from": "1.0.0"}}, [])


@stored_in("policies_account")
def a_deactivated_person(server, upstream):
    person, name = server.account("owner", user_source="fixed", user="王五"), server.publish()
    server.admin.do("PATCH", f"/accounts/{person.name}", {"active": False})
    yield
    expect(server.agent.call(name, user="王五"), 403, "USER_INACTIVE")


@stored_in("skills_app_version")
def a_manifest_that_meant_to_be_strict(server, upstream):
    """Registers a misspelled requirement if the release is old enough to accept it, and otherwise the right one."""
    fields = {"input_schema": {"properties": {"to": {}}}, "execution": writing(upstream.route().url)}
    misspelled = manifest(security_requirements=[{"consent": "mail"}, {"data_retension": "7d"}], **fields)
    if not server.author.api("POST", "/skills", misspelled).ok:
        server.author.do("POST", "/skills", misspelled | {"security_requirements": [{"user_consent": "mail"}]})
    server.force(name := misspelled["name"])
    server.grant(name)
    yield
    assert "unenforced" not in [each["code"] for each in server.admin.get(f"/skills/{name}/versions/1.0.0")["findings"]]
    expect(server.agent.call(name), 403, "CONSENT_REQUIRED")
    token = server.consent("u1", "mail")["token"]
    assert [server.agent.call(name, {field: 1}, token=token).status_code for field in ("to", "bcc")] == [200, 400]


@stored_in("policies_rule")
def a_held_call_that_a_later_rule_denies(server, upstream):
    mail = writer(server, upstream)
    server.rule(mail.name, "require_approval")
    call_id = id_of(expect(server.agent.call(mail.name), 202))
    server.rule(mail.name)
    yield
    server.owner.do("POST", f"/calls/{call_id}/decision", {"decision": "approve"})
    expect(server.agent.collect(call_id), 403, "POLICY_DENIED")
    assert mail.heard == []


@stored_in("skills_app_callpayload")
def a_reply_that_has_more_than_its_record(server, upstream):
    part = writer(server, upstream, {"hello": "Han Mei"}, input_schema={"properties": {"to": {"x-sensitive": True}}})
    call_id = id_of(expect(server.agent.call(part.name, {"to": "Han Mei"}), 200))
    yield
    assert expect(server.agent.collect(call_id), 200)["data"] == {"hello": "Han Mei"}
    stored_id = call_id if server.deployment.postgres else call_id.replace("-", "")
    server.deployment.sql("UPDATE skills_app_callpayload SET sealed = '' WHERE call_id = %s", stored_id)
    expect(server.agent.collect(call_id), 410, "RESULT_EXPIRED")


@stored_in("skills_app_drift")
def an_mcp_tool_that_has_become_destructive(server, upstream):
    route = upstream.route(scripted := Scripted(tool("find", annotations={"readOnlyHint": True})))
    import_tools(server, route.url, prefix="files")
    scripted.pages[None]["tools"] = [tool("find", annotations={"destructiveHint": True})]
    eventually(lambda: server.owner.get("/skills/files_find/rollout")["drift"])
    # The MCP server fails until the stored data has been compared, so that no drift check changes that data.
    route.replies[:] = [UpstreamReply(status=500)]
    yield
    route.replies[:] = [scripted]
    eventually(lambda: not server.owner.get("/skills/files_find")["enabled"])


@stored_in("skills_app_idempotencykey")
def idempotency_keys_and_an_unknown_outcome(server, upstream):
    mail = writer(server, upstream, {"id": 1}, hang_up)
    sent, unknown = (server.agent.call(mail.name, user="李雷", key=key).json() for key in ("sent", "unknown"))
    yield
    assert [server.agent.call(mail.name, user="李雷", key=key).json() for key in ("sent", "unknown")] == [sent, unknown]
    server.owner.do("POST", f"/calls/{id_of(unknown)}/settlement", {"outcome": "took_effect"})
    assert len(mail.heard) == 2


@stored_in("skills_app_import")
def an_import(server, upstream):
    route, described = upstream.route(), document({"/pets": {"get": operation("list", parameters=[parameter("kind")])}})
    release_import(server, import_document(server, described, route.url, "pets"))
    yield
    expect(server.agent.call("pets_list", {"kind": "cat"}), 200)
    assert route.heard[-1].rest == "/pets?kind=cat"
    assert import_document(server, described, route.url, "pets")["skipped"] == []


@stored_in("skills_app_importjob")
def a_job_with_a_refusal_and_an_interrupted_one(server, upstream):
    batch = import_document(server, document({"/a": {"get": operation("a")}}), upstream.route().url, "jobs")
    path = f"/imports/{batch['id']}"
    expect(server.admin.api("POST", f"{path}/status", {"status": "active"}), 409)
    refused = f"{path}/jobs/{server.admin.get(f'{path}/jobs')['results'][0]['id']}"
    before, interrupted = server.admin.get(refused), interrupted_grant(server, batch["id"], server.agent)
    yield
    assert (server.admin.get(refused), len(before["result"]["refused"])) == (before, 1)
    assert server.security.do("POST", f"{path}/jobs/{interrupted}/resume")["result"]["done"] == ["jobs_a@1.0.0"]


@stored_in("skills_app_importitem")
def imported_schemas_that_their_upstreams_do_not_keep_to(server, upstream):
    """The imported versions, and an edited copy of one, pass the result. One that a person wrote still fails it."""
    schema, data = object_schema(["owner"], owner={"type": "string"}), {"owner": None}
    replies = {"200": {"description": "Done.", "content": {"application/json": {"schema": schema}}}}
    route = upstream.route(UpstreamReply(data))
    name = released(server, document({"/": {"get": operation("list", responses=replies)}}), route)["list"]
    server.author.do("POST", "/skills", manifest_of(server, name) | {"version": "1.1.0", "title": "Edited"})
    server.force(name, "1.1.0")
    scripted = Scripted(tool("find", outputSchema=schema), result={"content": [], "structuredContent": data})
    prefix = import_tools(server, upstream.route(scripted).url)
    written = server.publish(execution=reading(route.url), output_schema=schema)
    yield
    for each in (f"{name}/1.0.0", f"{name}/1.1.0", f"{prefix}_find"):
        reply = expect(server.agent.call(each), 200)
        assert (reply["data"], reply["execution_metadata"]["output_mismatch"][0]["path"]) == (data, "/owner")
    expect(server.agent.call(written), 502, "OUTPUT_INVALID")


@stored_in("skills_app_callpayload")
def an_mcp_result_with_a_block_beside_its_data(server, upstream):
    result = {"content": [text("Found one.")], "structuredContent": {"n": 1}}
    name = server.publish(
        execution={"method": "mcp", "endpoint": upstream.route(Scripted(result=result)).url, "tool": "do"}
    )
    reply = expect(server.agent.call(name), 200)
    yield
    assert expect(server.agent.collect(id_of(reply)), 200) == reply
    collected = call_tool(server.agent, "skillward_result", {"call_id": id_of(reply)})
    assert (collected["content"][-1], collected["structuredContent"]) == (text("Found one."), {"n": 1})


@stored_in("skills_app_drift")
def an_mcp_tool_that_has_drifted(server, upstream):
    import_tools(server, upstream.route(scripted := Scripted(tool("send"))).url, prefix="mail")
    scripted.pages[None]["tools"] = [tool("send", description="Other words.")]
    eventually(lambda: server.owner.get("/skills/mail_send/rollout")["drift"])
    yield
    assert expect(server.agent.call("mail_send"), 200)["execution_metadata"]["skill_version"] == "1.0.0"


@stored_in("skills_app_delivery")
def an_open_breaker_and_a_channel_with_its_secret(server, upstream):
    hook, name = upstream.route(), server.publish()
    channel = {"name": "值班", "kind": "webhook", "url": hook.url, "language": "en", "enabled": "on"}
    # A channel of a release that had no alerts about queues gets them with the upgrade.
    kinds = ["breaker", "queue"] if "skills_app_queueoutage" in server.deployment.tables() else ["breaker"]
    shown = Session(server.admin).post("skills_app/channel/add/", channel | {"alert_kinds": kinds}).text
    server.breaker(name, "open")
    eventually(lambda: server.deployment.sql("SELECT 1 FROM skills_app_delivery WHERE due_at IS NULL"))
    yield
    expect(server.agent.call(name), 503, "CIRCUIT_OPEN")
    server.breaker(name, "closed")
    # After a move to the scaled mode, the channel may also hear of a queue that has no worker.
    (closed,) = eventually(lambda: [each for each in hook.heard[1:] if name.encode() in each.body])
    alert = Webhook(re.search(r"whsec_[\w+/=]+", shown)[0]).verify(closed.body, dict(closed.headers))
    assert alert["data"]["title"].endswith("closed")
    assert "queue" in str(server.deployment.sql("SELECT alert_kinds FROM skills_app_channel WHERE name = '值班'"))


@stored_in("skills_app_archivefile")
def an_archived_call_that_a_rule_remembers(server, upstream):
    earlier, later, deployment = server.publish(), server.publish(), server.deployment
    server.rule(later, when=f'history.exists(h, h.skill_name == "{earlier}")')
    call_id = id_of(expect(server.agent.call(earlier, user="archived", context="old"), 200))
    server.security.do("DELETE", "/users/archived")
    server.until_chained()
    done(deployment.archive())
    expect(server.agent.call(earlier), 200)
    yield
    assert "archived" in expect(server.security.api("GET", f"/calls/{call_id}"), 404)["error_message"]
    assert call_id in done(server.deployment.run("audit", "export", "--calls", "--id", call_id))
    expect(server.agent.call(later, user="archived", context="old"), 403, "POLICY_DENIED")


@stored_in("skills_app_erasure")
def an_erasure_that_was_interrupted(server, upstream):
    reply = server.agent.call(server.publish(), {"a": 1}, user="half erased")
    # No request leaves such a row behind. Its time keeps the job away until after the upgrade.
    row = f"'half erased', '{'f' * 32}', '2999-01-01 00:00:00'"
    server.deployment.sql(f"INSERT INTO skills_app_erasure (user_id, below, continued_at) VALUES ({row})")
    yield
    server.deployment.sql("UPDATE skills_app_erasure SET continued_at = '2020-01-01 00:00:00'")
    eventually(lambda: server.record(reply)["input"] is None)


@stored_in("skills_app_callpayload")
def a_running_write_and_one_that_is_queued_behind_it(server, upstream):
    """This comes last, because its upstream withholds a reply until after the upgrade."""
    route = upstream.route(held := Held(), UpstreamReply())
    name = server.publish(execution=writing(route.url, max_concurrency=1, **LONG_TIMEOUT))
    running, queued = (server.agent.call_async(name, {"n": n}) for n in (1, 2))
    eventually(lambda: route.heard)
    yield
    held.release()
    expect(server.agent.collect(running), 502, "OUTCOME_UNKNOWN")
    expect(server.agent.collect(queued), 200)
    assert [heard.json for heard in route.heard] == [{"n": 1}, {"n": 2}]
