"""Marks the rows that are already there as Skillward's own, so that the job adds them to the audit chain."""

from typing import Any

from django.db import migrations

from skills_app.infra.encryption import sign

_ROWS_AT_ONCE = 500


def _mark_all(model: Any, *payload_parts: str) -> None:
    rows = model.objects.order_by("pk")
    rows = rows.select_related("payload") if payload_parts else rows
    batch = list(rows[:_ROWS_AT_ONCE])
    while batch:
        for row in batch:
            row.mark, row.sequence = sign("mark", row.pk), None
            for part in payload_parts:
                text = getattr(getattr(row, "payload", None), part, "")
                setattr(row, f"{part}_hash", text and sign("payload", text))
        model.objects.bulk_update(batch, ["mark", "sequence", *(f"{part}_hash" for part in payload_parts)])
        batch = list(rows.filter(pk__gt=batch[-1].pk)[:_ROWS_AT_ONCE])


def begin_the_chain(apps: Any, _: Any) -> None:
    _mark_all(apps.get_model("policies", "AuditEvent"))
    _mark_all(apps.get_model("skills_app", "Call"), "input", "outcome")
    # Adding a call to the chain also counts it, so the totals are made again.
    apps.get_model("skills_app", "Rollup").objects.all().delete()
    apps.get_model("skills_app", "ChainHead").objects.update_or_create(
        pk=1, defaults={"signature": sign("head", 0, "")}
    )


class Migration(migrations.Migration):
    dependencies = [("policies", "0002_rules_consents_and_chain"), ("skills_app", "0004_rules_consents_and_chain")]

    operations = [migrations.RunPython(begin_the_chain, migrations.RunPython.noop)]
