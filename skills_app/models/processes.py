from django.db import models
from django.utils.translation import gettext_lazy as _


class Process(models.Model):
    """What a web process, worker or scheduler last said about itself. Each writes its own row every few seconds."""

    id = models.UUIDField(primary_key=True)
    # For a worker, this is Celery's node name.
    name = models.CharField(_("name"), max_length=300)
    pid = models.PositiveIntegerField()
    release = models.CharField(_("release"), max_length=64)
    # `skillward up` is all three.
    is_web = models.BooleanField()
    is_worker = models.BooleanField()
    is_scheduler = models.BooleanField()
    # The address at which a web process listens.
    url = models.TextField(default="", db_default="")

    queues = models.JSONField(_("queues"), default=list)
    # How many calls a worker may run at once, and how many it is running.
    concurrency = models.PositiveIntegerField(default=0)
    running = models.PositiveIntegerField(default=0)
    # For each variable that a destination lists, whether it is set in this process.
    variables = models.JSONField(default=dict)
    # How far the host's clock is ahead of the database's.
    skew_seconds = models.FloatField(default=0)
    # Equal for processes that use the same Redis database. Empty if Redis does not answer, and null if none is asked.
    redis_id = models.CharField(max_length=32, null=True)  # noqa: DJ001
    # When a worker last received a job from a scheduler.
    ticked_at = models.DateTimeField(null=True)

    started_at = models.DateTimeField(_("started"))
    seen_at = models.DateTimeField(_("last seen"))
    # A process that is stopping takes no more calls.
    stopping = models.BooleanField(default=False)
    stopped = models.BooleanField(default=False)

    class Meta:
        verbose_name = _("process")
        verbose_name_plural = _("processes")
        ordering = ["name", "started_at"]

    def __str__(self) -> str:
        return self.name
