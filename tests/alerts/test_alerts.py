"""Alerts, from what raises them to what each kind of channel receives."""

import contextlib
import email
import email.policy
import re
from datetime import UTC, datetime, timedelta

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from standardwebhooks import Webhook

from tests.harness import eventually, free_port, unique
from tests.harness.clients import expect, id_of, reading, writing
from tests.harness.forms import Session
from tests.harness.pages import visit
from tests.harness.releasing import draft, two_active
from tests.harness.showcase import MARKUP
from tests.harness.tooling import Scripted, import_tools, tool
from tests.harness.upstream import UpstreamReply, hang_up

KINDS = ["invalid_input", "breaker", "rollback", "drift", "forced", "review", "call"]
CHANNELS = "skills_app/channel"
WECOM_OK = UpstreamReply({"errcode": 0, "errmsg": "ok"})


@pytest.fixture(scope="module")
def server(servers, postgres, upstream):
    with servers.serving(postgres, DRIFT_SECONDS=1) as started:
        started.session = Session(started.admin)
        yield started
        assert "Traceback" not in started.deployment.logs()


def add_channel(server, kind, url, *alert_kinds, **fields):
    given = {"name": unique(kind), "kind": kind, "url": url, "language": "en", "enabled": "on"}
    return server.session.post(f"{CHANNELS}/add/", given | {"alert_kinds": alert_kinds or KINDS} | fields)


class Hook:
    def __init__(self, server, upstream, *alert_kinds, replies=()):
        self.route = upstream.route(*replies)
        shown = add_channel(server, "webhook", self.route.url, *alert_kinds).text
        self._verifier = Webhook(re.search(r"whsec_[\w+/=]+", shown)[0])

    def about(self, skill, count=1):
        """Waits for that many, and checks each one's signature."""

        def heard():
            alerts = [self._verifier.verify(each.body, dict(each.headers)) for each in self.route.heard]
            found = [alert["data"] | {"type": alert["type"]} for alert in alerts if alert["data"]["skill"] == skill]
            return len(found) >= count and found

        return eventually(heard)


@pytest.mark.both_modes
def test_a_breaker_that_opens_and_closes_is_told_once_each_with_a_link_to_its_page(server, upstream):
    hook, route = Hook(server, upstream, "breaker"), upstream.route(UpstreamReply(status=500))
    name = server.publish(execution=reading(route.url, max_retries=0))
    server.agent.at_once(12, lambda client: client.call(name))
    hook.about(name)
    server.breaker(name, "closed")
    opened, closed = hook.about(name, 2)
    assert (opened["title"], closed["title"]) == tuple(
        f"The breaker of {name}@1.0.0 is {s}" for s in ("open", "closed")
    )
    assert opened["url"].startswith(f"{server.url}/admin/")
    assert f"{name}@1.0.0" in server.session.http.get(opened["url"]).text


@pytest.mark.both_modes
@pytest.mark.slow
def test_reviews_forced_releases_and_waiting_calls_are_told(server, upstream):
    hook, version = Hook(server, upstream), draft(server, upstream.route().url)
    for _ in range(2):
        server.author.api("POST", f"{version.path}/review-request", {})
    hook.about(version.name)
    version.staged()
    hook.about(version.name, 2)
    server.force(version.name)
    server.rule(version.name, "require_approval")
    held = id_of(expect(server.agent.call(version.name), 202))
    alerts = hook.about(version.name, 4)
    assert sorted(alert["type"] for alert in alerts) == ["alert.call", "alert.forced", "alert.review", "alert.review"]
    assert any(alert["url"].endswith(f"/call/{held}/change/") for alert in alerts)
    assert all(server.session.http.get(alert["url"]).status_code == 200 for alert in alerts)

    doubtful = server.publish(execution=writing(upstream.route(hang_up).url))
    expect(server.agent.call(doubtful), 502, "OUTCOME_UNKNOWN")
    assert any("may or may not" in alert["title"] for alert in hook.about(doubtful, 2))
    assert len(hook.about(version.name)) == 4


@pytest.mark.both_modes
def test_a_jump_in_validation_failures_is_told_and_a_handful_is_not(server, upstream):
    hook, (few, many) = (
        Hook(server, upstream, "invalid_input"),
        [server.publish(input_schema={"required": ["a"]}) for _ in "ab"],
    )
    for name in [few] * 9 + [many] * 10:
        expect(server.agent.call(name), 400)
    (alert,) = hook.about(many)
    assert alert["detail"] == "10 in 5 minutes, against 0 in the 5 before."
    assert server.session.http.get(alert["url"]).text.count("400 VALIDATION_FAILED") == 10
    assert len(hook.route.heard) == 1


