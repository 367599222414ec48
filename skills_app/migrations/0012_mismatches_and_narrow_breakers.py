from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0011_name_the_totals"),
    ]

    operations = [
        migrations.AddField(
            model_name="breaker",
            name="only_for",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="call",
            name="mismatched_fields",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="version",
            name="is_imported",
            field=models.BooleanField(default=False),
        ),
    ]
