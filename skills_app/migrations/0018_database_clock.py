from django.db import migrations, models

import policies.clock


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0017_processes"),
    ]

    # A default is no part of a table. Without this wrapper, SQLite would still copy each table.
    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    model_name="alert",
                    name="at",
                    field=models.DateTimeField(db_index=True, default=policies.clock.now, verbose_name="time"),
                ),
                migrations.AlterField(
                    model_name="delivery",
                    name="due_at",
                    field=models.DateTimeField(db_index=True, default=policies.clock.now, null=True),
                ),
                migrations.AlterField(
                    model_name="drift",
                    name="since",
                    field=models.DateTimeField(default=policies.clock.now),
                ),
                migrations.AlterField(
                    model_name="import",
                    name="created_at",
                    field=models.DateTimeField(default=policies.clock.now, verbose_name="time"),
                ),
                migrations.AlterField(
                    model_name="review",
                    name="at",
                    field=models.DateTimeField(default=policies.clock.now, verbose_name="time"),
                ),
                migrations.AlterField(
                    model_name="skill",
                    name="created_at",
                    field=models.DateTimeField(default=policies.clock.now, verbose_name="created"),
                ),
                migrations.AlterField(
                    model_name="submission",
                    name="sent_at",
                    field=models.DateTimeField(db_index=True, default=policies.clock.now),
                ),
                migrations.AlterField(
                    model_name="upstreamrequest",
                    name="asked_at",
                    field=models.DateTimeField(default=policies.clock.now),
                ),
                migrations.AlterField(
                    model_name="version",
                    name="registered_at",
                    field=models.DateTimeField(default=policies.clock.now, verbose_name="registered"),
                ),
                migrations.AlterField(
                    model_name="version",
                    name="status_since",
                    field=models.DateTimeField(default=policies.clock.now, verbose_name="in this status since"),
                ),
            ]
        )
    ]
