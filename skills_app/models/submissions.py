from django.db import models

from skills_app.infra import clock


class Submission(models.Model):
    """A form that has been sent, kept so that sending it again repeats its response and not its change."""

    # A hash of the token that the form carried.
    id = models.CharField(primary_key=True, max_length=64)
    # A hash of the URL and the entries.
    fingerprint = models.CharField(max_length=64)
    sent_at = models.DateTimeField(default=clock.now, db_index=True)
    is_finished = models.BooleanField(default=False)
    # The response may show a secret, so it is encrypted with the token, which only the browser has.
    response = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.id
