from typing import Any

from django.db import migrations, models


def find_the_providers_roles(apps: Any, _: Any) -> None:
    """Replays the audit log, to tell the roles that a sign-in set from those that an admin added afterwards."""
    events = apps.get_model("policies", "AuditEvent").objects.filter(action__in=("account.created", "account.updated"))
    for account in apps.get_model("policies", "Account").objects.filter(oidc_subject__isnull=False):
        given: set[str] = set()
        for event in events.filter(target=account.name).order_by("id"):
            if "roles" in event.after:
                given = set(event.after["roles"]) if event.actor == "(sso)" else given & set(event.after["roles"])
        account.oidc_roles = sorted(given)
        account.save(update_fields=["oidc_roles"])


class Migration(migrations.Migration):
    dependencies = [("policies", "0006_safe_defaults")]

    operations = [
        migrations.AddField(model_name="account", name="oidc_roles", field=models.JSONField(default=list)),
        migrations.AddField(model_name="account", name="oidc_groups", field=models.JSONField(null=True)),
        migrations.AddField(
            model_name="account", name="oidc_groups_withheld", field=models.BooleanField(default=False)
        ),
        migrations.RunPython(find_the_providers_roles, migrations.RunPython.noop),
    ]
