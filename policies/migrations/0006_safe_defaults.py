from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("policies", "0005_signals_and_sign_in"),
    ]

    operations = [
        migrations.AddField(
            model_name="enduser",
            name="active",
            field=models.BooleanField(default=True, verbose_name="enabled"),
        ),
        migrations.AddField(
            model_name="rule",
            name="revision",
            field=models.BigIntegerField(default=0),
        ),
        migrations.AddIndex(model_name="auditevent", index=models.Index(fields=["action"], name="event_action")),
    ]
