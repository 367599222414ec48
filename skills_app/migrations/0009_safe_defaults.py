from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0008_signals_and_sign_in"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="idempotencykey",
            name="one_call_per_idempotency_key",
        ),
        migrations.AddField(
            model_name="call",
            name="rules_revision",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="callpayload",
            name="masks_more",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="idempotencykey",
            name="user_id",
            field=models.CharField(blank=True, max_length=200),
        ),
        migrations.AddField(
            model_name="version",
            name="approved_tool",
            field=models.TextField(blank=True),
        ),
        migrations.AlterField(
            model_name="alert",
            name="kind",
            field=models.CharField(
                choices=[
                    ("invalid_input", "Validation failures jump"),
                    ("breaker", "A breaker opens or closes"),
                    ("rollback", "A ramp rolls back"),
                    ("drift", "An MCP tool changes"),
                    ("forced", "A release is forced"),
                    ("review", "A review waits"),
                    ("call", "A call waits for a person"),
                    ("restore", "A backup is restored"),
                    ("test", "A test"),
                ],
                max_length=16,
                verbose_name="kind",
            ),
        ),
        migrations.AddConstraint(
            model_name="idempotencykey",
            constraint=models.UniqueConstraint(fields=("agent", "user_id", "key"), name="one_call_per_user_and_key"),
        ),
    ]
