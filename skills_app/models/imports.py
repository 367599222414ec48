import json
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db import models
from django.utils.translation import gettext_lazy as _

from policies.models import Account
from skills_app.infra import clock
from skills_app.manifests.manifest import SkillKind
from skills_app.messages import msg
from skills_app.models.reviews import Review, ReviewDecision
from skills_app.models.skills import KIND_LABELS, Skill, Version
from skills_app.models.wording import MessageField, MessageListField


class ImportKind(models.TextChoices):
    OPENAPI = "openapi", _("OpenAPI")
    MCP = "mcp", _("MCP")


class ItemState(models.TextChoices):
    NEW = "new", _("new")
    CHANGED = "changed", _("changed")
    IMPORTED = "imported", _("imported")
    UNCHANGED = "unchanged", _("unchanged")
    SKIPPED = "skipped", _("skipped")
    # The source no longer has the operation or tool from which a skill was imported.
    REMOVED = "removed", _("removed")


# The states of the items that a preview has found and nobody has imported yet.
PLANNED = (ItemState.NEW, ItemState.CHANGED)
_TOOL = SkillKind.TOOL.value


class Import(models.Model):
    """One reading of an OpenAPI document or of an MCP server."""

    kind = models.CharField(_("kind"), max_length=16, choices=ImportKind)
    # The API's title, or the server's address.
    title = models.CharField(_("source"), max_length=2000)
    prefix = models.CharField(_("prefix"), max_length=64, blank=True)
    author = models.CharField(_("by"), max_length=150)
    created_at = models.DateTimeField(_("time"), default=clock.now)
    # The items are saved and deleted in several transactions. Meanwhile this is false, and nobody is shown the import.
    is_complete = models.BooleanField(db_default=True, default=True)
    # What its author should know of the whole import, such as what else the source offers.
    notes = MessageListField(db_default=[], default=list)

    class Meta:
        verbose_name = _("import")
        verbose_name_plural = _("imports")
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.title


class ImportItem(models.Model):
    batch = models.ForeignKey(Import, models.CASCADE, related_name="items")
    kind = models.CharField(max_length=16, choices=KIND_LABELS, db_default=_TOOL, default=_TOOL)
    source = models.CharField(max_length=300)
    name = models.CharField(max_length=64, db_index=True)
    state = models.CharField(max_length=16, choices=ItemState)
    reason = MessageField(blank=True)
    notes = MessageListField(default=list)
    # The manifest as the importer made it. The next import compares with this, and not with an author's edits.
    generated = models.TextField(blank=True)
    # What checking the preview made of `generated`. It is kept until the item is registered, which then need not check.
    checked = models.TextField(blank=True, db_default="", default="")
    version = models.ForeignKey(Version, models.SET_NULL, null=True, related_name="+")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.name

    @property
    def document(self) -> dict[str, Any]:
        return dict(json.loads(self.generated))

    @property
    def endpoint(self) -> str:
        return str(self.document["execution"]["endpoint"])


class JobAction(models.TextChoices):
    CHECK = "check", _("Check the preview")
    APPLY = "apply", _("Import")
    REQUEST_REVIEW = "request_review", _("Ask for review")
    REVIEW = "review", _("Review")
    MOVE = "move", _("Change the status")
    SHARE = "share", _("Set the share")
    GRANT = "grant", _("Grant a right")
    REVOKE = "revoke", _("Revoke a right")


class JobState(models.TextChoices):
    RUNNING = "running", _("running")
    INTERRUPTED = "interrupted", _("interrupted")
    DONE = "done", _("done")
    FAILED = "failed", _("failed")


class ImportJob(models.Model):
    """One action on many of an import's items or versions, and how far it has come."""

    batch = models.ForeignKey(Import, models.CASCADE, related_name="jobs")
    actor = models.ForeignKey(Account, models.CASCADE, related_name="+")
    action = models.CharField(max_length=16, choices=JobAction)
    arguments = models.JSONField()
    # A hash of the request, by which a repeated one finds this job.
    fingerprint = models.CharField(max_length=64)
    total = models.PositiveIntegerField()
    # How many of the targets, from the first, have been done or refused.
    processed = models.PositiveIntegerField(default=0)
    # Resuming raises this, so that a thread which only looked dead can change nothing more.
    attempt = models.PositiveIntegerField(default=1)
    started_at = models.DateTimeField(default=clock.now)
    # When its thread last showed that it is alive. Null if the thread is known to have stopped.
    seen_at = models.DateTimeField(default=clock.now, null=True)
    ended_at = models.DateTimeField(null=True)
    # The body of the error that ended it early.
    error = MessageListField(null=True)
    # The id, label and digest of each item or version.
    targets = models.JSONField()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return f"{self.action} {self.processed}/{self.total}"

    @property
    def state(self) -> JobState:
        if self.ended_at:
            return JobState.FAILED if self.error else JobState.DONE
        is_alive = self.seen_at and (clock.now() - self.seen_at).total_seconds() < settings.LEASE_SECONDS
        return JobState.RUNNING if is_alive else JobState.INTERRUPTED


class ImportRefusal(models.Model):
    """Why a job left out one of its targets."""

    job = models.ForeignKey(ImportJob, models.CASCADE, related_name="refusals")
    label = models.CharField(max_length=129)
    error = MessageListField()

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return self.label


class Drift(models.Model):
    """A difference between what an MCP server lists and the approved skill. The row exists only while they differ."""

    skill = models.OneToOneField(Skill, models.CASCADE, primary_key=True, related_name="drift")
    approved = models.ForeignKey(Version, models.CASCADE, related_name="+")
    # The digest of the tool as the server lists it. Empty if the server has dropped the tool.
    tool_digest = models.CharField(max_length=64, blank=True)
    draft = models.ForeignKey(Version, models.SET_NULL, null=True, related_name="+")
    detail = MessageField()
    since = models.DateTimeField(default=clock.now)

    def __str__(self) -> str:
        return self.summary

    @property
    def summary(self) -> str:
        """Says what has become of the draft, since `detail` was written when the drift was found."""
        if not self.tool_digest or getattr(self.detail, "params", {}).get("draft") is None:
            return self.detail
        kind = msg(self.skill.kind)
        if self.draft is None:
            return msg(
                "Its server has changed the {kind}, and the draft that held the change has been deleted.", kind=kind
            )
        if Review.objects.filter(digest=self.draft.digest, decision=ReviewDecision.REJECT).exists():
            return msg(
                "Its server has changed the {kind}, and the change was rejected as {draft}.",
                kind=kind,
                draft=self.draft,
            )
        return self.detail


class UpstreamRequest(models.Model):
    """A question that a worker is to ask an upstream, and the answer, both encrypted. The asker deletes the row."""

    id = models.UUIDField(primary_key=True, default=uuid4)
    request = models.TextField()
    answer = models.TextField(blank=True)
    asked_at = models.DateTimeField(default=clock.now)

    def __str__(self) -> str:
        return str(self.pk)
