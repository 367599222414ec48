from functools import cached_property
from typing import Any

import django_filters
from django.core.files.uploadedfile import UploadedFile
from django.db.models import Q, QuerySet
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_serializer
from rest_framework import serializers
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, StrictJsonParser, names_field, reason_field
from governance.api.packages import PackageQuery, PackageSerializer
from policies.roles import RolePermission
from skills_app.access.toolsets import granted_toolsets_of
from skills_app.calls.runtime import current_snapshot
from skills_app.changes.lookups import find_skill, find_version
from skills_app.changes.refusals import invalid
from skills_app.discovery.skills import TIERS
from skills_app.inbox.tasks import versions_to_review
from skills_app.manifests.documents import SourceFile
from skills_app.manifests.findings import Severity
from skills_app.manifests.loading import SCHEMA_KEYS
from skills_app.messages import msg, shorten
from skills_app.models import Review, ReviewRole, Skill, Status, Version
from skills_app.models.skills import KIND_LABELS
from skills_app.packages.archives import MEDIA_TYPE
from skills_app.registry.actions.registration import delete_version, register_package, register_version
from skills_app.registry.dependencies import dependents_broken_without
from skills_app.registry.guarantees import guarantee_counts
from skills_app.registry.mismatches import commonest_mismatches
from skills_app.registry.package_review import package_summary
from skills_app.registry.readiness import findings_of
from skills_app.releases.actions.statuses import set_enabled
from skills_app.releases.actions.upstream_checks import with_statement_checked
from skills_app.releases.next_command import next_command
from skills_app.releases.review_state import has_review_role, reviews_of
from skills_app.rights import require_permission

_HEALTH = ["ok", "degraded"]


class VersionSummarySerializer(serializers.ModelSerializer):
    version = serializers.CharField(source="number")
    forced = serializers.BooleanField()
    health = serializers.ChoiceField(_HEALTH, help_text="Degraded while its circuit breaker is open.")

    class Meta:
        model = Version
        fields = ["version", "status", "digest", "traffic_ratio", "forced", "health"]


class FindingSerializer(serializers.Serializer):
    severity = serializers.ChoiceField([severity.value for severity in Severity])
    code = serializers.CharField()
    path = serializers.CharField()
    message = serializers.CharField()
    fix = serializers.CharField()
    file = serializers.CharField(required=False)
    line = serializers.IntegerField(required=False, allow_null=True)


class ReviewSerializer(serializers.ModelSerializer):
    reviewer = serializers.CharField(source="reviewer.name")

    class Meta:
        model = Review
        fields = ["role", "decision", "digest", "reviewer", "comment", "at"]


class VersionSerializer(VersionSummarySerializer):
    name = serializers.CharField(source="skill.name")
    kind = serializers.ChoiceField(list(KIND_LABELS), source="skill.kind")
    authors: Any = serializers.SlugRelatedField(slug_field="name", many=True, read_only=True)
    manifest = serializers.JSONField(source="manifest.document", help_text="In the main form, with schemas inline.")
    side_effects = names_field(
        source="manifest.execution.side_effects", help_text="With those of the skills that it calls."
    )
    consents = names_field(source="manifest.consents", help_text="With those of the skills that it calls.")
    connections = serializers.DictField(
        source="manifest.connections",
        child=names_field(),
        help_text="The providers at which it uses each user's own account, with the scopes.",
    )
    read_only = serializers.BooleanField(source="manifest.execution.read_only")  # type: ignore[assignment]
    findings = serializers.SerializerMethodField(help_text="As the catalog stands now, blockers first.")
    reviews = serializers.SerializerMethodField(help_text="Those that count for the present digest.")
    needed_by = serializers.SerializerMethodField(help_text="The versions that need it, and accept no other.")
    next_step = serializers.SerializerMethodField()
    package = serializers.SerializerMethodField(help_text="Null for any other kind.")

    class Meta(VersionSummarySerializer.Meta):
        fields = [
            *(
                "name",
                *VersionSummarySerializer.Meta.fields,
                "kind",
                "forced_reason",
                "findings",
                "next_step",
                "reviews",
            ),
            *("review_requested_at", "overrides", "needed_by", "authors", "registered_at", "status_since"),
            *("status_by", "status_reason", "side_effects", "consents", "connections", "read_only", "manifest"),
            "package",
        ]

    def to_representation(self, instance: Version) -> dict[str, Any]:
        self._findings = findings_of(instance)  # Two fields need them.
        return super().to_representation(instance)

    @extend_schema_field(FindingSerializer(many=True))
    def get_findings(self, version: Version) -> list[dict[str, Any]]:
        return [finding.as_dict() for finding in self._findings]

    @extend_schema_field(ReviewSerializer(many=True))
    def get_reviews(self, version: Version) -> Any:
        return ReviewSerializer(reviews_of(version).all, many=True).data

    @extend_schema_field(PackageSerializer(allow_null=True))
    def get_package(self, version: Version) -> Any:
        return PackageSerializer(package_summary(version.manifest)).data if version.manifest.is_package else None

    def get_needed_by(self, version: Version) -> list[str]:
        return [str(other) for other in dependents_broken_without(version.skill, version)]

    def get_next_step(self, version: Version) -> str:
        return next_command(version, self._findings)


