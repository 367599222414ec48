import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="CallSequence",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("last", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Ramp",
            fields=[
                (
                    "skill",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="skills_app.skill",
                    ),
                ),
                ("steps", models.JSONField()),
                ("hold_seconds", models.BigIntegerField()),
                ("step_since", models.DateTimeField()),
                ("step_period", models.BigIntegerField()),
                ("asks_owner", models.BooleanField(default=False)),
            ],
        ),
        migrations.CreateModel(
            name="Review",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("digest", models.CharField(db_index=True, max_length=64, verbose_name="digest")),
                (
                    "role",
                    models.CharField(
                        choices=[("security", "security"), ("owner", "owner")], max_length=16, verbose_name="role"
                    ),
                ),
                (
                    "decision",
                    models.CharField(
                        choices=[("approve", "approved"), ("reject", "rejected")],
                        max_length=16,
                        verbose_name="decision",
                    ),
                ),
                ("comment", models.TextField(blank=True, verbose_name="comment")),
                ("at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="time")),
                ("void", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "review",
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("skill_name", models.CharField(max_length=64)),
                ("skill_version", models.CharField(max_length=64)),
                ("period", models.BigIntegerField()),
                ("pinned", models.BooleanField()),
                ("hour", models.DateTimeField()),
                ("outcomes", models.JSONField(default=dict)),
                ("latencies", models.JSONField(default=dict)),
            ],
        ),
        migrations.AlterModelOptions(
            name="accountgrant",
            options={"verbose_name": "grant", "verbose_name_plural": "grants"},
        ),
        migrations.AlterModelOptions(
            name="rollout",
            options={"verbose_name": "rollout", "verbose_name_plural": "rollouts"},
        ),
        migrations.AddField(
            model_name="call",
            name="period",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="call",
            name="sequence",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="rollout",
            name="own_gate",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="rollout",
            name="period",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="version",
            name="overrides",
            field=models.JSONField(default=dict, verbose_name="overrides"),
        ),
        migrations.AddField(
            model_name="version",
            name="probe_problem",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="version",
            name="probed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="version",
            name="review_requested_at",
            field=models.DateTimeField(null=True, verbose_name="review requested"),
        ),
        migrations.AddField(
            model_name="version",
            name="status_by",
            field=models.CharField(blank=True, max_length=150),
        ),
        migrations.AddField(
            model_name="version",
            name="status_period",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="version",
            name="status_reason",
            field=models.TextField(blank=True),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(condition=models.Q(("sequence__isnull", True)), fields=["id"], name="call_uncounted"),
        ),
        migrations.AddConstraint(
            model_name="callsequence",
            constraint=models.CheckConstraint(condition=models.Q(("id", 1)), name="one_call_sequence"),
        ),
        migrations.AddField(
            model_name="ramp",
            name="version",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="skills_app.version"
            ),
        ),
        migrations.AddField(
            model_name="review",
            name="reviewer",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
                verbose_name="reviewer",
            ),
        ),
        migrations.AddField(
            model_name="review",
            name="version",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.SET_NULL, related_name="reviews", to="skills_app.version"
            ),
        ),
        migrations.AddConstraint(
            model_name="rollup",
            constraint=models.UniqueConstraint(
                fields=("skill_name", "skill_version", "period", "pinned", "hour"), name="one_rollup_an_hour"
            ),
        ),
    ]
