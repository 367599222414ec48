"""Routes that import skills, and that review, release or grant all the versions of an import at once."""

import json
from typing import Any

from django.urls import reverse
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, ShareField, reason_field, validated_data
from governance.api.grants import GrantSerializer, RevocationSerializer
from governance.api.releases import MoveSerializer
from governance.api.reviews import DecisionSerializer
from policies.roles import RolePermission
from skills_app.changes.lookups import find_holder, find_row
from skills_app.changes.refusals import invalid
from skills_app.imports.actions import batches
from skills_app.imports.actions.importing import MAX_ITEMS, apply_import, check_preview, read_mcp_server, read_openapi
from skills_app.imports.items import item_summaries, setup_needed, variables_needed
from skills_app.manifests.documents import SourceFile
from skills_app.messages import msg
from skills_app.models import PLANNED, Import, ImportKind, ItemState
from skills_app.rights import require_permission

_OPENAPI_FIELDS = ("document", "files", "base_url")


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
    prefix = serializers.CharField(max_length=64, default="", allow_blank=True)
    auth = serializers.DictField(required=False, help_text="As in a manifest. It replaces what a document says.")
    timeout = serializers.FloatField(required=False, help_text="How many seconds each skill waits for its upstream.")
    audience = serializers.CharField(max_length=2000, required=False, help_text="For OAuth2: sent to get a token.")
    resource = serializers.CharField(max_length=2000, required=False, help_text="For OAuth2: sent to get a token.")
    preview = serializers.BooleanField(default=False, help_text="Register nothing until it is applied.")


class ImportItemSerializer(serializers.Serializer):
    name = serializers.CharField()
    source = serializers.CharField(help_text="The operationId, or the tool's name.")  # type: ignore[assignment]
    version = serializers.CharField(allow_null=True, source="version.number")
    digest = serializers.CharField(allow_null=True, source="version.digest")
    state = serializers.CharField()
    notes = serializers.ListField(child=serializers.CharField())


class SkippedSerializer(serializers.Serializer):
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
    page = serializers.CharField(help_text="The path of its page in the admin.")


class ImportSerializer(ImportSummarySerializer, ImportDetailsSerializer):
    class Meta(ImportSummarySerializer.Meta):
        fields = [*ImportSummarySerializer.Meta.fields, *ImportDetailsSerializer().fields]


def _import_response(batch: Import, status: int = 200) -> Response:
    entries = item_summaries(batch)
    states = {"imported": [ItemState.IMPORTED], "unchanged": [ItemState.UNCHANGED], "planned": list(PLANNED)}
    details = {
        **{key: [entry.item for entry in entries if entry.item.state in wanted] for key, wanted in states.items()},
        "skipped": batch.items.filter(state=ItemState.SKIPPED),
        "removed": batch.items.filter(state=ItemState.REMOVED, version__isnull=False).select_related("version"),
        "variables": variables_needed(entries),
        "setup": list(dict.fromkeys(setup_needed(entries))),
        "page": reverse("admin:skills_app_import_change", args=[batch.pk]),
    }
    return Response({**ImportSummarySerializer(batch).data, **ImportDetailsSerializer(details).data}, status)


class ImportListView(ManagementView):
    serializer_class = ImportSummarySerializer
    has_preview = False

    @extend_schema(operation_id="imports_list", responses=ImportSummarySerializer(many=True))
    def get(self, request: Request) -> Response:
        """List imports, the newest first."""
        return self.page(Import.objects.all())

    @extend_schema(request=NewImportSerializer, responses={201: ImportSerializer})
    def post(self, request: Request) -> Response:
        """Import an OpenAPI document's operations or an MCP server's tools, as dev versions."""
        require_permission(self.actor, RolePermission.REGISTER)
        given = self.body(NewImportSerializer)
        kind, is_preview = given.pop("kind"), given.pop("preview")
        for field in given.keys() & (_OPENAPI_FIELDS if kind == ImportKind.MCP else ()):
            raise invalid(field, msg("The kind {kind} takes no {field}.", kind=kind, field=field), msg("Leave it out."))
        if "document" in given:
            given["document"] = SourceFile("", given["document"])
        elif "url" not in given or "files" in given:
            needed = "url" if kind == ImportKind.MCP else "document"
            raise invalid(needed, msg("The kind {kind} needs {field}.", kind=kind, field=needed), msg("Add it."))
        batch = (read_mcp_server if kind == ImportKind.MCP else read_openapi)(actor=self.actor, **given)
        check_preview(batch) if is_preview else apply_import(actor=self.actor, batch=batch)
        return _import_response(batch, 201)


