from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("skills_app", "0010_apply_safe_defaults")]

    # Each table is pinned to the name that it has, so only the models are renamed.
    operations = [
        migrations.AlterModelTable("Rollup", "skills_app_rollup"),
        migrations.RenameModel("Rollup", "GateTotals"),
        migrations.AlterModelTable("Tally", "skills_app_tally"),
        migrations.RenameModel("Tally", "ChartTotals"),
    ]
