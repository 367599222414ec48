"""Grants, stored as django-guardian's object permissions with direct foreign keys to skills and toolsets."""

from django.db import models
from django.utils.translation import gettext_lazy as _
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from skills_app.models.skills import Skill
from skills_app.models.toolsets import Toolset


class AccountGrant(UserObjectPermissionBase):
    content_object = models.ForeignKey(Skill, models.CASCADE)

    class Meta(UserObjectPermissionBase.Meta):
        verbose_name = _("grant")
        verbose_name_plural = _("grants")


class GroupGrant(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Skill, models.CASCADE)


class AccountToolsetGrant(UserObjectPermissionBase):
    content_object = models.ForeignKey(Toolset, models.CASCADE)


class GroupToolsetGrant(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Toolset, models.CASCADE)
