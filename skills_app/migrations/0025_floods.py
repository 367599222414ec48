from typing import Any

from django.db import migrations, models


def tell_channels_of_floods(apps: Any, _: Any) -> None:
    """A channel that hears of validation failures is read by those who look after the agents."""
    for channel in apps.get_model("skills_app", "Channel").objects.all():
        if "invalid_input" in channel.alert_kinds and "flood" not in channel.alert_kinds:
            channel.alert_kinds.append("flood")
            channel.save(update_fields=["alert_kinds"])


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0024_segments_and_archive"),
    ]

    operations = [
        migrations.CreateModel(
            name="ThrottledTotal",
            fields=[
                ("agent_name", models.CharField(max_length=150, primary_key=True, serialize=False)),
                ("requests", models.BigIntegerField(default=0)),
                ("alerted_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.AlterField(
            model_name="alert",
            name="kind",
            field=models.CharField(
                choices=[
                    ("invalid_input", "Validation failures jump"),
                    ("flood", "An agent is throttled for its refusals"),
                    ("breaker", "A breaker opens or closes"),
                    ("rollback", "A ramp rolls back"),
                    ("drift", "An MCP tool changes"),
                    ("forced", "A release is forced"),
                    ("review", "A review waits"),
                    ("call", "A call waits for a person"),
                    ("queue", "No worker serves a queue"),
                    ("restore", "A backup is restored"),
                    ("archive", "Old calls cannot be archived"),
                    ("test", "A test"),
                ],
                max_length=16,
                verbose_name="kind",
            ),
        ),
        migrations.RunPython(tell_channels_of_floods, migrations.RunPython.noop),
    ]
