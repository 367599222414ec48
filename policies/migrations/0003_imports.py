from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("policies", "0002_rules_consents_and_chain"),
    ]

    operations = [
        migrations.AddField(
            model_name="destination",
            name="command",
            field=models.JSONField(blank=True, default=list, verbose_name="command"),
        ),
    ]
