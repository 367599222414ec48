from django.db import models
from django.utils.translation import gettext_lazy as _

from skills_app.models.skills import Version
from skills_app.models.wording import MessageField


class Breaker(models.Model):
    """A version's circuit breaker. The row is created when it first opens, and its counters are kept in the store."""

    version = models.OneToOneField(Version, models.CASCADE, primary_key=True, related_name="breaker")
    is_open = models.BooleanField(_("open"), default=False)
    # Whether a person opened the breaker, in which case only a person can close it.
    held = models.BooleanField(default=False)
    # The revision at which the breaker last opened or closed. Counts and probes from an earlier epoch are ignored.
    epoch = models.BigIntegerField()
    since = models.DateTimeField(_("since"))
    changed_by = models.CharField(max_length=150)
    reason = MessageField(_("reason"), blank=True)
    # The account whose call opened the breaker. An unreviewed version is probed only where that account may call.
    caller_id = models.BigIntegerField(null=True)
    # If one input, user or agent caused most of the failures, its keyed hashes. The breaker then stops only its calls.
    only_for = models.JSONField(default=list)
    # When the next trial is allowed, and when the next probe is due. Null unless the breaker opened automatically.
    trial_at = models.DateTimeField(null=True)
    probe_at = models.DateTimeField(null=True, db_index=True)
    probed_at = models.DateTimeField(null=True)
    probe_problem = MessageField(blank=True)

    class Meta:
        verbose_name = _("circuit breaker")

    def __str__(self) -> str:
        return f"breaker of {self.version}"

    @property
    def state(self) -> str:
        return "open" if self.is_open else "closed"