class ImportDetailView(ManagementView):
    serializer_class = ImportSerializer

    def get(self, request: Request, id: int) -> Response:
        """Read an import, with each version's present digest."""
        return _import_response(find_row(Import.objects.all(), pk=id))


class ApplySerializer(BodySerializer):
    skills = serializers.ListField(child=serializers.CharField(), max_length=MAX_ITEMS, required=False)


class ApplyImportView(ManagementView):
    has_preview = False

    @extend_schema(request=ApplySerializer, responses=ImportSerializer)
    def post(self, request: Request, id: int) -> Response:
        """Register what a preview planned: all of it, or the named skills."""
        batch, names = find_row(Import.objects.all(), pk=id), self.body(ApplySerializer).get("skills")
        apply_import(actor=self.actor, batch=batch, names=names)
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


class RefusedSerializer(serializers.Serializer):
    version = serializers.CharField()
    code = serializers.CharField()
    reason = serializers.CharField()


@extend_schema_serializer(component_name="Tally")
class BatchResultSerializer(serializers.Serializer):
    done = serializers.ListField(child=serializers.CharField(), help_text="Each as name@version.")
    refused = RefusedSerializer(many=True)


class _BatchView(ManagementView):
    def run_batch(self, action: Any, id: int, given: dict[str, Any]) -> Response:
        result = action(actor=self.actor, batch=find_row(Import.objects.all(), pk=id), **given)
        refused = [
            {"version": version, "code": error.code, "reason": error.message} for version, error in result.refused
        ]
        return Response(BatchResultSerializer({"done": result.done, "refused": refused}).data)


class ImportReviewRequestView(_BatchView):
    @extend_schema(request=ChosenSerializer, responses=BatchResultSerializer)
    def post(self, request: Request, id: int) -> Response:
        """Ask security to review an import's versions."""
        return self.run_batch(batches.request_import_review, id, self.body(ChosenSerializer))


class ImportReviewsView(_BatchView):
    @extend_schema(request=ImportDecisionSerializer, responses=BatchResultSerializer)
    def post(self, request: Request, id: int) -> Response:
        """Review an import's versions. Each gets a review of its own, with its own digest."""
        return self.run_batch(batches.review_import, id, self.body(ImportDecisionSerializer))


class ImportStatusView(_BatchView):
    @extend_schema(request=ImportMoveSerializer, responses=BatchResultSerializer)
    def post(self, request: Request, id: int) -> Response:
        """Move an import's versions to another status."""
        return self.run_batch(batches.move_import, id, self.body(ImportMoveSerializer))


class ImportRolloutView(_BatchView):
    @extend_schema(request=ImportShareSerializer, responses=BatchResultSerializer)
    def patch(self, request: Request, id: int) -> Response:
        """Set the share of an import's active versions."""
        return self.run_batch(batches.set_import_share, id, self.body(ImportShareSerializer))


class ImportGrantsView(_BatchView):
    permission = RolePermission.EDIT_GRANTS

    @extend_schema(request=ImportGrantSerializer, responses=BatchResultSerializer)
    def post(self, request: Request, id: int) -> Response:
        """Give a right on an import's skills."""
        return self.run_batch(batches.grant_import, id, _with_holder(self.body(ImportGrantSerializer)))

    @extend_schema(parameters=[RevocationSerializer], responses={200: BatchResultSerializer})
    def delete(self, request: Request, id: int) -> Response:
        """Take a right on an import's skills away. The fields may be in the query, or in a JSON body with `digests`."""
        given = validated_data(ImportRevocationSerializer, request.data or self.action_parameters())
        return self.run_batch(batches.revoke_import, id, _with_holder(given))


def _with_holder(given: dict[str, Any]) -> dict[str, Any]:
    holder = find_holder(given.pop("account", None), given.pop("group", None))
    return given | {"holder": holder}
