import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0005_begin_the_chain"),
    ]

    operations = [
        migrations.CreateModel(
            name="Import",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[("openapi", "OpenAPI"), ("mcp", "MCP")], max_length=16, verbose_name="kind"
                    ),
                ),
                ("title", models.CharField(max_length=2000, verbose_name="source")),
                ("prefix", models.CharField(blank=True, max_length=64, verbose_name="prefix")),
                ("author", models.CharField(max_length=150, verbose_name="by")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="time")),
            ],
            options={
                "verbose_name": "import",
                "verbose_name_plural": "imports",
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="ToolListing",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("endpoint", models.CharField(max_length=100)),
                ("answer", models.TextField(blank=True)),
                ("asked_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.AddField(
            model_name="installation",
            name="drift_checked_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="rollout",
            name="pause_on_drift",
            field=models.BooleanField(default=False, verbose_name="pause on drift"),
        ),
        migrations.AddField(
            model_name="version",
            name="first_tool_digest",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.CreateModel(
            name="Drift",
            fields=[
                (
                    "skill",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="drift",
                        serialize=False,
                        to="skills_app.skill",
                    ),
                ),
                ("tool_digest", models.CharField(blank=True, max_length=64)),
                ("detail", models.TextField()),
                ("since", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "approved",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="skills_app.version"
                    ),
                ),
                (
                    "draft",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="skills_app.version",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ImportItem",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("source", models.CharField(max_length=300)),
                ("name", models.CharField(db_index=True, max_length=64)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("new", "new"),
                            ("changed", "changed"),
                            ("imported", "imported"),
                            ("unchanged", "unchanged"),
                            ("skipped", "skipped"),
                        ],
                        max_length=16,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("notes", models.JSONField(default=list)),
                ("generated", models.TextField(blank=True)),
                (
                    "batch",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="items", to="skills_app.import"
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="skills_app.version",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
    ]
