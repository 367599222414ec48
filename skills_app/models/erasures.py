from django.db import models


class Erasure(models.Model):
    """The erasure of an end user that is under way. The row lets a job finish it if its process dies."""

    user_id = models.CharField(max_length=200)
    # The user's calls with a lower id may still have their payloads.
    below = models.UUIDField()
    continued_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.user_id
