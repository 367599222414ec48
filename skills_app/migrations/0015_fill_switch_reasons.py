"""Copies from the audit log who switched off each skill that is off, when and why."""

from typing import Any

from django.db import migrations


def fill_switch_reasons(apps: Any, _: Any) -> None:
    skills = apps.get_model("skills_app", "Skill").objects.filter(enabled=False)
    events = apps.get_model("policies", "AuditEvent").objects.filter(action="skill.killed").order_by("id")
    for name in list(skills.values_list("name", flat=True)):
        if event := events.filter(target=name).last():
            facts = {"switched_off_at": event.at, "switched_off_by": event.actor, "switched_off_reason": event.reason}
            skills.filter(name=name).update(**facts)


class Migration(migrations.Migration):
    dependencies = [("skills_app", "0014_submissions_and_switch_reasons"), ("policies", "0007_roles_from_the_provider")]

    operations = [migrations.RunPython(fill_switch_reasons, migrations.RunPython.noop)]
