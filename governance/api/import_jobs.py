"""Routes that read and resume the jobs on an import, and the 202 reply of the routes that start one."""

from typing import Any

from django.urls import reverse
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field, extend_schema_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import ManagementView
from skills_app.changes.lookups import find_row
from skills_app.changes.transaction import is_preview
from skills_app.gateway.requests import prefers_async
from skills_app.imports.actions.jobs import job_to_resume, run_job, start_job
from skills_app.imports.items import saved_imports
from skills_app.imports.jobs import JobResult, refusals_of, result_of
from skills_app.models import ImportJob, JobState

PREFER = OpenApiParameter(
    "Prefer", str, OpenApiParameter.HEADER, description="With `respond-async`, the reply is 202 and the running job."
)


class RefusedSerializer(serializers.Serializer):
    version = serializers.CharField()
    code = serializers.CharField()
    reason = serializers.CharField()


@extend_schema_serializer(component_name="Tally")
class BatchResultSerializer(serializers.Serializer):
    done = serializers.ListField(child=serializers.CharField(), help_text="Each as name@version.")
    refused = RefusedSerializer(many=True)


@extend_schema_serializer(component_name="JobResult")
class JobResultSerializer(BatchResultSerializer):
    remaining = serializers.ListField(child=serializers.CharField(), help_text="Those that it has not come to.")


class JobErrorSerializer(serializers.Serializer):
    code = serializers.CharField(source="error.code")
    reason = serializers.CharField(source="error_message")
    suggestion = serializers.CharField()


class JobSummarySerializer(serializers.Serializer):
    id = serializers.IntegerField()
    action = serializers.CharField()
    actor = serializers.CharField(source="actor.name")
    state = serializers.CharField(help_text="running, interrupted, done or failed.")
    total = serializers.IntegerField()
    processed = serializers.IntegerField(help_text="How many have been done or refused.")
    started_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)
    error = JobErrorSerializer(allow_null=True, help_text="Why it failed.")

    def get_fields(self) -> dict[str, serializers.Field]:
        return {"import": serializers.IntegerField(source="batch_id"), **super().get_fields()}


class JobSerializer(JobSummarySerializer):
    result = serializers.SerializerMethodField(help_text="Null while it runs.")

    @extend_schema_field(JobResultSerializer(allow_null=True))
    def get_result(self, job: ImportJob) -> dict[str, Any] | None:
        if job.state == JobState.RUNNING:
            return None
        result = result_of(job, refusals_of(job))
        return batch_result(result) | {"remaining": result.remaining}


ACCEPTED = {202: JobSerializer}


def batch_result(result: JobResult) -> dict[str, Any]:
    refused = [{"version": name, "code": error.code, "reason": error.message} for name, error in result.refused.items()]
    return dict(BatchResultSerializer({"done": result.done, "refused": refused}).data)


def waits(request: Request) -> bool:
    return is_preview() or not prefers_async(request.headers.get("Prefer", ""))


def accepted(job: ImportJob) -> Response:
    job = start_job(job)
    headers = {"Location": reverse("import_job", args=[job.batch_id, job.pk]), "Preference-Applied": "respond-async"}
    return Response(JobSerializer(job).data, 202, headers=headers)


def _find_job(id: int, job: int) -> ImportJob:
    return find_row(find_row(saved_imports(), pk=id).jobs.select_related("actor").defer("targets"), pk=job)


class JobListView(ManagementView):
    serializer_class = JobSummarySerializer

    @extend_schema(operation_id="imports_jobs_list", responses=JobSummarySerializer(many=True))
    def get(self, request: Request, id: int) -> Response:
        """List the jobs on an import, the newest first."""
        return self.page(find_row(saved_imports(), pk=id).jobs.select_related("actor").defer("targets"))


class JobDetailView(ManagementView):
    serializer_class = JobSerializer

    def get(self, request: Request, id: int, job: int) -> Response:
        """Read a job's progress and, once it has stopped, its result."""
        return self.respond(_find_job(id, job))


class ResumeJobView(ManagementView):
    serializer_class = JobSerializer

    @extend_schema(request=None, parameters=[PREFER], responses={200: JobSerializer, **ACCEPTED})
    def post(self, request: Request, id: int, job: int) -> Response:
        """Finish an interrupted job. One that is running or has ended is left as it is."""
        found = job_to_resume(self.actor, _find_job(id, job))
        if not waits(request):
            return accepted(found)
        if not found.ended_at:
            run_job(found)
        return self.respond(_find_job(id, job))
