from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("skills_app", "0019_queue_outages")]

    operations = [
        migrations.RemoveIndex(model_name="call", name="call_by_context"),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(fields=["context_id", "agent", "user_id", "ended_at", "id"], name="call_by_context"),
        ),
    ]
