from django.db import migrations, models

import policies.clock


class Migration(migrations.Migration):
    dependencies = [
        ("policies", "0008_destination_queues"),
    ]

    # A default is no part of a table. Without this wrapper, SQLite would still copy each table.
    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    model_name="account",
                    name="created_at",
                    field=models.DateTimeField(default=policies.clock.now, verbose_name="created"),
                ),
                migrations.AlterField(
                    model_name="apikey",
                    name="created_at",
                    field=models.DateTimeField(default=policies.clock.now, verbose_name="created"),
                ),
                migrations.AlterField(
                    model_name="auditevent",
                    name="at",
                    field=models.DateTimeField(db_index=True, default=policies.clock.now, verbose_name="time"),
                ),
                migrations.AlterField(
                    model_name="consent",
                    name="created_at",
                    field=models.DateTimeField(default=policies.clock.now, verbose_name="given"),
                ),
                migrations.AlterField(
                    model_name="rule",
                    name="changed_at",
                    field=models.DateTimeField(default=policies.clock.now, verbose_name="last changed"),
                ),
            ]
        )
    ]