@pytest.mark.slow
def test_an_automatic_rollback_and_drift_are_told(server, upstream):
    hook, version = Hook(server, upstream, "rollback", "drift"), two_active(server, upstream, UpstreamReply(status=404))
    version.rollout(ramp={"steps": [0.5, 1], "hold": "1s"})
    eventually(
        lambda: server.agent.call(version.name, user=unique("user")) is None or version.rollout()["ramp"] is None
    )
    assert [alert["type"] for alert in hook.about(version.name)] == ["alert.rollback"]

    scripted = Scripted(tool("echo"))
    prefix = import_tools(server, upstream.route(scripted).url)
    scripted.pages[None]["tools"][0]["description"] = "Other words."
    hook.about(f"{prefix}_echo")
    listed = scripted.count("tools/list")
    eventually(lambda: scripted.count("tools/list") >= listed + 3)
    assert [alert["type"] for alert in hook.about(f"{prefix}_echo")] == ["alert.drift"]


@pytest.mark.both_modes
@pytest.mark.slow
def test_a_channel_that_fails_is_tried_again_in_order_under_the_same_id_and_holds_up_no_other(server, upstream):
    failing = Hook(server, upstream, "breaker", replies=[UpstreamReply(status=500), UpstreamReply()])
    working, name = Hook(server, upstream, "breaker"), server.publish()
    server.breaker(name, "open")
    failing.about(name)
    server.breaker(name, "closed")
    assert [alert["title"].split()[-1] for alert in failing.about(name, 3)] == ["open", "open", "closed"]
    assert len({heard.headers["webhook-id"] for heard in failing.route.heard}) == 2
    assert len(working.about(name, 2)) == 2


@pytest.mark.slow
def test_a_breakers_alert_is_neither_held_up_nor_overtaken_by_one_that_waits_to_be_tried_again(server, upstream):
    replies = [UpstreamReply(status=500)] * 2 + [UpstreamReply()]
    hook, name = Hook(server, upstream, "breaker", replies=replies), server.publish()
    server.breaker(name, "open")
    retried = "UPDATE skills_app_delivery SET due_at = %s WHERE attempts = 2 AND due_at IS NOT NULL RETURNING 1"
    eventually(lambda: server.deployment.sql(retried, datetime.now(UTC) + timedelta(hours=2)))
    server.breaker(name, "closed")
    assert [alert["title"].split()[-1] for alert in hook.about(name, 4)] == ["open"] * 3 + ["closed"]


@pytest.mark.slow
def test_a_digest_that_failed_is_sent_again_as_one_message(own_server, upstream):
    server, slack = own_server(), upstream.route(UpstreamReply(status=500), UpstreamReply())
    server.session, name = Session(server.admin), server.publish()
    add_channel(server, "slack", slack.url, "breaker")
    server.breaker(name, "open")
    eventually(lambda: len(slack.heard) == 2)
    for state in ("closed", "open", "closed"):
        server.breaker(name, state)
    eventually(lambda: not server.deployment.sql("SELECT 1 FROM skills_app_delivery WHERE due_at IS NOT NULL"))
    sent = len(slack.heard)
    server.deployment.sql("UPDATE skills_app_delivery SET attempts = 1, due_at = %s", datetime.now(UTC))
    eventually(lambda: len(slack.heard) > sent)
    assert "and 3 more" in slack.heard[sent].json["text"]


def test_an_approved_call_whose_outcome_is_then_unknown_is_told_again(server, upstream):
    hook, name = Hook(server, upstream, "call"), server.publish(execution=writing(upstream.route(hang_up).url))
    server.rule(name, "require_approval")
    held = id_of(expect(server.agent.call(name), 202))
    hook.about(name)
    server.deployment.sql("UPDATE skills_app_alert SET at = %s", datetime.now(UTC) - timedelta(minutes=2))
    server.security.do("POST", f"/calls/{held}/decision", {"decision": "approve"})
    assert "may or may not" in hook.about(name, 2)[1]["title"]


def test_a_url_that_cannot_be_used_fails_its_test_with_no_word_of_its_secret(server, upstream):
    add_channel(server, "slack", upstream.route().url.replace("//", "//robot:密码@"), "drift", name="unusable")
    server.session.post((row := server.session.row(CHANNELS, "unusable")) + "test/", {})
    tested = server.session.get(row + "change/")
    assert ("could not be sent" in tested.text, "密码" in tested.text + server.deployment.logs()) == (True, False)


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        self.append((envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)))
        return "250 OK"


