from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _

from skills_app.infra.encryption import key_fingerprint


def create_installation(apps: Any = None, **_: Any) -> None:
    try:
        installation = apps.get_model("skills_app", "Installation")
    except (AttributeError, LookupError):
        return  # The database was migrated to a point before this table exists.
    installation.objects.get_or_create(pk=1, defaults={"key_fingerprint": key_fingerprint()})


class SkillsConfig(AppConfig):
    name = "skills_app"
    verbose_name = _("Catalog")

    def ready(self) -> None:
        post_migrate.connect(create_installation, sender=self)
