import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("policies", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Consent",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("user_id", models.CharField(db_index=True, max_length=200, verbose_name="end user")),
                ("scopes", models.JSONField(verbose_name="scopes")),
                ("constraints", models.JSONField(blank=True, null=True, verbose_name="constraints")),
                ("given_by", models.CharField(max_length=150, verbose_name="recorded by")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="given")),
                ("expires_at", models.DateTimeField(verbose_name="expires")),
                ("revoked_at", models.DateTimeField(blank=True, null=True, verbose_name="revoked")),
            ],
            options={
                "verbose_name": "consent",
                "verbose_name_plural": "consents",
                "ordering": ["-created_at"],
            },
        ),
        migrations.CreateModel(
            name="Rule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100, unique=True, verbose_name="name")),
                ("skills", models.JSONField(default=list, verbose_name="skills")),
                ("tags", models.JSONField(default=list, verbose_name="tags")),
                ("agents", models.JSONField(default=list, verbose_name="agents")),
                (
                    "mode",
                    models.CharField(
                        choices=[("enforce", "Enforce"), ("observe", "Observe")],
                        default="enforce",
                        max_length=16,
                        verbose_name="mode",
                    ),
                ),
                ("when", models.TextField(default="true", verbose_name="when")),
                (
                    "effect",
                    models.CharField(
                        choices=[
                            ("deny", "Deny"),
                            ("require_approval", "Require approval"),
                            ("rate_limit", "Rate limit"),
                            ("budget", "Budget"),
                            ("provide", "Provide values"),
                        ],
                        max_length=24,
                        verbose_name="effect",
                    ),
                ),
                ("limit", models.JSONField(null=True, verbose_name="limit")),
                ("values", models.JSONField(null=True, verbose_name="values")),
                ("message", models.TextField(blank=True, verbose_name="message")),
                ("suggestion", models.TextField(blank=True, verbose_name="suggestion")),
                ("recipe", models.JSONField(null=True)),
                ("changed_by", models.CharField(max_length=150, verbose_name="changed by")),
                ("changed_at", models.DateTimeField(default=django.utils.timezone.now, verbose_name="changed")),
            ],
            options={
                "verbose_name": "rule",
                "verbose_name_plural": "rules",
                "ordering": ["name"],
            },
        ),
        migrations.AddField(
            model_name="account",
            name="user_id",
            field=models.CharField(blank=True, max_length=200, verbose_name="end user"),
        ),
        migrations.AddField(
            model_name="account",
            name="user_source",
            field=models.CharField(
                choices=[
                    ("header", "header: its code is trusted to name the user in X-User-ID"),
                    ("token", "token: only a consent token names the user"),
                    ("fixed", "fixed: it always acts for its own end user"),
                ],
                default="header",
                max_length=8,
                verbose_name="user source",
            ),
        ),
        migrations.AddField(
            model_name="auditevent",
            name="mark",
            field=models.CharField(default="", max_length=64),
        ),
        migrations.AddField(
            model_name="auditevent",
            name="sequence",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddIndex(
            model_name="auditevent",
            index=models.Index(condition=models.Q(("sequence__isnull", True)), fields=["id"], name="event_unsealed"),
        ),
        migrations.AddField(
            model_name="consent",
            name="agent",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
                verbose_name="agent",
            ),
        ),
    ]
