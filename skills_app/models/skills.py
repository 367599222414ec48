import json
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from django.db import models
from django.utils.translation import gettext_lazy as _

from policies.models import Account
from skills_app.infra import clock
from skills_app.manifests.manifest import Execution, Manifest, SkillKind
from skills_app.models.wording import MessageField, MessageListField


class Status(models.TextChoices):
    DEV = "dev", _("dev")
    STAGING = "staging", _("staging")
    ACTIVE = "active", _("active")
    DEPRECATED = "deprecated", _("deprecated")
    INACTIVE = "inactive", _("inactive")


_STATUS_RANKING = [Status.INACTIVE, Status.DEV, Status.DEPRECATED, Status.STAGING, Status.ACTIVE]


KIND_LABELS = {
    SkillKind.TOOL.value: _("tool"),
    SkillKind.RESOURCE.value: _("resource"),
    SkillKind.PROMPT.value: _("prompt"),
    SkillKind.PACKAGE.value: _("package"),
}


class Tag(models.Model):
    name = models.CharField(_("name"), max_length=64, unique=True)

    class Meta:
        verbose_name = _("tag")
        verbose_name_plural = _("tags")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class Skill(models.Model):
    name = models.CharField(_("name"), max_length=64, unique=True)
    kind = models.CharField(_("kind"), max_length=16, choices=KIND_LABELS, default=SkillKind.TOOL.value)
    enabled = models.BooleanField(_("enabled"), default=True)
    # When it was last switched off, by whom and why.
    switched_off_at = models.DateTimeField(null=True)
    switched_off_by = models.CharField(max_length=150, blank=True)
    switched_off_reason = MessageField(blank=True)
    created_at = models.DateTimeField(_("created"), default=clock.now)
    # The installation's revision when this skill, its versions or its grants last changed.
    revision = models.BigIntegerField(default=0, db_index=True)

    class Meta:
        verbose_name = _("skill")
        verbose_name_plural = _("skills")
        ordering = ["name"]
        permissions = [("call", "Call"), ("develop", "Develop"), ("release", "Release")]

    def __str__(self) -> str:
        return self.name

    @cached_property
    def leading_version(self) -> "Version":
        """Returns the version with the highest-ranked status, whose title, tier and tags represent the skill."""

        def rank(version: Version) -> tuple[int, int, datetime]:
            activation = version.activation if version.status == Status.ACTIVE else None
            return _STATUS_RANKING.index(Status(version.status)), activation or 0, version.status_since

        return max(self.versions.all(), key=rank)

    @property
    def health(self) -> str:
        """Returns "degraded" or "ok". Dev and inactive versions serve no users, so they count only as a last resort."""
        in_use = [v for v in self.versions.all() if v.status not in (Status.DEV, Status.INACTIVE)]
        return "degraded" if any(v.health == "degraded" for v in in_use or [self.leading_version]) else "ok"

    def active_versions(self) -> list["Version"]:
        """Returns the active versions, the most recently activated first."""
        return list(self.versions.filter(status=Status.ACTIVE).order_by("-activation"))

    def staging_version(self) -> "Version | None":
        return self.versions.filter(status=Status.STAGING).first()


