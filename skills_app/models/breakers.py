from django.db import models
from django.utils.translation import gettext_lazy as _

from skills_app.models.skills import Version
from skills_app.models.wording import MessageField


class Breaker(models.Model):
    """Made when a version's breaker first opens. Its counters live in the store."""

    version = models.OneToOneField(Version, models.CASCADE, primary_key=True, related_name="breaker")
    is_open = models.BooleanField(_("open"), default=False)
    # A person opened it, so only a person closes it.
    held = models.BooleanField(default=False)
    # The revision at which it last opened or closed. What was counted or probed in an earlier epoch is void.
    epoch = models.BigIntegerField()
    since = models.DateTimeField(_("since"))
    changed_by = models.CharField(max_length=150)
    reason = MessageField(_("reason"), blank=True)
    # Whose call opened it. An unreviewed version is probed with that account's reach.
    caller_id = models.BigIntegerField(null=True)
    # When one real call may try, and when the next probe is due. Null unless it opened by itself.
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
