"""Routes for call records and the audit log, and for settling calls."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import django_filters
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Q, QuerySet
from django.http import StreamingHttpResponse
from django_filters.fields import IsoDateTimeField
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from starlette.datastructures import Headers

from governance.api.base import BodySerializer, ManagementView, names_field, reason_field
from governance.downloads import records_download
from policies.models import Account, AuditEvent
from policies.roles import RolePermission
from skills_app.audit.archive import may_be_archived
from skills_app.audit.exports import MEDIA_TYPES
from skills_app.calls.history import filters
from skills_app.calls.history.causes import cause_of
from skills_app.calls.history.visibility import unknown_writes, visible_calls, visible_payload
from skills_app.changes.lookups import find_row
from skills_app.detection.kinds import FoundKinds
from skills_app.errors import Code, SkillwardError
from skills_app.formats.durations import DURATION, parse_duration
from skills_app.formats.jsontext import checked_to_json
from skills_app.gateway.requests import read_user
from skills_app.inbox.actions.settlements import settle_call
from skills_app.infra import clock
from skills_app.messages import msg
from skills_app.models import Call, Settlement
from skills_app.models.calls import UNSETTLED
from skills_app.models.holds import holds_of


class UnknownWriteSerializer(serializers.Serializer):
    call_id = serializers.UUIDField(source="pk")
    step = serializers.IntegerField(allow_null=True)
    skill = serializers.CharField(source="skill_name")
    idempotency_key = serializers.UUIDField(source="pk", help_text="What an HTTP or MCP upstream was sent.")


class HoldSerializer(serializers.Serializer):
    rule = serializers.CharField()
    message = serializers.CharField()
    approvers = serializers.ListField(child=serializers.CharField())
    approved_by = serializers.CharField(help_text="The account that approved. Empty until one has.")
    approved_as = serializers.ListField(child=serializers.CharField(), help_text="Which of `approvers` it was.")


class FoundKindsSerializer(serializers.Serializer):
    input = names_field()
    output = names_field()
    hidden = names_field(help_text="The kinds in the output of which the caller got no value.")


class CallSerializer(serializers.ModelSerializer):
    skill = serializers.CharField(source="skill_name")
    version = serializers.CharField(source="skill_version")
    agent = serializers.CharField(source="agent_name")
    client = serializers.CharField(source="client_name", help_text="The person's own client, or empty for a key.")
    user = serializers.CharField(source="user_id")
    parent_id = serializers.UUIDField(allow_null=True, help_text="The call that this is a fallback or a step of.")
    step = serializers.IntegerField(allow_null=True, help_text="Its number there. A fallback has none.")
    degraded = serializers.BooleanField()
    consent_ids = serializers.ListField(child=serializers.UUIDField())
    rules = serializers.DictField(child=serializers.CharField(), help_text="The verdict of each rule that applied.")
    mismatched_fields = serializers.DictField(
        child=serializers.CharField(), help_text="Where its result did not match the output schema, and how."
    )
    unknown_writes = serializers.SerializerMethodField(help_text="Until it is settled: what to look for upstream.")
    holds = serializers.SerializerMethodField(help_text="One for each rule that made it wait for approval.")
    found = serializers.SerializerMethodField(
        help_text="The kinds of data that detectors found, if a rule had them run."
    )

    @extend_schema_field(FoundKindsSerializer)
    def get_found(self, call: Call) -> Any:
        return FoundKinds.from_stored(call.found).as_lists()

    @extend_schema_field(HoldSerializer(many=True))
    def get_holds(self, call: Call) -> Any:
        return HoldSerializer(holds_of(call), many=True).data if call.holds or call.is_awaiting else []

    @extend_schema_field(UnknownWriteSerializer(many=True))
    def get_unknown_writes(self, call: Call) -> Any:
        return UnknownWriteSerializer(unknown_writes([call])[call], many=True).data if call.is_unsettled else []

    class Meta:
        model = Call
        fields = [
            *("id", "kind", "state", "skill", "version", "digest", "pinned", "agent", "user", "context_id"),
            *("status_code", "error_code", "created_at", "sent_at", "ended_at", "duration_ms", "retry_count"),
            *("consumed_resources", "audit_trail", "parent_id", "step", "degraded", "fallback", "settlement"),
            *("consent_ids", "rules", "decided_by", "decided_at", "sequence", "unknown_writes", "mismatched_fields"),
            *("client", "user_proof", "holds", "found"),
        ]


class CallWithPayloadSerializer(CallSerializer):
    input = serializers.JSONField(allow_null=True, help_text="Redacted. Null when erased, or not yours to read.")
    output = serializers.JSONField(allow_null=True)
    error_message = serializers.CharField(allow_null=True)
    server_output = serializers.CharField(
        allow_null=True, help_text="What a stdio server printed before it exited. For security, auditors and admins."
    )
    samples = serializers.ListField(
        child=serializers.CharField(), help_text="Which of `input` and `outcome` were too large, and are only a sample."
    )
    cause = serializers.CharField(allow_null=True, help_text="Why it failed or fell back. It quotes no payload.")

    class Meta(CallSerializer.Meta):
        fields = [*CallSerializer.Meta.fields, "input", "output", "error_message", "server_output", "samples", "cause"]


class _TimeOrAgeField(IsoDateTimeField):
    def to_python(self, value: Any) -> Any:
        if isinstance(value, str) and DURATION.fullmatch(value):
            return clock.now() - timedelta(seconds=parse_duration(value))
        return super().to_python(value)


class _TimeFilter(django_filters.IsoDateTimeFilter):
    field_class = _TimeOrAgeField

    def __init__(self, column: str, lookup: str, **options: Any) -> None:
        # A time in the year 1 or 9999 can overflow when it is converted to UTC.
        earliest, latest = (datetime(year, 1, 1, tzinfo=UTC) for year in (2, 9999))
        options["help_text"] = "A time, or how long ago, such as 10m, 2h or 7d."
        super().__init__(column, lookup, validators=[MinValueValidator(earliest), MaxValueValidator(latest)], **options)


def _filter_by(condition: Callable[[Any], Q]) -> Callable[[QuerySet[Call], str, Any], QuerySet[Call]]:
    return lambda calls, _name, value: calls.filter(condition(value))


class CallFilter(django_filters.FilterSet):
    skill = django_filters.CharFilter("skill_name")
    version = django_filters.CharFilter("skill_version")
    context_id = django_filters.CharFilter(method=_filter_by(filters.in_context))
    user = django_filters.CharFilter("user_id")
    agent = django_filters.CharFilter(method=_filter_by(filters.of_agent))
    client = django_filters.CharFilter(method=_filter_by(filters.of_client))
    error_code = django_filters.CharFilter(method=_filter_by(filters.with_error))
    state = django_filters.CharFilter(method=_filter_by(filters.in_state))
    parent_id = django_filters.UUIDFilter()
    unsettled = django_filters.BooleanFilter(method="_unsettled", help_text="Its outcome is unknown, and unsettled.")
    rule = django_filters.CharFilter(
        method=_filter_by(filters.with_rule_decision), help_text="A rule that applied to it, also under a former name."
    )
    since = _TimeFilter("created_at", "gte", method=_filter_by(filters.since))
    until = _TimeFilter("created_at", "lt", method=_filter_by(filters.until))

    def _unsettled(self, calls: QuerySet[Call], name: str, wanted: bool) -> QuerySet[Call]:
        return calls.filter(UNSETTLED if wanted else ~UNSETTLED)


def _calls_visible_to(actor: Account, request: Request) -> QuerySet[Call]:
    headers = Headers(raw=[(name.lower().encode(), value.encode("latin-1")) for name, value in request.headers.items()])
    return visible_calls(actor, read_user(headers))


class CallListView(ManagementView):
    serializer_class = CallSerializer
    filter_backends = [DjangoFilterBackend]
    filterset_class = CallFilter
    queryset = Call.objects.none()
    permission = RolePermission.READ_CALLS

    @extend_schema(operation_id="calls_list", responses=CallSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List calls, newest first. An agent sees its own, for the user that it names as in a call."""
        return self.page(_calls_visible_to(self.actor, request))


