from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("skills_app", "0015_fill_switch_reasons"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="call",
            name="call_by_error",
        ),
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                condition=models.Q(("state", "failed")), fields=["error_code", "id", "skill_name"], name="call_by_error"
            ),
        ),
        migrations.AddIndex(
            model_name="charttotals",
            index=models.Index(fields=["span", "skill_name", "start", "failures", "calls"], name="tally_by_skill"),
        ),
        migrations.AddIndex(
            model_name="version",
            index=models.Index(fields=["status", "status_by", "status_since"], name="version_by_mover"),
        ),
        migrations.AddIndex(
            model_name="version",
            index=models.Index(fields=["status", "traffic_ratio"], name="version_by_share"),
        ),
        migrations.AddIndex(
            model_name="version",
            index=models.Index(fields=["status", "review_requested_at"], name="version_by_request"),
        ),
    ]