@contextlib.contextmanager
def mail_server(password):
    def authenticate(*given):
        return AuthResult(success=given[-1].password.decode() == password, handled=False)

    options = {"authenticator": authenticate, "auth_required": True, "auth_require_tls": False}
    controller = Controller(mailbox := Mailbox(), "127.0.0.1", free_port(), **options)
    controller.start()
    yield controller.port, mailbox
    controller.stop()


@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
def test_markup_and_mentions_stay_text_in_chat_and_mail_and_secrets_are_not_stored_plainly(server, upstream):
    wecom, slack, text = upstream.route(WECOM_OK), upstream.route(), f"{MARKUP} <!channel> <@all>"
    with mail_server("mail/secret") as (port, mailbox):
        add_channel(server, "wecom", f"{wecom.url}?key=robot-secret", "breaker", language="zh-hans")
        add_channel(server, "slack", f"{slack.url}/slack-secret", "breaker")
        people = {"sender": "skillward@example.com", "recipients": "a@example.com，b@example.com"}
        add_channel(server, "email", f"smtp://robot:mail%2Fsecret@127.0.0.1:{port}", "breaker", **people)
        name = server.publish(title=text)
        server.owner.do(
            "POST", f"/skills/{name}/versions/1.0.0/breaker", {"state": "open", "reason": "a\r\nBcc: x@y.z"}
        )
        eventually(lambda: wecom.heard and slack.heard and mailbox)

    said = wecom.heard[0].json["text"]["content"]
    assert (wecom.heard[0].rest, "<" in said, "熔断" in said, server.url in said) == (
        "?key=robot-secret",
        False,
        True,
        True,
    )
    words, link = (block["text"] for block in slack.heard[0].json["blocks"])
    assert (words["type"], "<" in words["text"] + slack.heard[0].json["text"]) == ("plain_text", False)
    assert "&lt;!channel&gt;" in words["text"]
    assert link["text"].startswith(f"<{server.url}/admin/")
    ((recipients, mail),) = mailbox
    assert (recipients, mail.get_content_type(), mail["Bcc"]) == (
        ["a@example.com", "b@example.com"],
        "text/plain",
        None,
    )
    assert text in mail.get_content()
    kept = server.deployment.stored_bytes() + server.deployment.logs().encode()
    assert not re.search(rb"robot-secret|slack-secret|mail(%2F|/)secret|whsec_", kept)


@pytest.mark.parametrize(
    ("kind", "url", "fields", "cause"),
    [
        ("slack", "hooks.slack.com/services/x", {}, "not a URL for this kind"),
        ("email", "https://example.com", {}, "not a URL for this kind"),
        ("email", "smtp://example.com", {"sender": "a@example.com", "recipients": "b"}, "not an email address"),
    ],
)
def test_a_channel_that_could_not_work_is_refused_with_the_cause(server, kind, url, fields, cause):
    refused = add_channel(server, kind, url, **fields)
    assert (refused.status_code, cause in refused.text) == (400, True)


def test_an_admin_adds_a_channel_and_its_test_button_says_what_happened(server, upstream):
    route, page = upstream.route(UpstreamReply({"errcode": 93000}), WECOM_OK), visit(server.admin)
    page.goto(f"/admin/{CHANNELS}/add/")
    page.fill(name="值班群", url=f"{route.url}?key=robot-secret")
    for kind in KINDS[1:]:
        page.check(kind, False)
    page.press("Save")
    page.press("Send a test")
    page.shows("The test is not sent. WeCom refused it with the code 93000.")
    page.press("Edit")
    assert "robot-secret" not in page.source
    page.press("Save")
    page.press("Send a test")
    page.shows("The test is sent.", "root is testing the channel 值班群")
    assert [heard.rest for heard in route.heard] == ["?key=robot-secret"] * 2
    page.press("Delete")
    page.press("Delete")
    actions = [event["action"] for event in server.admin.get("/events", target="值班群")["results"]]
    assert actions[::-1] == [f"channel.{each}" for each in ("created", "tested", "updated", "tested", "deleted")]


def test_only_admins_change_channels_and_only_auditors_too_read_them(server, upstream):
    add_channel(server, "slack", upstream.route().url, "drift", name="guarded")
    row = server.session.row(CHANNELS, "guarded")
    for role in ("auditor", "security", "owner", "author"):
        session = Session(server.account(role, signs_in=True))
        assert {session.get(path).status_code for path in (f"{CHANNELS}/", f"{row}change/")} == {
            200 if role == "auditor" else 403
        }
        forms = [f"{CHANNELS}/add/", *(f"{row}{form}/" for form in ("edit", "test", "delete"))]
        assert {session.post(path, {}).status_code for path in forms} == {403}
