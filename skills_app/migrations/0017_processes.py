from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0016_dashboard_indexes"),
    ]

    operations = [
        migrations.RenameModel("ToolListing", "UpstreamRequest"),
        migrations.RenameField("upstreamrequest", "endpoint", "request"),
        migrations.AlterField("upstreamrequest", "request", models.TextField()),
        migrations.CreateModel(
            name="Process",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=300, verbose_name="name")),
                ("pid", models.PositiveIntegerField()),
                ("release", models.CharField(max_length=64, verbose_name="release")),
                ("is_web", models.BooleanField()),
                ("is_worker", models.BooleanField()),
                ("is_scheduler", models.BooleanField()),
                ("queues", models.JSONField(default=list, verbose_name="queues")),
                ("concurrency", models.PositiveIntegerField(default=0)),
                ("running", models.PositiveIntegerField(default=0)),
                ("variables", models.JSONField(default=dict)),
                ("skew_seconds", models.FloatField(default=0)),
                ("redis_id", models.CharField(max_length=32, null=True)),
                ("ticked_at", models.DateTimeField(null=True)),
                ("started_at", models.DateTimeField(verbose_name="started")),
                ("seen_at", models.DateTimeField(verbose_name="last seen")),
                ("stopping", models.BooleanField(default=False)),
                ("stopped", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "process",
                "verbose_name_plural": "processes",
                "ordering": ["name", "started_at"],
            },
        ),
    ]
