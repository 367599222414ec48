from django.db import models
from django.utils.translation import gettext_lazy as _

from policies.models import Account
from skills_app.infra import clock
from skills_app.models.skills import Version


class ReviewRole(models.TextChoices):
    SECURITY = "security", _("security")
    OWNER = "owner", _("owner")


class ReviewDecision(models.TextChoices):
    APPROVE = "approve", _("approved")
    REJECT = "reject", _("rejected")


COUNTED_REVIEWS = models.Q(decision=ReviewDecision.REJECT) | models.Q(void=False, version__isnull=False)


class Review(models.Model):
    # A review is kept when its version is deleted, or deleting and registering again would undo a rejection.
    version = models.ForeignKey(Version, models.SET_NULL, null=True, related_name="reviews")
    digest = models.CharField(_("digest"), max_length=64, db_index=True)
    # Set when a package is rejected, so that the same files are recognised under another version number.
    files_digest = models.CharField(max_length=64, blank=True, db_default="")
    role = models.CharField(_("role"), max_length=16, choices=ReviewRole)
    decision = models.CharField(_("decision"), max_length=16, choices=ReviewDecision)
    reviewer = models.ForeignKey(Account, models.PROTECT, related_name="+", verbose_name=_("reviewer"))
    comment = models.TextField(_("comment"), blank=True)
    at = models.DateTimeField(_("time"), default=clock.now)
    # Set when the version is registered again. A void approval does not count, but a void rejection does.
    void = models.BooleanField(default=False)

    class Meta:
        verbose_name = _("review")
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.role} {self.decision}"
