import uuid

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import skills_app.models.wording


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0007_workflows_and_packages"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Alert",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(default=uuid.uuid4, max_length=200, unique=True)),
                ("at", models.DateTimeField(db_index=True, default=django.utils.timezone.now, verbose_name="time")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("invalid_input", "Validation failures jump"),
                            ("breaker", "A breaker opens or closes"),
                            ("rollback", "A ramp rolls back"),
                            ("drift", "An MCP tool changes"),
                            ("forced", "A release is forced"),
                            ("review", "A review waits"),
                            ("call", "A call waits for a person"),
                            ("test", "A test"),
                        ],
                        max_length=16,
                        verbose_name="kind",
                    ),
                ),
                ("skill_name", models.CharField(blank=True, max_length=64, verbose_name="skill")),
                ("title", skills_app.models.wording.MessageField(verbose_name="title")),
                ("detail", skills_app.models.wording.MessageField(blank=True)),
                ("path", models.CharField(max_length=400)),
            ],
            options={
                "verbose_name": "alert",
                "verbose_name_plural": "alerts",
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Channel",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True, verbose_name="name")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("wecom", "WeCom"),
                            ("slack", "Slack"),
                            ("email", "Email"),
                            ("webhook", "Signed webhook"),
                        ],
                        max_length=16,
                        verbose_name="kind",
                    ),
                ),
                ("enabled", models.BooleanField(default=True, verbose_name="enabled")),
                ("alert_kinds", models.JSONField(default=list, verbose_name="alerts")),
                ("language", models.CharField(max_length=16, verbose_name="language")),
                ("sealed_url", models.TextField()),
                ("sealed_signing_secret", models.TextField(blank=True)),
                ("host", models.CharField(max_length=300, verbose_name="host")),
                ("sender", models.CharField(blank=True, max_length=254)),
                ("recipients", models.JSONField(default=list)),
                ("admin_url", models.CharField(max_length=300)),
            ],
            options={
                "verbose_name": "alert channel",
                "verbose_name_plural": "alert channels",
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                (
                    "state",
                    models.CharField(
                        choices=[("pending", "pending"), ("sent", "sent"), ("failed", "failed")],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                ("due_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now, null=True)),
                ("problem", skills_app.models.wording.MessageField(blank=True)),
            ],
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("key", models.CharField(max_length=160, primary_key=True, serialize=False)),
                ("span", models.IntegerField()),
                ("start", models.BigIntegerField()),
                ("skill_name", models.CharField(blank=True, max_length=64)),
                ("skill_version", models.CharField(blank=True, max_length=64)),
                ("calls", models.BigIntegerField()),
                ("failures", models.BigIntegerField()),
                ("invalid", models.BigIntegerField()),
                ("figures", models.TextField()),
            ],
        ),
        migrations.RemoveIndex(
            model_name="call",
            name="call_by_context",
        ),
        migrations.RemoveIndex(
            model_name="call",
            name="call_by_user",
        ),
        migrations.AddField(
            model_name="call",
            name="alerted",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="call",
            name="invalid_fields",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="call",
            name="trace",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="breaker",
            name="probe_problem",
            field=skills_app.models.wording.MessageField(blank=True),
        ),
        migrations.AlterField(
            model_name="breaker",
            name="reason",
            field=skills_app.models.wording.MessageField(blank=True, verbose_name="reason"),
        ),
        migrations.AlterField(
            model_name="drift",
            name="detail",
            field=skills_app.models.wording.MessageField(),
        ),
        migrations.AlterField(
            model_name="importitem",
            name="notes",
            field=skills_app.models.wording.MessageListField(default=list),
        ),
        migrations.AlterField(
            model_name="importitem",
            name="reason",
            field=skills_app.models.wording.MessageField(blank=True),
        ),
        migrations.AlterField(
            model_name="version",
            name="findings",
            field=skills_app.models.wording.MessageListField(default=list, verbose_name="findings"),
        ),
        migrations.AlterField(
            model_name="version",
            name="probe_problem",
            field=skills_app.models.wording.MessageField(blank=True),
        ),
        migrations.AlterField(
            model_name="version",
            name="status_reason",
            field=skills_app.models.wording.MessageField(blank=True),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(fields=["context_id", "id"], name="call_by_context"),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(fields=["user_id", "id"], name="call_by_user"),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("state", "failed")), fields=["error_code", "id"], name="call_by_error"
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(condition=models.Q(("state", "failed")), fields=["id"], name="call_failed"),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("fallback", {}), _negated=True), fields=["id"], name="call_fell_back"
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(condition=models.Q(("kind", "dry_run")), fields=["id"], name="call_dry"),
        ),
        migrations.AddField(
            model_name="delivery",
            name="alert",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="skills_app.alert"
            ),
        ),
        migrations.AddField(
            model_name="delivery",
            name="channel",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="deliveries", to="skills_app.channel"
            ),
        ),
        migrations.AddIndex(
            model_name="tally",
            index=models.Index(fields=["span", "start"], name="tally_by_time"),
        ),
    ]
