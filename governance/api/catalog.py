"""The routes behind `skillward export`, `plan` and `apply`."""

import base64
import binascii
from typing import Any

from django.conf import settings
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, reason_field
from governance.api.skills import FindingSerializer
from skills_app.catalog.actions.applying import apply_folder, plan_folder
from skills_app.catalog.exporting import export_catalog
from skills_app.catalog.plans import FINGERPRINT_LENGTH, Outcome
from skills_app.limits import folder_too_large
from skills_app.messages import msg


@extend_schema_field(OpenApiTypes.BYTE)
class _BytesField(serializers.Field):
    def to_internal_value(self, data: Any) -> bytes:
        try:
            return base64.b64decode(data, validate=True)
        except (binascii.Error, TypeError, ValueError):
            raise serializers.ValidationError(msg("That is not base64.")) from None


class FolderSerializer(BodySerializer):
    files = serializers.DictField(child=_BytesField(), allow_empty=False, help_text="Each file in base64, by its path.")
    prune = serializers.BooleanField(default=False, help_text="Delete what the files lack, but no version or record.")

    def validate_files(self, files: dict[str, bytes]) -> dict[str, bytes]:
        if sum(map(len, files.values())) > settings.LIMITS.document_bytes:
            raise folder_too_large(settings.LIMITS.document_bytes)
        return files


class ApplyFolderSerializer(FolderSerializer):
    plan = serializers.RegexField(
        f"^[0-9a-f]{{{2 * FINGERPRINT_LENGTH}}}$",
        source="plan_id",
        help_text="The plan's id. STALE unless the server and the changes are still the same.",
        error_messages=dict.fromkeys(("invalid", "blank"), msg("That is not the id of a plan.")),
    )
    reason = reason_field()


class PlanLineSerializer(serializers.Serializer):
    sign = serializers.CharField(help_text="+ is added, - is removed, ! needs attention, and ~ is any other change.")
    text = serializers.CharField()


class PlannedChangeSerializer(serializers.Serializer):
    kind = serializers.CharField()
    name = serializers.CharField()
    outcome = serializers.ChoiceField([each.value for each in Outcome])
    lines = PlanLineSerializer(many=True)


class KeptSerializer(serializers.Serializer):
    kind = serializers.CharField()
    name = serializers.CharField()


class PlanSerializer(serializers.Serializer):
    id = serializers.CharField()
    changes = PlannedChangeSerializer(many=True)
    kept = KeptSerializer(many=True, help_text="What the server has and the files lack, without `prune`.")
    consequences = PlanLineSerializer(many=True)
    forbidden = FindingSerializer(many=True, help_text="Why this key may not apply it.")


class ExportSerializer(serializers.Serializer):
    files = serializers.DictField(help_text="The value to write as YAML to each path.")
    withdrawn = serializers.ListField(
        child=serializers.CharField(), help_text="The paths of versions that are left out."
    )
    packages = serializers.DictField(
        child=serializers.CharField(allow_null=True),
        help_text="The package to download to each folder, as NAME@VERSION. Null for one that is left out.",
    )


class CatalogView(ManagementView):
    serializer_class = ExportSerializer

    def get(self, request: Request) -> Response:
        """Read the whole catalog, with no secret."""
        return self.respond(export_catalog())


class PlanView(ManagementView):
    serializer_class = PlanSerializer
    has_preview = False

    @extend_schema(request=FolderSerializer)
    def post(self, request: Request) -> Response:
        """Say what applying a folder would change, and change nothing."""
        return self.respond(plan_folder(actor=self.actor, **self.body(FolderSerializer)))


class ApplyView(ManagementView):
    serializer_class = PlanSerializer
    has_preview = False

    @extend_schema(request=ApplyFolderSerializer)
    def post(self, request: Request) -> Response:
        """Make all of a plan's changes, or none."""
        return self.respond(apply_folder(actor=self.actor, **self.body(ApplyFolderSerializer)))
