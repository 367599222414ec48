from uuid import uuid4

from django.db import models
from django.utils.translation import gettext_lazy as _

from skills_app.infra import clock
from skills_app.messages import translated
from skills_app.models.wording import MessageField


class AlertKind(models.TextChoices):
    INVALID_INPUT = "invalid_input", _("Validation failures jump")
    FLOOD = "flood", _("An agent is throttled for its refusals")
    BREAKER = "breaker", _("A breaker opens or closes")
    ROLLBACK = "rollback", _("A ramp rolls back")
    DRIFT = "drift", _("An MCP tool changes")
    FORCED = "forced", _("A release is forced")
    REVIEW = "review", _("A review waits")
    CALL = "call", _("A call waits for a person")
    QUEUE = "queue", _("No worker serves a queue")
    RESTORE = "restore", _("A backup is restored")
    ARCHIVE = "archive", _("Old calls cannot be archived")
    TEST = "test", _("A test")


class ChannelKind(models.TextChoices):
    WECOM = "wecom", _("WeCom")
    SLACK = "slack", _("Slack")
    EMAIL = "email", _("Email")
    WEBHOOK = "webhook", _("Signed webhook")


class DeliveryState(models.TextChoices):
    PENDING = "pending", _("pending")
    SENT = "sent", _("sent")
    FAILED = "failed", _("failed")


class Channel(models.Model):
    name = models.CharField(_("name"), max_length=100, unique=True)
    kind = models.CharField(_("kind"), max_length=16, choices=ChannelKind)
    enabled = models.BooleanField(_("enabled"), default=True)
    alert_kinds = models.JSONField(_("alerts"), default=list)
    language = models.CharField(_("language"), max_length=16)
    # Both are encrypted. The URL of a chat bot or a mail server holds its credential.
    sealed_url = models.TextField()
    sealed_signing_secret = models.TextField(blank=True)
    host = models.CharField(_("host"), max_length=300)
    sender = models.CharField(max_length=254, blank=True)
    recipients = models.JSONField(default=list)
    # The server's URL as used by the admin who saved the channel. Links begin with it unless a public URL is set.
    admin_url = models.CharField(max_length=300)

    class Meta:
        verbose_name = _("alert channel")
        verbose_name_plural = _("alert channels")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Alert(models.Model):
    # Identifies the event, so that one event never raises two alerts.
    key = models.CharField(max_length=200, unique=True, default=uuid4)
    at = models.DateTimeField(_("time"), default=clock.now, db_index=True)
    kind = models.CharField(_("kind"), max_length=16, choices=AlertKind)
    skill_name = models.CharField(_("skill"), max_length=64, blank=True)
    title = MessageField(_("title"))
    detail = MessageField(blank=True)
    # The path of the admin page that the alert links to.
    path = models.CharField(max_length=400)

    class Meta:
        verbose_name = _("alert")
        verbose_name_plural = _("alerts")
        ordering = ["-id"]

    def __str__(self) -> str:
        return translated(self.title)


class QueueOutage(models.Model):
    """A queue that no worker serves. The row lasts until a worker does, so that one outage raises one alert."""

    queue = models.CharField(max_length=64, primary_key=True)
    # The queue has had no worker at every check between these two times.
    since = models.DateTimeField()
    checked_at = models.DateTimeField()
    alerted = models.BooleanField(default=False)

    def __str__(self) -> str:
        return self.queue


class ThrottledTotal(models.Model):
    """How many of an agent's requests have been throttled for a flood of refusals. They have no other record."""

    agent_name = models.CharField(max_length=150, primary_key=True)
    requests = models.BigIntegerField(default=0)
    alerted_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.agent_name


class Delivery(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4)
    alert = models.ForeignKey(Alert, models.CASCADE, related_name="deliveries")
    channel = models.ForeignKey(Channel, models.CASCADE, related_name="deliveries")
    state = models.CharField(max_length=16, choices=DeliveryState, default=DeliveryState.PENDING.value)
    attempts = models.PositiveSmallIntegerField(default=0)
    # When the next attempt is due. Null once the alert has been sent, or its delivery has failed for good.
    due_at = models.DateTimeField(null=True, default=clock.now, db_index=True)
    problem = MessageField(blank=True)

    def __str__(self) -> str:
        return str(self.id)
