import django.utils.timezone
from django.db import migrations, models

import skills_app.models.wording


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0013_mark_imported_versions"),
    ]

    operations = [
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("id", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("fingerprint", models.CharField(max_length=64)),
                ("sent_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("is_finished", models.BooleanField(default=False)),
                ("response", models.TextField(blank=True)),
            ],
        ),
        migrations.AddField(
            model_name="skill",
            name="switched_off_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="skill",
            name="switched_off_by",
            field=models.CharField(blank=True, max_length=150),
        ),
        migrations.AddField(
            model_name="skill",
            name="switched_off_reason",
            field=skills_app.models.wording.MessageField(blank=True),
        ),
        migrations.AlterField(
            model_name="importitem",
            name="state",
            field=models.CharField(
                choices=[
                    ("new", "new"),
                    ("changed", "changed"),
                    ("imported", "imported"),
                    ("unchanged", "unchanged"),
                    ("skipped", "skipped"),
                    ("removed", "removed"),
                ],
                max_length=16,
            ),
        ),
    ]