class SkillSerializer(serializers.ModelSerializer):
    title = serializers.CharField(source="leading_version.title")
    description = serializers.CharField(source="leading_version.description")
    tier = serializers.CharField(source="leading_version.tier")
    category = serializers.CharField(source="leading_version.manifest.category")
    tags = serializers.ListField(source="leading_version.manifest.tags", child=serializers.CharField())
    health = serializers.ChoiceField(_HEALTH, help_text="Degraded while the breaker of a version in use is open.")
    versions = VersionSummarySerializer(many=True)

    class Meta:
        model = Skill
        fields = [
            *("name", "kind", "title", "description", "tier", "category", "tags"),
            *("enabled", "health", "created_at", "versions"),
        ]


@extend_schema_serializer(component_name="Skill")
class ListedSkillSerializer(SkillSerializer):
    awaiting_your_review = serializers.SerializerMethodField(help_text="The versions that wait for your review.")

    class Meta(SkillSerializer.Meta):
        fields = [*SkillSerializer.Meta.fields, "awaiting_your_review"]

    @cached_property
    def _to_review(self) -> set[int]:
        return versions_to_review(self.context["request"].user)

    def get_awaiting_your_review(self, skill: Skill) -> list[str]:
        return [version.number for version in skill.versions.all() if version.pk in self._to_review]


class MismatchSerializer(serializers.Serializer):
    version = serializers.CharField()
    path = serializers.CharField(help_text="The field's name in the schema, such as items[].owner. $ is the whole.")
    keyword = serializers.CharField(help_text="The schema's keyword that it broke, or null if the value was null.")
    calls = serializers.IntegerField()


class GuaranteeCountSerializer(serializers.Serializer):
    version = serializers.CharField()
    name = serializers.CharField(source="guarantee.name")
    held = serializers.IntegerField()
    broken = serializers.IntegerField()


class SkillDetailSerializer(SkillSerializer):
    guarantees = serializers.SerializerMethodField(help_text="With the numbers of real and shadow results.")
    output_mismatches = serializers.SerializerMethodField(help_text="The commonest, in its latest 1,000 calls.")
    needed_by = serializers.SerializerMethodField(help_text="The versions of other skills that fail without it.")
    your_review_roles = serializers.SerializerMethodField(help_text="The roles in which you may review its versions.")
    toolsets = serializers.SerializerMethodField(help_text="The granted toolsets that any of its versions is in.")

    class Meta(SkillSerializer.Meta):
        fields = [
            *SkillSerializer.Meta.fields,
            *("needed_by", "output_mismatches", "guarantees", "your_review_roles", "toolsets"),
        ]

    def get_toolsets(self, skill: Skill) -> list[str]:
        return [toolset.name for toolset in granted_toolsets_of(current_snapshot(), skill.name)]

    @extend_schema_field(GuaranteeCountSerializer(many=True))
    def get_guarantees(self, skill: Skill) -> Any:
        return GuaranteeCountSerializer(guarantee_counts(list(skill.versions.all())), many=True).data

    @extend_schema_field(MismatchSerializer(many=True))
    def get_output_mismatches(self, skill: Skill) -> Any:
        return MismatchSerializer(commonest_mismatches(skill), many=True).data

    def get_needed_by(self, skill: Skill) -> list[str]:
        return [str(other) for other in dependents_broken_without(skill)]

    def get_your_review_roles(self, skill: Skill) -> list[str]:
        account = self.context["request"].user
        return [role for role in ReviewRole.values if has_review_role(account, skill.leading_version, role)]


class UploadSerializer(serializers.Serializer):
    yaml = serializers.FileField(help_text="The manifest, as YAML or JSON.")
    input_schema = serializers.FileField(required=False)
    output_schema = serializers.FileField(required=False)


class KillSwitchSerializer(BodySerializer):
    enabled = serializers.BooleanField()
    reason = reason_field()