class Version(models.Model):
    skill = models.ForeignKey(Skill, models.CASCADE, related_name="versions", verbose_name=_("skill"))
    number = models.CharField(_("version"), max_length=64)
    # The manifest is stored as text, because jsonb would reorder a schema's properties.
    document = models.TextField(_("manifest"))
    digest = models.CharField(_("digest"), max_length=64)
    title = models.CharField(_("title"), max_length=200)
    description = models.TextField(_("description"))
    tier = models.CharField(_("tier"), max_length=16)
    tags = models.ManyToManyField(Tag, related_name="versions", verbose_name=_("tags"))
    findings = MessageListField(_("findings"), default=list)
    authors = models.ManyToManyField(Account, related_name="+", verbose_name=_("registered by"))
    registered_at = models.DateTimeField(_("registered"), default=clock.now)
    review_requested_at = models.DateTimeField(_("review requested"), null=True)
    # When the upstream was last probed, and the problem that the probe found, if any.
    probed_at = models.DateTimeField(null=True)
    probe_problem = MessageField(blank=True)
    # Whether the contract came from an import. `Manifest` then leaves more of its checks and defaults to the upstream.
    is_imported = models.BooleanField(default=False)
    # The digest of the MCP tool as first seen after release. It is used if the manifest gives no digest.
    first_tool_digest = models.CharField(max_length=64, blank=True)
    # The approved MCP tool's definition, kept to show how the tool has drifted.
    approved_tool = models.TextField(blank=True)
    # The fallbacks' `Footprint` when security approved the version, or when it left dev unapproved.
    reviewed_footprint = models.JSONField(null=True)
    # The `Footprint`, the retention and the ranges of the skills that it calls. Frozen with `reviewed_footprint`.
    inherited = models.JSONField(null=True)
    # The paths that people chose to mask when they saved calls as examples in this version.
    example_mask = models.JSONField(default=list)
    # Whether a call has been saved as an example since the manifest was last registered, so that no file has it yet.
    has_saved_example = models.BooleanField(default=False)

    status = models.CharField(_("status"), max_length=16, choices=Status, default=Status.DEV)
    status_since = models.DateTimeField(_("in this status since"), default=clock.now)
    # The rollout's period when the status began or, in dev, when the content was registered.
    status_period = models.BigIntegerField(default=0)
    status_by = models.CharField(max_length=150, blank=True)
    status_reason = MessageField(blank=True)
    left_dev = models.BooleanField(default=False)
    # The revision at which the version last became active. It orders two active versions without relying on clocks.
    activation = models.BigIntegerField(null=True)
    traffic_ratio = models.FloatField(_("traffic ratio"), default=0)
    forced_reason = models.TextField(_("reason for forcing"), blank=True)
    overrides = models.JSONField(_("overrides"), default=dict)

    class Meta:
        verbose_name = _("version")
        verbose_name_plural = _("versions")
        ordering = ["-id"]
        # The dashboard looks for versions in these states, and without an index would read every manifest on the way.
        indexes = [
            models.Index(fields=["status", "status_by", "status_since"], name="version_by_mover"),
            models.Index(fields=["status", "traffic_ratio"], name="version_by_share"),
            models.Index(fields=["status", "review_requested_at"], name="version_by_request"),
            # Every release looks for the few versions that call other skills.
            models.Index(fields=["id"], condition=models.Q(inherited__isnull=False), name="version_with_callees"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["skill", "number"], name="one_row_per_version"),
            models.UniqueConstraint(fields=["skill"], condition=models.Q(status="staging"), name="one_staging_version"),
            models.CheckConstraint(condition=models.Q(traffic_ratio__range=(0, 1)), name="traffic_ratio_is_a_share"),
        ]

    def __str__(self) -> str:
        return f"{self.skill.name}@{self.number}"

    @cached_property
    def manifest(self) -> Manifest:
        return Manifest(json.loads(self.document), self.inherited, is_imported=self.is_imported)

    @property
    def forced(self) -> bool:
        return bool(self.forced_reason)

    @property
    def execution(self) -> Execution:
        """Returns the manifest's execution with the owner's overrides applied."""
        return replace(self.manifest.execution, **self.overrides)

    @property
    def health(self) -> str:
        return "degraded" if hasattr(self, "breaker") and self.breaker.is_open else "ok"


class FileContent(models.Model):
    """The bytes of a package's file. Versions that have the same file share a row."""

    sha256 = models.CharField(max_length=64, unique=True)
    content = models.BinaryField()
    versions = models.ManyToManyField(Version, related_name="file_contents")

    def __str__(self) -> str:
        return self.sha256
