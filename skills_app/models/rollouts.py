from django.db import models
from django.utils.translation import gettext_lazy as _

from skills_app.models.skills import Skill


class Rollout(models.Model):
    """Who reaches a skill's staging version."""

    skill = models.OneToOneField(Skill, models.CASCADE, primary_key=True, related_name="rollout")
    staging_ratio = models.FloatField(_("share of internal users"), default=0.01)
    tester_users = models.JSONField(_("end users who test"), default=list)
    tester_agents = models.JSONField(_("agents that test"), default=list)

    class Meta:
        constraints = [
            models.CheckConstraint(condition=models.Q(staging_ratio__range=(0, 1)), name="staging_ratio_is_a_share")
        ]

    def __str__(self) -> str:
        return str(self.skill)
