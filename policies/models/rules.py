from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from policies import clock
from policies.approvers import DEFAULT_APPROVERS


class Effect(models.TextChoices):
    DENY = "deny", _("Deny")
    REQUIRE_APPROVAL = "require_approval", _("Require approval")
    RATE_LIMIT = "rate_limit", _("Rate limit")
    BUDGET = "budget", _("Budget")
    PROVIDE = "provide", _("Provide values")
    MASK = "mask", _("Mask the result")
    WITHHOLD = "withhold", _("Withhold the result")
    CHECK = "check", _("Ask a checker")


class Phase(models.TextChoices):
    CALL = "call", _("The call, before it is sent")
    RESULT = "result", _("The result, before the caller gets it")


# The phase of each effect. Only a check can be in either.
PHASES = dict.fromkeys(Effect.values, (Phase.CALL.value,)) | {
    Effect.MASK.value: (Phase.RESULT.value,),
    Effect.WITHHOLD.value: (Phase.RESULT.value,),
    Effect.CHECK.value: tuple(Phase.values),
}


class Mode(models.TextChoices):
    ENFORCE = "enforce", _("Enforce")
    OBSERVE = "observe", _("Observe")


RULE_FIELDS = (
    *("name", "skills", "tags", "agents", "mode", "phase", "when", "effect"),
    *("approvers", "limit", "values", "mask", "checker", "message", "suggestion"),
)


class Rule(models.Model):
    name = models.CharField(_("name"), max_length=100, unique=True)
    skills = models.JSONField(_("skills"), default=list)
    tags = models.JSONField(_("tags"), default=list)
    agents = models.JSONField(_("agents"), default=list)
    mode = models.CharField(_("mode"), max_length=16, choices=Mode, default=Mode.ENFORCE.value)
    phase = models.CharField(_("phase"), max_length=16, choices=Phase, default=Phase.CALL.value, db_default="call")
    when = models.TextField(_("when"), default="true")
    effect = models.CharField(_("effect"), max_length=24, choices=Effect)
    # Null for the default approvers, and for any effect but `require_approval`.
    approvers = models.JSONField(_("approvers"), null=True)
    limit = models.JSONField(_("limit"), null=True)
    values = models.JSONField(_("values"), null=True)
    mask = models.JSONField(_("mask"), null=True)
    checker = models.CharField(_("checker"), max_length=64, blank=True, default="", db_default="")
    message = models.TextField(_("message"), blank=True)
    suggestion = models.TextField(_("suggestion"), blank=True)
    # The ready-made form that created the rule, and its values. Editing what the form wrote clears it.
    recipe = models.JSONField(null=True)
    changed_by = models.CharField(_("changed by"), max_length=150)
    changed_at = models.DateTimeField(_("last changed"), default=clock.now)
    # The installation's revision when the rule last changed.
    revision = models.BigIntegerField(default=0)

    class Meta:
        verbose_name = _("rule")
        verbose_name_plural = _("rules")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def approvers_in_effect(self) -> list[str] | None:
        return (self.approvers or list(DEFAULT_APPROVERS)) if self.effect == Effect.REQUIRE_APPROVAL else None

    @property
    def document(self) -> dict[str, Any]:
        """Returns the rule as it is written in a file, without its empty fields and the default phase."""
        document = {name: value for name in RULE_FIELDS if (value := getattr(self, name))}
        if self.phase == Phase.CALL:
            del document["phase"]
        return document


class Detector(models.Model):
    """A kind of data that security has defined by a pattern."""

    name = models.CharField(_("name"), max_length=40, unique=True)
    pattern = models.TextField(_("pattern"))
    changed_by = models.CharField(_("changed by"), max_length=150)
    changed_at = models.DateTimeField(_("last changed"), default=clock.now)

    class Meta:
        verbose_name = _("detector")
        verbose_name_plural = _("detectors")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