class ExactRenderer(JSONRenderer):
    """Renders JSON without rounding the numbers in a payload."""

    def render(self, data: Any, accepted_media_type: str | None = None, renderer_context: Any = None) -> bytes:
        return checked_to_json(data)


class CallDetailView(ManagementView):
    renderer_classes = [ExactRenderer]
    permission = RolePermission.READ_CALLS

    @extend_schema(responses=CallWithPayloadSerializer)
    def get(self, request: Request, id: str) -> Response:
        """Read a call's record. Its payloads are for security, auditors, admins and whoever made it."""
        visible = _calls_visible_to(self.actor, request)
        if call_id := may_be_archived(id):
            cause = msg("No call with this id is in the database. The calls of that time have been archived.")
            fix = msg("On the server's machine, run: skillward audit export --calls --id {id}", id=call_id)
            raise SkillwardError(Code.NOT_FOUND, cause, fix)
        call = find_row(visible, pk=id)
        payload: dict[str, Any] = visible_payload(self.actor, call) or {}
        outcome = payload.get("outcome") or {}
        shown = {"input": payload.get("input"), "output": outcome.get("data"), "cause": cause_of(call) or None}
        shown |= {key: outcome.get(key) for key in ("error_message", "server_output")}
        return Response({**CallSerializer(call).data, **shown, "samples": payload.get("samples", [])})


