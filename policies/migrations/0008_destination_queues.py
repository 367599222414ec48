from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("policies", "0007_roles_from_the_provider"),
    ]

    operations = [
        migrations.AddField(
            model_name="destination",
            name="queue",
            field=models.CharField(blank=True, db_default="", default="", max_length=64, verbose_name="queue"),
        ),
    ]
