from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0020_history_index"),
    ]

    operations = [
        migrations.CreateModel(
            name="Invalidation",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("key", models.TextField()),
            ],
        ),
    ]
