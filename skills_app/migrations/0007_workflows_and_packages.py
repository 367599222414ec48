import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0006_imports"),
    ]

    operations = [
        migrations.CreateModel(
            name="StepResult",
            fields=[
                (
                    "call",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="skills_app.call",
                    ),
                ),
                ("sealed", models.TextField()),
            ],
        ),
        migrations.AddField(
            model_name="call",
            name="resumed_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="version",
            name="inherited",
            field=models.JSONField(null=True),
        ),
    ]
