"""The shadow traffic of a rollout, its samples, and saving a call as an example."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, ShareField, names_field
from governance.api.skills import VersionSerializer
from policies.roles import RolePermission
from skills_app.changes.lookups import find_row, find_skill
from skills_app.models import Call, Version
from skills_app.releases.actions.examples import save_example
from skills_app.releases.shadow_report import ShadowReport, read_samples, shadow_report

_MAX_SAMPLES = 100


class ShadowChangeSerializer(BodySerializer):
    ratio = ShareField(required=False, help_text="The share of the active versions' calls to copy.")
    ignore = names_field(required=False, help_text="Paths that may differ, such as items[*].id.")
    unordered = names_field(required=False, help_text="The paths of lists whose order may differ.")
    restart = serializers.BooleanField(required=False, help_text="Forget the staging version's shadows so far.")


class PathCountSerializer(serializers.Serializer):
    path = serializers.CharField()
    count = serializers.IntegerField(source="calls")


class LatencySerializer(serializers.Serializer):
    p50_ms = serializers.IntegerField(allow_null=True)
    p95_ms = serializers.IntegerField(allow_null=True)


class ShadowSerializer(serializers.Serializer):
    ratio = serializers.FloatField(source="rollout.shadow_ratio")
    ignore = names_field(source="rollout.shadow_ignore")
    unordered = names_field(source="rollout.shadow_unordered")
    summary = serializers.CharField()
    compared = serializers.IntegerField(help_text="`same` and `differing` together.")
    same = serializers.IntegerField()
    differing = serializers.IntegerField()
    failed = serializers.IntegerField()
    skipped = serializers.IntegerField()
    dropped = serializers.IntegerField(help_text="Those of `skipped` that gave way to real calls.")
    paths = PathCountSerializer(many=True, help_text="Where calls differed, the commonest first.")
    reordered = serializers.SerializerMethodField(help_text="Those of `paths` at which a list had another order.")
    noise = PathCountSerializer(many=True, help_text="Where the active version also differs from itself.")
    ignored = PathCountSerializer(many=True, help_text="Where calls differed, and `ignore` or `unordered` allows it.")
    failed_with = serializers.DictField(source="counts.failures", child=serializers.IntegerField())
    skipped_for = serializers.DictField(source="counts.skips", child=serializers.IntegerField())
    active_latency = LatencySerializer(source="counts.original_totals")
    staging_latency = LatencySerializer(source="counts.totals")

    def get_reordered(self, report: ShadowReport) -> list[str]:
        return sorted(report.reordered)


class SampleChangeSerializer(serializers.Serializer):
    path = serializers.CharField()
    kind = serializers.CharField(help_text="value, id (an id or a time), key, shape or order.")
    active = serializers.CharField(allow_null=True, help_text="As JSON text, perhaps cut. Null if it has no value.")
    staging = serializers.CharField(allow_null=True)


class ShadowSampleSerializer(serializers.Serializer):
    call_id = serializers.UUIDField(help_text="The original.")
    paths = names_field()
    changes = SampleChangeSerializer(many=True)
    error_code = serializers.CharField(allow_null=True)
    error_message = serializers.CharField(required=False)
    active = serializers.JSONField(required=False, help_text="The whole result or request, if both are short.")
    staging = serializers.JSONField(required=False)


class SampleListSerializer(serializers.Serializer):
    results = ShadowSampleSerializer(many=True)


class ShadowSamplesView(ManagementView):
    permission = RolePermission.READ_PAYLOADS
    serializer_class = SampleListSerializer

    def get(self, request: Request, name: str) -> Response:
        """Read samples of the staging version's shadows that differed or failed."""
        results: list[dict[str, Any]] = []
        if version := find_skill(name).staging_version():
            results = read_samples(version, shadow_report(version), _MAX_SAMPLES)
        return self.respond({"results": results})


class ExampleSerializer(BodySerializer):
    mask = names_field(required=False, help_text="More paths to mask, in the input and in the output.")


class VersionWithExampleSerializer(VersionSerializer):
    untested = serializers.SerializerMethodField(help_text="Where shadows differed, and the example cannot test it.")

    class Meta(VersionSerializer.Meta):
        fields = [*VersionSerializer.Meta.fields, "untested"]

    def get_untested(self, version: Version) -> list[str]:
        return self.context["untested"]


class CallExampleView(ManagementView):
    permission = RolePermission.READ_PAYLOADS
    serializer_class = VersionWithExampleSerializer

    @extend_schema(request=ExampleSerializer)
    def post(self, request: Request, id: str) -> Response:
        """Save a call, masked, as an example in its skill's next version."""
        given = self.body(ExampleSerializer)
        version, plan = save_example(actor=self.actor, call=find_row(Call.objects.all(), pk=id), **given)
        context = {**self.get_serializer_context(), "untested": plan.untested}
        return Response(self.get_serializer(version, context=context).data)