class SkillFilter(django_filters.FilterSet):
    # The filters that the database applies come first, so that the others read fewer manifests.
    name_prefix = django_filters.CharFilter("name", "startswith")
    kind = django_filters.ChoiceFilter(choices=list(KIND_LABELS.items()))
    text = django_filters.CharFilter(
        method="_by_text", help_text="In its name, or in a version's title or description."
    )
    status = django_filters.ChoiceFilter(method="_by_status", choices=Status.choices, help_text="Of any version.")
    awaiting_your_review = django_filters.BooleanFilter(method="_by_awaited_review")
    tags = django_filters.CharFilter(method="_by_tags", help_text="Separated by commas. It has any of them.")
    category = django_filters.CharFilter(method="_by_manifest")
    tier = django_filters.ChoiceFilter(method="_by_manifest", choices=[(tier, tier) for tier in TIERS])

    def _by_text(self, skills: QuerySet[Skill], name: str, text: str) -> QuerySet[Skill]:
        versions = Version.objects.filter(Q(title__icontains=text) | Q(description__icontains=text))
        return skills.filter(Q(name__icontains=text) | Q(pk__in=versions.values("skill")))

    def _by_status(self, skills: QuerySet[Skill], name: str, status: str) -> QuerySet[Skill]:
        return skills.filter(pk__in=Version.objects.filter(status=status).values("skill"))

    def _by_awaited_review(self, skills: QuerySet[Skill], name: str, wanted: bool) -> QuerySet[Skill]:
        waiting = Q(pk__in=Version.objects.filter(pk__in=versions_to_review(self.request.user)).values("skill"))
        return skills.filter(waiting if wanted else ~waiting)

    def _by_tags(self, skills: QuerySet[Skill], name: str, text: str) -> QuerySet[Skill]:
        tags = {tag.strip() for tag in text.split(",")}
        candidates = skills.filter(pk__in=Version.objects.filter(tags__name__in=tags).values("skill"))
        found = [skill.pk for skill in candidates if not tags.isdisjoint(skill.leading_version.manifest.tags)]
        return skills.filter(pk__in=found)

    def _by_manifest(self, skills: QuerySet[Skill], name: str, wanted: str) -> QuerySet[Skill]:
        """Filters by the version that represents each skill in the list, which no column identifies."""
        found = [skill.pk for skill in skills if getattr(skill.leading_version.manifest, name) == wanted]
        return skills.filter(pk__in=found)


class SkillListView(ManagementView):
    serializer_class = ListedSkillSerializer
    filter_backends = [DjangoFilterBackend]
    filterset_class = SkillFilter
    queryset = Skill.objects.none()
    parser_classes = [StrictJsonParser, MultiPartParser]
    order = "name"

    @extend_schema(operation_id="skills_list", responses=ListedSkillSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List the catalog."""
        return self.page(Skill.objects.prefetch_related("versions__breaker"))

    @extend_schema(
        parameters=[PackageQuery],
        request={
            MEDIA_TYPE: OpenApiTypes.BINARY,
            "application/yaml": OpenApiTypes.STR,
            "application/json": OpenApiTypes.OBJECT,
            "multipart/form-data": UploadSerializer,
        },
        responses={200: VersionSerializer, 201: VersionSerializer},
    )
    def post(self, request: Request) -> Response:
        """Register a manifest, or a package's ZIP archive, as a dev version. The answer is 200 if nothing changed."""
        require_permission(self.actor, RolePermission.REGISTER)
        number, files = self.query(PackageQuery).get("version"), _uploaded_files(request)
        file = files.pop("yaml")
        # Tools label an archive in many ways, and no manifest begins as one does.
        is_archive = "zip" in request.content_type.lower().partition(";")[0] or file.content.startswith(b"PK\x03\x04")
        if is_archive and not files:
            registration = register_package(actor=self.actor, archive=file.content, number=number)
        elif number is not None:
            raise invalid("version", msg("Only a package takes a version here."), msg("Write it in the manifest."))
        else:
            registration = register_version(actor=self.actor, file=file, schemas=files)
        version = with_statement_checked(self.actor, registration.version)
        return Response(VersionSerializer(version).data, 201 if registration.changed else 200)


def _uploaded_files(request: Request) -> dict[str, SourceFile]:
    if not request.content_type.lower().startswith("multipart/"):
        name = "manifest.json" if "json" in request.content_type.lower() else "manifest.yaml"
        return {"yaml": SourceFile(name, request.read())}
    files = {}
    suggestion = msg("Send one part named yaml, and at most one each of input_schema and output_schema.")
    parts: Any = request.data
    for part, (given, *more) in parts.lists():
        if more or part not in ("yaml", *SCHEMA_KEYS):
            raise invalid("yaml", msg("The part {part!r} is unknown or repeated.", part=shorten(part, 60)), suggestion)
        is_file = isinstance(given, UploadedFile)
        files[part] = SourceFile(given.name, given.read()) if is_file else SourceFile(part, given.encode())
    if "yaml" not in files:
        raise invalid("yaml", msg("The upload has no manifest."), suggestion)
    return files


class SkillDetailView(ManagementView):
    serializer_class = SkillDetailSerializer

    def get(self, request: Request, name: str) -> Response:
        """Read a skill."""
        return self.respond(find_skill(name))

    @extend_schema(request=KillSwitchSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Switch every version of a skill off, or on again."""
        return self.respond(set_enabled(actor=self.actor, name=name, **self.body(KillSwitchSerializer)))


class VersionDetailView(ManagementView):
    serializer_class = VersionSerializer

    def get(self, request: Request, name: str, version: str) -> Response:
        """Read a version, with its manifest."""
        return self.respond(find_version(name, version))

    def delete(self, request: Request, name: str, version: str) -> Response:
        """Delete a version that never left dev."""
        delete_version(actor=self.actor, name=name, number=version)
        return Response(status=204)
