from datetime import datetime

from django.db import models
from django.utils.translation import gettext_lazy as _

from policies import clock
from policies.consents import ConsentEntry
from policies.models.accounts import Account


class Consent(models.Model):
    """What one end user lets one agent do. A consent can be revoked, but never edited."""

    id = models.UUIDField(primary_key=True)
    user_id = models.CharField(_("end user"), max_length=200, db_index=True)
    agent = models.ForeignKey(Account, models.PROTECT, related_name="+", verbose_name=_("agent"))
    scopes = models.JSONField(_("scopes"))
    constraints = models.JSONField(_("constraints"), null=True, blank=True)
    given_by = models.CharField(_("recorded by"), max_length=150)
    created_at = models.DateTimeField(_("given"), default=clock.now)
    expires_at = models.DateTimeField(_("expires"))
    revoked_at = models.DateTimeField(_("revoked"), null=True, blank=True)

    class Meta:
        verbose_name = _("consent")
        verbose_name_plural = _("consents")
        ordering = ["-created_at"]

    def __str__(self) -> str:
        return f"{self.user_id} → {self.agent}"

    def as_entry(self) -> ConsentEntry:
        return ConsentEntry(
            str(self.id), self.user_id, self.agent_id, self.scopes, self.constraints, self.expires_at, self.revoked_at
        )

    def state_at(self, now: datetime) -> str:
        return self.as_entry().state_at(now)
