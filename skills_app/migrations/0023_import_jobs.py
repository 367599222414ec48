import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import policies.clock
import skills_app.models.wording


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0022_erasures"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ImportJob",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "action",
                    models.CharField(
                        choices=[
                            ("check", "Check the preview"),
                            ("apply", "Import"),
                            ("request_review", "Ask for review"),
                            ("review", "Review"),
                            ("move", "Change the status"),
                            ("share", "Set the share"),
                            ("grant", "Grant a right"),
                            ("revoke", "Revoke a right"),
                        ],
                        max_length=16,
                    ),
                ),
                ("arguments", models.JSONField()),
                ("fingerprint", models.CharField(max_length=64)),
                ("total", models.PositiveIntegerField()),
                ("processed", models.PositiveIntegerField(default=0)),
                ("attempt", models.PositiveIntegerField(default=1)),
                ("started_at", models.DateTimeField(default=policies.clock.now)),
                ("seen_at", models.DateTimeField(default=policies.clock.now, null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("error", skills_app.models.wording.MessageListField(null=True)),
                ("targets", models.JSONField()),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="ImportRefusal",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("label", models.CharField(max_length=129)),
                ("error", skills_app.models.wording.MessageListField()),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.AddField(
            model_name="import",
            name="is_complete",
            field=models.BooleanField(db_default=True, default=True),
        ),
        migrations.AddIndex(
            model_name="version",
            index=models.Index(
                condition=models.Q(("inherited__isnull", False)), fields=["id"], name="version_with_callees"
            ),
        ),
        migrations.AddField(
            model_name="importjob",
            name="actor",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="importjob",
            name="batch",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="jobs", to="skills_app.import"
            ),
        ),
        migrations.AddField(
            model_name="importrefusal",
            name="job",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="refusals", to="skills_app.importjob"
            ),
        ),
    ]
