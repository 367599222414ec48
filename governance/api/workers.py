from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import ManagementView
from skills_app.calls.runtime import current_snapshot
from skills_app.monitoring.overview import Overview, ProcessRole, ProcessState


class ProcessSerializer(serializers.Serializer):
    name = serializers.CharField(source="row.name", help_text="For a worker, Celery's node name.")
    pid = serializers.IntegerField(source="row.pid")
    roles = serializers.ListField(child=serializers.ChoiceField(ProcessRole.values))
    state = serializers.ChoiceField(ProcessState.values, help_text="A lost process went silent without stopping.")
    queues = serializers.ListField(source="row.queues", child=serializers.CharField())
    running = serializers.IntegerField(source="row.running", help_text="The calls that it is running.")
    concurrency = serializers.IntegerField(source="row.concurrency", help_text="How many it may run at once.")
    release = serializers.CharField(source="row.release")
    skew_seconds = serializers.FloatField(
        source="row.skew_seconds", help_text="How far its clock is ahead of the database's."
    )
    missing_variables = serializers.ListField(
        child=serializers.CharField(), help_text="Those that versions in use on its queues need, and that it lacks."
    )
    started_at = serializers.DateTimeField(source="row.started_at")
    seen_at = serializers.DateTimeField(source="row.seen_at")


class QueueSerializer(serializers.Serializer):
    name = serializers.CharField()
    length = serializers.IntegerField(help_text="The calls that wait for a worker.")
    oldest_seconds = serializers.FloatField(help_text="How long the oldest has waited, or 0.")
    workers = serializers.IntegerField(help_text="The workers that take its calls.")


class SchedulerSerializer(serializers.Serializer):
    last_tick = serializers.DateTimeField(allow_null=True, help_text="When a worker last received a job from it.")
    ticks_have_stopped = serializers.BooleanField()


class ProcessProblemSerializer(serializers.Serializer):
    code = serializers.CharField(
        help_text="`redis`, `unserved_queue`, `missing_variables`, `no_ticks`, `clock_skew` or `mixed_releases`."
    )
    message = serializers.CharField()
    fix = serializers.CharField()


class WorkersSerializer(serializers.Serializer):
    processes = ProcessSerializer(many=True)
    queues = QueueSerializer(many=True)
    scheduler = SchedulerSerializer(source="*")
    problems = ProcessProblemSerializer(many=True)


class WorkersView(ManagementView):
    serializer_class = WorkersSerializer

    def get(self, request: Request) -> Response:
        """Read the processes, the queues and the scheduler's last tick."""
        return self.respond(Overview(current_snapshot()))
