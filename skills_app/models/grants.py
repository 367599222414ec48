"""Guardian's object permissions on skills, with direct foreign keys."""

from django.db import models
from guardian.models import GroupObjectPermissionBase, UserObjectPermissionBase

from skills_app.models.skills import Skill


class AccountGrant(UserObjectPermissionBase):
    content_object = models.ForeignKey(Skill, models.CASCADE)


class GroupGrant(GroupObjectPermissionBase):
    content_object = models.ForeignKey(Skill, models.CASCADE)
