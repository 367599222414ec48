"""Routes that import skills, and that review, release or grant all the versions of an import at once."""

import json
from typing import Any

from django.urls import reverse
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.access.grants import GrantSerializer, RevocationSerializer
from governance.api.base import BodySerializer, ManagementView, ShareField, names_field, reason_field, validated_data
from governance.api.import_jobs import ACCEPTED, PREFER, BatchResultSerializer, accepted, batch_result, waits
from governance.api.releases import MoveSerializer
from governance.api.reviews import DecisionSerializer
from policies.roles import RolePermission
from skills_app.changes.lookups import find_holder, find_row
from skills_app.changes.refusals import invalid
from skills_app.imports.actions.importing import MAX_ITEMS, MCP_KINDS, read_mcp_server, read_openapi
from skills_app.imports.actions.jobs import item_job, run_batch, run_job, version_job
from skills_app.imports.items import item_summaries, listed_items, saved_imports, setup_needed, variables_needed
from skills_app.manifests.documents import SourceFile
from skills_app.messages import msg
from skills_app.models import PLANNED, Import, ImportKind, ItemState, JobAction
from skills_app.rights import key_of, require_permission

_OPENAPI_FIELDS = ("document", "files", "base_url")
_MCP_FIELDS = ("kinds",)


def _digests_field(**options: Any) -> serializers.DictField:
    help_text = "For each chosen skill's name, the digest that was read."
    return serializers.DictField(child=serializers.CharField(max_length=100), help_text=help_text, **options)


@extend_schema_field({"type": ["string", "object"]})
class _DocumentField(serializers.JSONField):
    def to_internal_value(self, data: Any) -> Any:
        return (data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)).encode()


class NewImportSerializer(BodySerializer):
    kind = serializers.ChoiceField(ImportKind.values)
    document = _DocumentField(required=False, help_text="For openapi: its text, in JSON or YAML.")
    base_url = serializers.CharField(
        max_length=1000, required=False, allow_blank=True, help_text="For openapi: replaces the document's server."
    )
    files = serializers.DictField(
        child=_DocumentField(),
        required=False,
        help_text="For openapi: the text of each file that the document refers to, by its path from the document.",
    )
    url = serializers.CharField(
        max_length=2000,
        required=False,
        help_text="For mcp: its address, or stdio:NAME. For openapi: the document's URL, which is downloaded "
        "unless `document` is given.",
    )
    kinds = serializers.ListField(
        child=serializers.CharField(max_length=20),
        required=False,
        help_text=f"For mcp: what to import, of {', '.join(MCP_KINDS)}. By default, only tools.",
    )
    prefix = serializers.CharField(max_length=64, default="", allow_blank=True)
    auth = serializers.DictField(required=False, help_text="As in a manifest. It replaces what a document says.")
    timeout = serializers.FloatField(required=False, help_text="How many seconds each skill waits for its upstream.")
    audience = serializers.CharField(max_length=2000, required=False, help_text="For OAuth2: sent to get a token.")
    resource = serializers.CharField(max_length=2000, required=False, help_text="For OAuth2: sent to get a token.")
    provider = serializers.CharField(
        max_length=64,
        required=False,
        help_text="Instead of `auth`: the skills use each user's own account there. "
        "For mcp, the default is the provider that was discovered from `url`.",
    )
    scopes = names_field(required=False, help_text="What the skills need at the provider.")
    preview = serializers.BooleanField(default=False, help_text="Register nothing until it is applied.")


class ImportItemSerializer(serializers.Serializer):
    name = serializers.CharField()
    kind = serializers.CharField()
    source = serializers.CharField(help_text="The operationId, or the name or URI in MCP.")  # type: ignore[assignment]
    version = serializers.CharField(allow_null=True, source="version.number")
    digest = serializers.CharField(allow_null=True, source="version.digest")
    state = serializers.CharField()
    notes = serializers.ListField(child=serializers.CharField())


class SkippedSerializer(serializers.Serializer):
    kind = serializers.CharField()
    source = serializers.CharField()  # type: ignore[assignment]
    reason = serializers.CharField()


