from django.core.serializers.json import DjangoJSONEncoder
from django.db import models
from django.utils.translation import gettext_lazy as _

from policies import clock


class AuditEvent(models.Model):
    """One change. It holds names rather than foreign keys, so that later changes cannot alter what it says."""

    at = models.DateTimeField(_("time"), default=clock.now, db_index=True)
    actor = models.CharField(_("actor"), max_length=150)
    action = models.CharField(_("action"), max_length=64)
    target = models.CharField(_("target"), max_length=400, db_index=True)
    before = models.JSONField(_("before"), null=True, encoder=DjangoJSONEncoder)
    after = models.JSONField(_("after"), null=True, encoder=DjangoJSONEncoder)
    reason = models.TextField(_("reason"), blank=True)
    # A signature of the event's id, which shows that Skillward wrote the event.
    mark = models.CharField(max_length=64, default="")
    # The event's position in the audit chain, or null until the event is added to the chain.
    sequence = models.BigIntegerField(null=True)

    class Meta:
        verbose_name = _("audit event")
        verbose_name_plural = _("audit events")
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["id"], condition=models.Q(sequence__isnull=True), name="event_unsealed"),
            models.Index(fields=["action"], name="event_action"),
        ]

    def __str__(self) -> str:
        return f"{self.action} {self.target}"