class EventSerializer(serializers.ModelSerializer):
    class Meta:
        model = AuditEvent
        fields = ["id", "at", "actor", "action", "target", "before", "after", "reason", "sequence"]


class EventFilter(django_filters.FilterSet):
    actor = django_filters.CharFilter()
    action = django_filters.CharFilter()
    target = django_filters.CharFilter()
    since = _TimeFilter("at", "gte")
    until = _TimeFilter("at", "lt")


class EventListView(ManagementView):
    serializer_class = EventSerializer
    filter_backends = [DjangoFilterBackend]
    filterset_class = EventFilter
    queryset = AuditEvent.objects.none()
    permission = RolePermission.READ_AUDIT_LOG

    @extend_schema(responses=EventSerializer(many=True))
    def get(self, request: Request) -> Response:
        """Read the audit log, newest first."""
        return self.page(AuditEvent.objects.all())


class FormatSerializer(serializers.Serializer):
    format = serializers.ChoiceField(list(MEDIA_TYPES), default="jsonl")


class _ExportView(ManagementView):
    list_parameters = ("format",)
    filter_backends = [DjangoFilterBackend]
    permission = RolePermission.READ_AUDIT_LOG

    @extend_schema(
        parameters=[FormatSerializer],
        filters=True,
        responses={(200, media_type): OpenApiTypes.STR for media_type in MEDIA_TYPES.values()},
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        """Download them as JSON Lines or CSV, oldest first. No payload is included."""
        return records_download(self.filter_queryset(self.get_queryset()), self.query(FormatSerializer)["format"])


class EventsExportView(_ExportView):
    filterset_class = EventFilter
    queryset = AuditEvent.objects.all()


class CallsExportView(_ExportView):
    filterset_class = CallFilter
    queryset = Call.objects.all()


class SettlementSerializer(BodySerializer):
    outcome = serializers.ChoiceField(Settlement.values)
    comment = reason_field()


class CallSettlementView(ManagementView):
    serializer_class = CallSerializer

    @extend_schema(request=SettlementSerializer)
    def post(self, request: Request, id: str) -> Response:
        """Say what became of a call whose outcome was unknown."""
        return self.respond(settle_call(actor=self.actor, call_id=id, **self.body(SettlementSerializer)))
