"""Changes to alert channels. Only admins may make them, since a channel's host need not be an allowed destination."""

import base64
import secrets
from collections.abc import Sequence
from copy import copy
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from yarl import URL

from policies.models import Actor
from policies.roles import RolePermission
from skills_app.alerts.channels import MAIL_PORTS, SECRET_PREFIX
from skills_app.alerts.raising import ADMIN_PATH
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import change
from skills_app.infra import clock
from skills_app.infra.encryption import encrypt
from skills_app.messages import msg, shorten
from skills_app.models import Alert, AlertKind, Channel, ChannelKind, Delivery, DeliveryState
from skills_app.rights import require_permission

_AUDITED_FIELDS = ("name", "kind", "enabled", "alert_kinds", "language", "host", "sender", "recipients")


def _audited_values(channel: Channel) -> dict[str, Any]:
    return {name: getattr(channel, name) for name in _AUDITED_FIELDS}


def _host_of(kind: str, url: str) -> str:
    is_mail = kind == ChannelKind.EMAIL
    example = "smtp+tls://USER:PASSWORD@HOST" if is_mail else "https://HOST/PATH"
    refusal = invalid("url", msg("That is not a URL for this kind of channel."), msg("Write it as {it}", it=example))
    try:
        parsed = URL(url)
    except ValueError:
        raise refusal from None
    if not parsed.host or parsed.scheme not in (MAIL_PORTS if is_mail else ("http", "https")) or len(url.split()) > 1:
        raise refusal
    if is_mail and (parsed.path not in ("", "/") or parsed.query or parsed.fragment):
        fix = msg("Percent-encode any / ? # in a password.")
        raise invalid("url", msg("A mail server's URL ends at its port."), fix)
    return parsed.host


def _check_addresses(field: str, addresses: Sequence[str]) -> None:
    for address in addresses or [""]:
        try:
            validate_email(address)
        except ValidationError:
            problem = msg("{text!r} is not an email address.", text=shorten(address, 80))
            raise invalid(field, problem, msg("Write it as {it}", it="name@example.com")) from None


def save_channel(*, actor: Actor, channel: Channel, url: str, **fields: Any) -> str | None:
    """Saves a channel, keeping its URL if `url` is empty. Returns a webhook's signing secret, on creation only."""
    require_permission(actor, RolePermission.EDIT_CHANNELS)
    before, secret = _audited_values(channel) if channel.pk else None, None
    channel = copy(channel) if channel.pk else channel  # A refused edit must leave the caller's row as it is stored.
    for name, value in fields.items():
        setattr(channel, name, value)
    if url or not channel.pk:
        channel.host, channel.sealed_url = _host_of(channel.kind, url), encrypt(url)
    if channel.kind == ChannelKind.EMAIL:
        _check_addresses("sender", [channel.sender])
        _check_addresses("recipients", channel.recipients)
    elif channel.kind == ChannelKind.WEBHOOK and not channel.pk:
        secret = SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
        channel.sealed_signing_secret = encrypt(secret)
    with change(actor) as current:
        if Channel.objects.filter(name=channel.name).exclude(pk=channel.pk).exists():
            raise invalid("name", msg("Another channel has that name."), msg("Choose another name."))
        channel.save()
        if not channel.enabled:
            channel.deliveries.filter(state=DeliveryState.PENDING).update(state=DeliveryState.FAILED, due_at=None)
        elif url:
            channel.deliveries.filter(state=DeliveryState.PENDING, attempts__gt=0).update(due_at=clock.now())
        after = _audited_values(channel) | ({"url_changed": True} if before and url else {})
        current.record("channel.updated" if before else "channel.created", channel, before, after)
    return secret


def delete_channel(*, actor: Actor, channel: Channel) -> None:
    require_permission(actor, RolePermission.EDIT_CHANNELS)
    with change(actor) as current:
        current.record("channel.deleted", channel, _audited_values(channel))
        channel.delete()


def test_channel(*, actor: Actor, channel: Channel) -> Delivery:
    """Queues a test alert. A worker sends it like any other alert, but does not retry it."""
    require_permission(actor, RolePermission.EDIT_CHANNELS)
    title = msg("{name} is testing the channel {channel}", name=actor.name, channel=channel.name)
    with change(actor) as current:
        current.record("channel.tested", channel)
        alert = Alert.objects.create(kind=AlertKind.TEST.value, title=title, path=ADMIN_PATH)
        return Delivery.objects.create(alert=alert, channel=channel)
