from dataclasses import replace
from typing import Any

from django.conf import settings
from django.db import models
from django.utils.translation import gettext_lazy as _

from skills_app.formats.durations import format_duration
from skills_app.manifests.manifest import SkillKind
from skills_app.models.skills import Skill, Version
from skills_app.stats.gates import Gate


class Rollout(models.Model):
    """A skill's release settings: which users get its staging version, its shadow traffic and its gate."""

    skill = models.OneToOneField(Skill, models.CASCADE, primary_key=True, related_name="rollout")
    staging_ratio = models.FloatField(_("share of internal users"), default=0.01)
    tester_users = models.JSONField(_("end users who test"), default=list)
    tester_agents = models.JSONField(_("agents that test"), default=list)
    pause_on_drift = models.BooleanField(_("pause on drift"), default=False)
    # The share of the active versions' calls that is copied to the staging version.
    shadow_ratio = models.FloatField(_("share of calls to copy"), default=0)
    # The paths at which a shadow may differ from its original, and the lists whose order may.
    shadow_ignore = models.JSONField(default=list)
    shadow_unordered = models.JSONField(default=list)
    # The fields of the gate that differ from the server's defaults.
    own_gate = models.JSONField(default=dict)
    # The revision at which a status, a share or a ramp's step last changed. Each call records the current period, so
    # the calls made since a change can be found without comparing clocks.
    period = models.BigIntegerField(default=0)

    class Meta:
        verbose_name = _("rollout")
        verbose_name_plural = _("rollouts")
        constraints = [
            models.CheckConstraint(condition=models.Q(staging_ratio__range=(0, 1)), name="staging_ratio_is_a_share")
        ]

    def __str__(self) -> str:
        return str(self.skill)

    @property
    def gate(self) -> Gate:
        gate = settings.GATE
        if self.skill.kind == SkillKind.PACKAGE:
            # Each user downloads a version once, and a read does not fail, so more calls would show nothing more.
            gate = replace(gate, min_calls=min(gate.min_calls, 1))
        return replace(gate, **self.own_gate)

    @property
    def shadow(self) -> dict[str, Any]:
        return {"ratio": self.shadow_ratio, "ignore": self.shadow_ignore, "unordered": self.shadow_unordered}

    @property
    def testers(self) -> dict[str, list[str]]:
        return {"users": self.tester_users, "agents": self.tester_agents}


class Ramp(models.Model):
    """A running ramp. The row is deleted when it stops. The current step is the version's `traffic_ratio`."""

    skill = models.OneToOneField(Skill, models.CASCADE, primary_key=True, related_name="+")
    version = models.ForeignKey(Version, models.CASCADE, related_name="+")
    steps = models.JSONField()
    hold_seconds = models.BigIntegerField()
    step_since = models.DateTimeField()
    step_period = models.BigIntegerField()
    asks_owner = models.BooleanField(default=False)

    def __str__(self) -> str:
        return str(self.version)

    @property
    def hold(self) -> str:
        return format_duration(self.hold_seconds)
