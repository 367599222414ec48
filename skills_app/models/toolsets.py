from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from skills_app.infra import clock
from skills_app.models.skills import Skill


class Toolset(models.Model):
    """A named set of skills, which is granted as one and has an MCP URL of its own."""

    name = models.CharField(_("name"), max_length=64, unique=True)
    description = models.TextField(_("description"), blank=True)
    skills = models.ManyToManyField(Skill, related_name="+", verbose_name=_("skills"))
    # These are names, since no version need have a tag yet.
    tags = models.JSONField(_("tags"), default=list)
    read_only = models.BooleanField(_("read-only"), default=False)
    max_chars = models.PositiveIntegerField(_("size budget"), null=True)
    changed_by = models.CharField(_("changed by"), max_length=150)
    changed_at = models.DateTimeField(_("last changed"), default=clock.now)

    class Meta:
        verbose_name = _("toolset")
        verbose_name_plural = _("toolsets")
        ordering = ["name"]
        permissions = [("call", "Call")]

    def __str__(self) -> str:
        return self.name

    @property
    def skill_names(self) -> list[str]:
        return sorted(skill.name for skill in self.skills.all())

    @property
    def facts(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("tags", "read_only", "max_chars")}
        return {"description": self.description, "skills": self.skill_names, **own}
