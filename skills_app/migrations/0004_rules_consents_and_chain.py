from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0003_breakers_and_fallbacks"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ChainHead",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("position", models.BigIntegerField(default=0)),
                ("hash", models.CharField(max_length=64)),
                ("signature", models.CharField(max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name="Link",
            fields=[
                ("position", models.BigIntegerField(primary_key=True, serialize=False)),
                ("event_id", models.BigIntegerField(null=True)),
                ("call_id", models.UUIDField(null=True)),
                ("hash", models.CharField(max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name="Reservation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("call_id", models.UUIDField(db_index=True)),
                ("spending_id", models.CharField(max_length=64)),
                ("amount", models.TextField()),
                ("window_ends", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Spending",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("spent", models.TextField()),
                ("window_ends", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.DeleteModel(
            name="CallSequence",
        ),
        migrations.AddField(
            model_name="call",
            name="consent_ids",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="call",
            name="decided_at",
            field=models.DateTimeField(null=True, verbose_name="decided"),
        ),
        migrations.AddField(
            model_name="call",
            name="decided_by",
            field=models.CharField(blank=True, max_length=150, verbose_name="decided by"),
        ),
        migrations.AddField(
            model_name="call",
            name="input_hash",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name="call",
            name="mark",
            field=models.CharField(default="", max_length=64),
        ),
        migrations.AddField(
            model_name="call",
            name="outcome_hash",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.AddField(
            model_name="call",
            name="provided",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="call",
            name="rules",
            field=models.JSONField(default=dict, verbose_name="rules"),
        ),
        migrations.AddField(
            model_name="installation",
            name="retired_keys",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="installation",
            name="rules_revision",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AlterField(
            model_name="call",
            name="state",
            field=models.CharField(
                choices=[
                    ("awaiting_approval", "awaiting approval"),
                    ("queued", "queued"),
                    ("running", "running"),
                    ("succeeded", "succeeded"),
                    ("failed", "failed"),
                ],
                max_length=24,
                verbose_name="state",
            ),
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(condition=models.Q(("state", "awaiting_approval")), fields=["id"], name="call_awaiting"),
        ),
        migrations.AddConstraint(
            model_name="chainhead",
            constraint=models.CheckConstraint(condition=models.Q(("id", 1)), name="one_chain_head"),
        ),
    ]
