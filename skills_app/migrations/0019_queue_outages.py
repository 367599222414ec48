from typing import Any

from django.db import migrations, models


def tell_channels_of_unserved_queues(apps: Any, _: Any) -> None:
    """A channel that hears of open breakers is read by those who keep the service running."""
    for channel in apps.get_model("skills_app", "Channel").objects.all():
        if "breaker" in channel.alert_kinds and "queue" not in channel.alert_kinds:
            channel.alert_kinds.append("queue")
            channel.save(update_fields=["alert_kinds"])


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0018_database_clock"),
    ]

    operations = [
        migrations.CreateModel(
            name="QueueOutage",
            fields=[
                ("queue", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("since", models.DateTimeField()),
                ("checked_at", models.DateTimeField()),
                ("alerted", models.BooleanField(default=False)),
            ],
        ),
        migrations.AlterField(
            model_name="alert",
            name="kind",
            field=models.CharField(
                choices=[
                    ("invalid_input", "Validation failures jump"),
                    ("breaker", "A breaker opens or closes"),
                    ("rollback", "A ramp rolls back"),
                    ("drift", "An MCP tool changes"),
                    ("forced", "A release is forced"),
                    ("review", "A review waits"),
                    ("call", "A call waits for a person"),
                    ("queue", "No worker serves a queue"),
                    ("restore", "A backup is restored"),
                    ("test", "A test"),
                ],
                max_length=16,
                verbose_name="kind",
            ),
        ),
        migrations.RunPython(tell_channels_of_unserved_queues, migrations.RunPython.noop),
    ]
