import json
from typing import Any
from uuid import uuid4

from django.db import models
from django.utils.translation import gettext_lazy as _

from skills_app.infra import clock
from skills_app.messages import msg
from skills_app.models.reviews import Review, ReviewDecision
from skills_app.models.skills import Skill, Version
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


class Import(models.Model):
    """One reading of an OpenAPI document or of an MCP server."""

    kind = models.CharField(_("kind"), max_length=16, choices=ImportKind)
    # The API's title, or the server's address.
    title = models.CharField(_("source"), max_length=2000)
    prefix = models.CharField(_("prefix"), max_length=64, blank=True)
    author = models.CharField(_("by"), max_length=150)
    created_at = models.DateTimeField(_("time"), default=clock.now)

    class Meta:
        verbose_name = _("import")
        verbose_name_plural = _("imports")
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.title


class ImportItem(models.Model):
    batch = models.ForeignKey(Import, models.CASCADE, related_name="items")
    source = models.CharField(max_length=300)
    name = models.CharField(max_length=64, db_index=True)
    state = models.CharField(max_length=16, choices=ItemState)
    reason = MessageField(blank=True)
    notes = MessageListField(default=list)
    # The manifest as the importer made it. The next import compares with this, and not with an author's edits.
    generated = models.TextField(blank=True)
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


class Drift(models.Model):
    """A difference between a skill's MCP tool and the approved one. The row exists only while they differ."""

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
        if self.draft is None:
            return msg("Its server has changed the tool, and the draft that held the change has been deleted.")
        if Review.objects.filter(digest=self.draft.digest, decision=ReviewDecision.REJECT).exists():
            return msg("Its server has changed the tool, and the change was rejected as {draft}.", draft=self.draft)
        return self.detail


class UpstreamRequest(models.Model):
    """A request that a worker list an upstream's tools or probe it, and the answer. The asker deletes the row."""

    id = models.UUIDField(primary_key=True, default=uuid4)
    request = models.TextField()
    answer = models.TextField(blank=True)
    asked_at = models.DateTimeField(default=clock.now)

    def __str__(self) -> str:
        return str(self.pk)
