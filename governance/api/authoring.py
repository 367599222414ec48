"""Routes for authors' tools: the manifest schema, manifest downloads, dependents, and diagnosing a failed call."""

from django.http import HttpRequest, HttpResponse
from django.views.decorators.http import require_safe
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import ManagementView
from governance.downloads import manifest_download
from skills_app.calls.runtime import current_snapshot
from skills_app.calls.snapshot.entries import find_caller
from skills_app.changes.lookups import find_account, find_version
from skills_app.changes.refusals import invalid
from skills_app.manifests.checks.structure import schema_text
from skills_app.messages import msg
from skills_app.registry.dependents import compatibility_with_dependents
from skills_app.registry.diagnosis import diagnose


@require_safe
def manifest_schema(request: HttpRequest) -> HttpResponse:
    """Returns the JSON Schema of manifests. The route needs no API key, because editors send none."""
    return HttpResponse(schema_text(), "application/schema+json", headers={"Access-Control-Allow-Origin": "*"})


class ManifestDownloadView(ManagementView):
    @extend_schema(
        responses={(200, "application/yaml"): OpenApiTypes.OBJECT, (200, "application/zip"): OpenApiTypes.BINARY}
    )
    def get(self, request: Request, name: str, version: str) -> HttpResponse:
        """Download a version as a manifest, or a package as an archive, that registers unchanged."""
        return manifest_download(find_version(name, version))


class FitSerializer(serializers.Serializer):
    dependent = serializers.CharField()
    range = serializers.CharField()
    would_use_it = serializers.BooleanField(help_text="False when its range keeps it on other versions.")
    problems = serializers.ListField(child=serializers.CharField())


class FitListSerializer(serializers.Serializer):
    results = FitSerializer(many=True)
    next = serializers.CharField(allow_null=True, help_text="Always null: they come in one page.")


class DependentsView(ManagementView):
    serializer_class = FitListSerializer

    def get(self, request: Request, name: str, version: str) -> Response:
        """See whether the released skills that need this one would go on working with this version."""
        self.check_list_parameters()
        return self.respond({"results": compatibility_with_dependents(find_version(name, version)), "next": None})


class DiagnosisQuery(serializers.Serializer):
    version = serializers.CharField(max_length=200, required=False, help_text="As the call's URL spells it.")
    account = serializers.CharField(max_length=150, required=False, help_text="The caller. By default, you.")
    user = serializers.CharField(max_length=200, default="", allow_blank=True)


class ProblemSerializer(serializers.Serializer):
    code = serializers.CharField()
    message = serializers.CharField()
    fix = serializers.CharField()


class DiagnosisSerializer(serializers.Serializer):
    reaches = serializers.CharField(allow_null=True, help_text="The version that the call gets.")
    problems = ProblemSerializer(many=True)


class DiagnosisView(ManagementView):
    serializer_class = DiagnosisSerializer

    @extend_schema(parameters=[DiagnosisQuery])
    def get(self, request: Request, name: str) -> Response:
        """See why an account's call to this name, however it is misspelt, would find no skill."""
        query, snapshot = self.query(DiagnosisQuery), current_snapshot()
        account = find_account(query["account"]) if "account" in query else self.actor
        if (caller := find_caller(snapshot, account.pk)) is None:
            cause = msg("{name} is deactivated, so its keys are refused.", name=account.name)
            raise invalid("account", cause, msg("An admin can make it active again."))
        return self.respond(diagnose(snapshot, caller, query["user"], name, query.get("version")))
