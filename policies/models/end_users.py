from django.db import models
from django.utils.translation import gettext_lazy as _

PROFILE_FIELDS = ("internal", "timezone", "language", "access_level", "attributes")


def as_compared(user_id: str) -> str:
    """Returns the id as deactivation compares it. Directories and providers differ in the case of an email address."""
    return user_id.lower() if "@" in user_id else user_id


class EndUser(models.Model):
    """The person whom an agent acts for. An id with no row is treated as an external user with these defaults."""

    user_id = models.CharField(_("id"), max_length=200, unique=True)
    active = models.BooleanField(_("enabled"), default=True)
    # It was not deactivated together with an account, so activating an account does not activate it.
    is_deactivated_directly = models.BooleanField(default=False)
    internal = models.BooleanField(_("internal"), default=False)
    timezone = models.CharField(_("time zone"), max_length=64, default="UTC")
    language = models.CharField(_("language"), max_length=35, default="en")
    access_level = models.CharField(_("access level"), max_length=64, default="standard")
    attributes = models.JSONField(_("attributes"), default=dict, blank=True)

    class Meta:
        verbose_name = _("end user")
        verbose_name_plural = _("end users")
        ordering = ["user_id"]
        # Each new snapshot lists these.
        indexes = [models.Index(fields=["user_id"], condition=models.Q(active=False), name="inactive_end_users")]

    def __str__(self) -> str:
        return self.user_id

    @classmethod
    def deactivated(cls, user_id: str) -> "models.QuerySet[EndUser]":
        """Returns the rows that keep this id deactivated."""
        return cls.objects.filter(active=False, **{"user_id__iexact" if "@" in user_id else "user_id": user_id})
