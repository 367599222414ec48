from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("skills_app", "0021_invalidations")]

    operations = [
        migrations.CreateModel(
            name="Erasure",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("user_id", models.CharField(max_length=200)),
                ("below", models.UUIDField()),
                ("continued_at", models.DateTimeField()),
            ],
        ),
    ]