class ImportSummarySerializer(serializers.ModelSerializer):
    class Meta:
        model = Import
        fields = ["id", "kind", "title", "prefix", "author", "created_at"]


class ImportDetailsSerializer(serializers.Serializer):
    imported = ImportItemSerializer(many=True)
    unchanged = ImportItemSerializer(many=True)
    planned = ImportItemSerializer(many=True, help_text="What applying a preview would register.")
    skipped = SkippedSerializer(many=True)
    removed = ImportItemSerializer(many=True, help_text="Skills whose operation or tool the source no longer has.")
    variables = serializers.ListField(child=serializers.CharField(), help_text="Those that its skills read.")
    setup = serializers.ListField(child=serializers.CharField(), help_text="What the server still needs.")
    notes = serializers.ListField(child=serializers.CharField(), help_text="Such as what else the source offers.")
    page = serializers.CharField(help_text="The path of its page in the admin.")


class ImportSerializer(ImportSummarySerializer, ImportDetailsSerializer):
    class Meta(ImportSummarySerializer.Meta):
        fields = [*ImportSummarySerializer.Meta.fields, *ImportDetailsSerializer().fields]


def _import_response(batch: Import, status: int = 200) -> Response:
    entries = item_summaries(listed_items(batch), with_findings=False)
    executions = [entry.execution for entry in entries]
    states = {"imported": [ItemState.IMPORTED], "unchanged": [ItemState.UNCHANGED], "planned": list(PLANNED)}
    details = {
        **{key: [entry.item for entry in entries if entry.item.state in wanted] for key, wanted in states.items()},
        "skipped": batch.items.filter(state=ItemState.SKIPPED),
        "removed": batch.items.filter(state=ItemState.REMOVED, version__isnull=False).select_related("version"),
        "variables": variables_needed(executions),
        "setup": list(dict.fromkeys(setup_needed(executions))),
        "notes": batch.notes,
        "page": reverse("admin:skills_app_import_change", args=[batch.pk]),
    }
    return Response({**ImportSummarySerializer(batch).data, **ImportDetailsSerializer(details).data}, status)


class ImportListView(ManagementView):
    serializer_class = ImportSummarySerializer
    has_preview = False

    @extend_schema(operation_id="imports_list", responses=ImportSummarySerializer(many=True))
    def get(self, request: Request) -> Response:
        """List imports, the newest first."""
        return self.page(saved_imports())

    @extend_schema(request=NewImportSerializer, parameters=[PREFER], responses={201: ImportSerializer, **ACCEPTED})
    def post(self, request: Request) -> Response:
        """Import an OpenAPI document's operations or an MCP server's tools, resources and prompts, as dev versions."""
        require_permission(self.actor, RolePermission.REGISTER)
        given = self.body(NewImportSerializer)
        kind, is_preview = given.pop("kind"), given.pop("preview")
        for field in given.keys() & (_OPENAPI_FIELDS if kind == ImportKind.MCP else _MCP_FIELDS):
            raise invalid(field, msg("The kind {kind} takes no {field}.", kind=kind, field=field), msg("Leave it out."))
        if "document" in given:
            given["document"] = SourceFile("", given["document"])
        elif "url" not in given or "files" in given:
            needed = "url" if kind == ImportKind.MCP else "document"
            raise invalid(needed, msg("The kind {kind} needs {field}.", kind=kind, field=needed), msg("Add it."))
        batch = (read_mcp_server if kind == ImportKind.MCP else read_openapi)(actor=self.actor, **given)
        job = item_job(self.actor, batch, JobAction.CHECK if is_preview else JobAction.APPLY)
        if not waits(request):
            return accepted(job)
        run_job(job)
        return _import_response(batch, 201)


class ImportDetailView(ManagementView):
    serializer_class = ImportSerializer

    def get(self, request: Request, id: int) -> Response:
        """Read an import, with each version's present digest."""
        return _import_response(find_row(saved_imports(), pk=id))


class ApplySerializer(BodySerializer):
    skills = serializers.ListField(child=serializers.CharField(), max_length=MAX_ITEMS, required=False)


