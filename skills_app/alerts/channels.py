"""Sends one notice to one channel, escaped so that the channel reads none of its text as markup or as a mention."""

import asyncio
import base64
import contextlib
import hmac
import html
import json
import smtplib
import socket
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import unquote, urlsplit

from django.core.mail import EmailMessage
from django.core.mail.backends.smtp import EmailBackend
from django.utils import timezone
from yarl import URL

from policies.destinations import is_link_local
from skills_app.formats.jsontext import to_json
from skills_app.infra.encryption import decrypt
from skills_app.infra.outbound import BrokenExchangeError, NotConnectedError, Outbound, ReplyTooLargeError
from skills_app.messages import msg, shorten
from skills_app.models import Channel, ChannelKind

SEND_TIMEOUT_SECONDS = 10
SECRET_PREFIX = "whsec_"
MAIL_PORTS = {"smtp": 25, "smtp+tls": 587, "smtps": 465}
# WeCom accepts at most 2,048 bytes, and a Chinese character takes three.
_MAX_TITLE_LENGTH, _MAX_DETAIL_LENGTH = 160, 380
_MAX_REPLY_LENGTH = 100_000
_FULL_WIDTH_BRACKETS = str.maketrans("<>", "＜＞")


class NotSentError(Exception):
    """A notice could not be sent. The message never quotes the channel's URL, which may hold a credential."""


@dataclass(frozen=True)
class Notice:
    id: str
    kind: str
    skill: str
    at: datetime
    title: str
    detail: str
    url: str

    @property
    def text(self) -> str:
        """Returns the title, the detail and the alert's time, which matters because a retry can arrive hours later."""
        when = f"{timezone.localtime(self.at):%Y-%m-%d %H:%M:%S %Z}"
        lines = (shorten(self.title, _MAX_TITLE_LENGTH), shorten(self.detail, _MAX_DETAIL_LENGTH), when)
        return "\n".join(filter(None, lines))


async def send(channel: Channel, notice: Notice, outbound: Outbound) -> None:
    if channel.kind == ChannelKind.EMAIL:
        return await asyncio.to_thread(_send_email, channel, notice)
    body = to_json(_BODIES[ChannelKind(channel.kind)](notice)).encode()
    headers = {"Content-Type": "application/json"}
    if channel.kind == ChannelKind.WEBHOOK:
        headers |= _signature_headers(notice.id, body, decrypt(channel.sealed_signing_secret))
    answer = await _post(outbound, decrypt(channel.sealed_url), headers, body)
    if channel.kind == ChannelKind.WECOM:
        _check_wecom_answer(answer)
    return None


def _wecom_body(notice: Notice) -> dict[str, Any]:
    # WeCom reads <@name> as a mention even in plain text, and has no way to escape it.
    return {"msgtype": "text", "text": {"content": f"{notice.text.translate(_FULL_WIDTH_BRACKETS)}\n{notice.url}"}}


def _slack_body(notice: Notice) -> dict[str, Any]:
    text, link = (html.escape(each, quote=False) for each in (notice.text, notice.url))
    parts = ({"type": "plain_text", "text": text, "emoji": False}, {"type": "mrkdwn", "text": f"<{link}>"})
    return {"text": text, "mrkdwn": False, "blocks": [{"type": "section", "text": part} for part in parts]}


def _webhook_body(notice: Notice) -> dict[str, Any]:
    data = {"skill": notice.skill or None, "title": notice.title, "detail": notice.detail, "url": notice.url}
    return {"type": f"alert.{notice.kind}", "timestamp": notice.at.isoformat(), "data": data}


_BODIES = {ChannelKind.WECOM: _wecom_body, ChannelKind.SLACK: _slack_body, ChannelKind.WEBHOOK: _webhook_body}


def _signature_headers(notice_id: str, body: bytes, secret: str) -> dict[str, str]:
    """Returns the headers that sign the body, as the Standard Webhooks specification defines them."""
    moment, key = str(int(time.time())), base64.b64decode(secret.removeprefix(SECRET_PREFIX))
    signature = base64.b64encode(hmac.digest(key, f"{notice_id}.{moment}.".encode() + body, "sha256")).decode()
    return {"webhook-id": notice_id, "webhook-timestamp": moment, "webhook-signature": f"v1,{signature}"}


async def _post(outbound: Outbound, url: str, headers: dict[str, str], body: bytes) -> bytes:
    limits: dict[str, Any] = {
        "connect_seconds": SEND_TIMEOUT_SECONDS,
        "max_bytes": _MAX_REPLY_LENGTH,
        "ca_certificates": "",
    }
    try:
        async with asyncio.timeout(SEND_TIMEOUT_SECONDS):
            reply = await outbound.request("POST", str(URL(url)), headers=headers, body=body, **limits)
    except NotConnectedError as error:
        raise NotSentError(msg("It cannot be reached: {why}.", why=error.args[0])) from None
    except (TimeoutError, BrokenExchangeError, ReplyTooLargeError):
        raise NotSentError(msg("It gave no whole answer.")) from None
    if not 200 <= reply.status < 300:
        raise NotSentError(msg("It answered {status}.", status=reply.status))
    return reply.body


def _check_wecom_answer(answer: bytes) -> None:
    """Raises NotSentError unless the body reports success, since WeCom answers 200 even to a wrong key."""
    code = None
    with contextlib.suppress(ValueError, LookupError, TypeError):
        code = int(json.loads(answer)["errcode"])
    if code is None:
        raise NotSentError(msg("Its answer is not a WeCom robot's."))
    if code:
        raise NotSentError(msg("WeCom refused it with the code {code}.", code=code))


def _send_email(channel: Channel, notice: Notice) -> None:
    server = urlsplit(decrypt(channel.sealed_url))
    connection = EmailBackend(
        server.hostname,
        server.port or MAIL_PORTS[server.scheme],
        unquote(server.username or ""),
        unquote(server.password or ""),
        use_tls=server.scheme == "smtp+tls",
        use_ssl=server.scheme == "smtps",
        timeout=SEND_TIMEOUT_SECONDS,
    )
    subject, headers = f"[Skillward] {' '.join(notice.title.split())}", {"Message-ID": f"<{notice.id}@skillward>"}
    body = "\n\n".join(filter(None, (notice.title, notice.detail, notice.url)))
    try:
        if any(is_link_local(str(address[0])) for *_, address in socket.getaddrinfo(server.hostname, None)):
            raise NotSentError(msg("It cannot be reached: {why}.", why=msg("its address is link-local")))
        EmailMessage(subject, body, channel.sender, channel.recipients, connection=connection, headers=headers).send()
    except smtplib.SMTPResponseException as error:
        raise NotSentError(msg("It answered {status}.", status=error.smtp_code)) from None
    except (OSError, ValueError) as error:
        raise NotSentError(msg("The mail could not be handed over ({why}).", why=type(error).__name__)) from None
