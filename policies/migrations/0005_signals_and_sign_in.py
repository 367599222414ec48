import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("policies", "0004_workflows_and_packages"),
    ]

    operations = [
        migrations.AddField(
            model_name="account",
            name="oidc_subject",
            field=models.CharField(max_length=600, null=True, unique=True),
        ),
        migrations.AlterField(
            model_name="account",
            name="is_active",
            field=models.BooleanField(default=True, verbose_name="enabled"),
        ),
        migrations.AlterField(
            model_name="rule",
            name="changed_at",
            field=models.DateTimeField(default=django.utils.timezone.now, verbose_name="last changed"),
        ),
    ]
