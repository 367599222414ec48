from django.db import models


class ArchiveFile(models.Model):
    """A file that holds the links of the audit chain from one position to another, and the records of their calls."""

    # As the key, this lets only one of two archivers record a file for the same links.
    first_position = models.BigIntegerField(primary_key=True)
    last_position = models.BigIntegerField(unique=True)
    name = models.CharField(max_length=100)
    size = models.BigIntegerField()
    # A keyed hash of the file's name and content.
    signature = models.CharField(max_length=64)
    calls = models.IntegerField()
    # The lowest and the highest id of its calls. Ids sort by time.
    first_call_id = models.UUIDField(null=True)
    last_call_id = models.UUIDField(null=True, db_index=True)
    last_ended_at = models.DateTimeField(null=True)
    # When to delete those of its calls that are still in the database. Null once none is left.
    delete_at = models.DateTimeField(null=True, db_index=True)

    def __str__(self) -> str:
        return self.name


class ArchivedHistory(models.Model):
    """What the `history` of rules needs of the calls in one context that are no longer in the database."""

    context_id = models.CharField(max_length=200)
    agent_id = models.BigIntegerField()
    user_id = models.CharField(max_length=200, blank=True)
    skill_name = models.CharField(max_length=64)
    skill_version = models.CharField(max_length=64, blank=True)
    state = models.CharField(max_length=24)
    last_at = models.DateTimeField()
    calls = models.BigIntegerField()
    # All the kinds of data that were detected in those calls, as `FoundKinds` stores them.
    found = models.TextField(default="", db_default="")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["context_id", "agent_id", "user_id", "skill_name", "skill_version", "state"],
                name="one_archived_history",
            )
        ]

    def __str__(self) -> str:
        return f"{self.context_id} {self.skill_name}"
