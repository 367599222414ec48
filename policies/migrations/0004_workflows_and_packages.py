from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("policies", "0003_imports"),
    ]

    operations = [
        migrations.AddField(
            model_name="destination",
            name="path",
            field=models.TextField(blank=True, verbose_name="folder"),
        ),
    ]
