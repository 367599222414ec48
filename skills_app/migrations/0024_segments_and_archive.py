from typing import Any

from django.db import migrations, models


def tell_channels_of_the_archive(apps: Any, _: Any) -> None:
    """A channel that hears of unserved queues is read by those who keep the service running."""
    for channel in apps.get_model("skills_app", "Channel").objects.all():
        if "queue" in channel.alert_kinds and "archive" not in channel.alert_kinds:
            channel.alert_kinds.append("archive")
            channel.save(update_fields=["alert_kinds"])


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0023_import_jobs"),
    ]

    operations = [
        migrations.CreateModel(
            name="ArchiveFile",
            fields=[
                ("first_position", models.BigIntegerField(primary_key=True, serialize=False)),
                ("last_position", models.BigIntegerField(unique=True)),
                ("name", models.CharField(max_length=100)),
                ("size", models.BigIntegerField()),
                ("signature", models.CharField(max_length=64)),
                ("calls", models.IntegerField()),
                ("first_call_id", models.UUIDField(null=True)),
                ("last_call_id", models.UUIDField(db_index=True, null=True)),
                ("last_ended_at", models.DateTimeField(null=True)),
                ("delete_at", models.DateTimeField(db_index=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Segment",
            fields=[
                ("position", models.BigIntegerField(primary_key=True, serialize=False)),
                ("of_calls", models.BooleanField()),
                ("links", models.BinaryField()),
                ("hash", models.CharField(max_length=64)),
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
                    ("archive", "Old calls cannot be archived"),
                    ("test", "A test"),
                ],
                max_length=16,
                verbose_name="kind",
            ),
        ),
        migrations.AlterField(
            model_name="gatetotals",
            name="hour",
            field=models.DateTimeField(db_index=True),
        ),
        migrations.CreateModel(
            name="ArchivedHistory",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("context_id", models.CharField(max_length=200)),
                ("agent_id", models.BigIntegerField()),
                ("user_id", models.CharField(blank=True, max_length=200)),
                ("skill_name", models.CharField(max_length=64)),
                ("skill_version", models.CharField(blank=True, max_length=64)),
                ("state", models.CharField(max_length=24)),
                ("last_at", models.DateTimeField()),
                ("calls", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("context_id", "agent_id", "user_id", "skill_name", "skill_version", "state"),
                        name="one_archived_history",
                    )
                ],
            },
        ),
        migrations.RunPython(tell_channels_of_the_archive, migrations.RunPython.noop),
    ]
