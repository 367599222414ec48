from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("skills_app", "0025_floods")]

    operations = [
        migrations.AddField(
            model_name="importitem", name="checked", field=models.TextField(blank=True, db_default="", default="")
        ),
    ]
