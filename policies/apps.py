from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _

from policies.roles import Role


def create_role_groups(apps: Any = None, **_: Any) -> None:
    try:
        group = apps.get_model("auth", "Group")
    except (AttributeError, LookupError):
        return  # The database was migrated to a point before the table of groups exists.
    for role in Role:
        group.objects.get_or_create(name=role.value)


class PoliciesConfig(AppConfig):
    name = "policies"
    verbose_name = _("Access")

    def ready(self) -> None:
        post_migrate.connect(create_role_groups, sender=self)