class ApplyImportView(ManagementView):
    has_preview = False

    @extend_schema(request=ApplySerializer, parameters=[PREFER], responses={200: ImportSerializer, **ACCEPTED})
    def post(self, request: Request, id: int) -> Response:
        """Register what a preview planned: all of it, or the named skills."""
        batch, names = find_row(saved_imports(), pk=id), self.body(ApplySerializer).get("skills")
        job = item_job(self.actor, batch, JobAction.APPLY, names)
        if not waits(request):
            return accepted(job)
        run_job(job)
        return _import_response(batch)


class ChosenSerializer(BodySerializer):
    digests = _digests_field(required=False)


class ImportDecisionSerializer(DecisionSerializer):
    digest = None  # type: ignore[assignment]
    digests = _digests_field()


class ImportMoveSerializer(MoveSerializer, ChosenSerializer):
    pass


class ImportGrantSerializer(GrantSerializer, ChosenSerializer):
    pass


class ImportRevocationSerializer(RevocationSerializer, ChosenSerializer):
    pass


class ImportShareSerializer(ChosenSerializer):
    traffic_ratio = ShareField()
    reason = reason_field()


_BATCH_RESPONSES = {200: BatchResultSerializer, **ACCEPTED}


class _BatchView(ManagementView):
    def run_batch(self, action: JobAction, id: int, given: dict[str, Any]) -> Response:
        job = version_job(self.actor, find_row(saved_imports(), pk=id), action, **given)
        return Response(batch_result(run_batch(job))) if waits(self.request) else accepted(job)


class ImportReviewRequestView(_BatchView):
    @extend_schema(request=ChosenSerializer, parameters=[PREFER], responses=_BATCH_RESPONSES)
    def post(self, request: Request, id: int) -> Response:
        """Ask security to review an import's versions."""
        return self.run_batch(JobAction.REQUEST_REVIEW, id, self.body(ChosenSerializer))


class ImportReviewsView(_BatchView):
    @extend_schema(request=ImportDecisionSerializer, parameters=[PREFER], responses=_BATCH_RESPONSES)
    def post(self, request: Request, id: int) -> Response:
        """Review an import's versions. Each gets a review of its own, with its own digest."""
        return self.run_batch(JobAction.REVIEW, id, self.body(ImportDecisionSerializer))


class ImportStatusView(_BatchView):
    @extend_schema(request=ImportMoveSerializer, parameters=[PREFER], responses=_BATCH_RESPONSES)
    def post(self, request: Request, id: int) -> Response:
        """Move an import's versions to another status."""
        return self.run_batch(JobAction.MOVE, id, self.body(ImportMoveSerializer))


class ImportRolloutView(_BatchView):
    @extend_schema(request=ImportShareSerializer, parameters=[PREFER], responses=_BATCH_RESPONSES)
    def patch(self, request: Request, id: int) -> Response:
        """Set the share of an import's active versions."""
        return self.run_batch(JobAction.SHARE, id, self.body(ImportShareSerializer))


class ImportGrantsView(_BatchView):
    permission = RolePermission.EDIT_GRANTS

    @extend_schema(request=ImportGrantSerializer, parameters=[PREFER], responses=_BATCH_RESPONSES)
    def post(self, request: Request, id: int) -> Response:
        """Give a right on an import's skills."""
        return self.run_batch(JobAction.GRANT, id, _with_holder(self.body(ImportGrantSerializer)))

    @extend_schema(parameters=[RevocationSerializer, PREFER], responses=_BATCH_RESPONSES)
    def delete(self, request: Request, id: int) -> Response:
        """Take a right on an import's skills away. The fields may be in the query, or in a JSON body with `digests`."""
        given = validated_data(ImportRevocationSerializer, request.data or self.action_parameters())
        return self.run_batch(JobAction.REVOKE, id, _with_holder(given))


def _with_holder(given: dict[str, Any]) -> dict[str, Any]:
    holder = find_holder(given.pop("account", None), given.pop("group", None))
    return given | {"holder": key_of(holder)}
