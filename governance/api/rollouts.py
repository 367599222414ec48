"""Routes for a skill's rollout: its shares, testers, shadow traffic, gate and ramp, and each version's totals."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, DurationTextField, ManagementView, ShareField, names_field, reason_field
from governance.api.shadows import ShadowChangeSerializer, ShadowSerializer
from governance.api.skills import VersionSerializer
from skills_app.changes.lookups import find_skill
from skills_app.infra import clock
from skills_app.releases.actions.rollouts import update_rollout
from skills_app.releases.actions.statuses import roll_back
from skills_app.releases.ramp_decision import MAX_STEPS
from skills_app.releases.rollouts import Release, VersionColumn
from skills_app.stats.comparison import Conclusion
from skills_app.stats.gates import MAX_CALLS, MAX_MILLISECONDS


class TestersSerializer(BodySerializer):
    users = names_field(required=False)
    agents = names_field(required=False)


class GateSerializer(BodySerializer):
    hold = DurationTextField(required=False)
    min_calls = serializers.IntegerField(min_value=0, max_value=MAX_CALLS, required=False)
    success_rate = ShareField(required=False)
    p95_ms = serializers.IntegerField(min_value=1, max_value=MAX_MILLISECONDS, required=False, allow_null=True)
    max_differing = ShareField(required=False, allow_null=True, help_text="Of the shadows. Null needs no shadows.")


class RampSerializer(BodySerializer):
    steps = serializers.ListField(child=ShareField(), max_length=MAX_STEPS, required=False)
    hold = DurationTextField(required=False)


class RolloutChangeSerializer(BodySerializer):
    traffic_ratio = ShareField(required=False, help_text="Of the newer active version. Setting it stops a ramp.")
    staging_ratio = ShareField(required=False)
    testers = TestersSerializer(required=False)
    shadow = ShadowChangeSerializer(required=False, allow_null=True, help_text="Null stops it.")
    gate = GateSerializer(required=False)
    pause_on_drift = serializers.BooleanField(required=False, help_text="Switch it off on any change to its MCP tool.")
    ramp = RampSerializer(required=False, allow_null=True, help_text="Null stops it.")
    version = serializers.CharField(max_length=64, required=False, help_text="STALE unless it is the newer active one.")
    expected_ratio = ShareField(required=False, help_text="STALE unless it is the present traffic_ratio.")
    reason = reason_field()


class TrafficSerializer(serializers.Serializer):
    version = serializers.CharField(source="version.number")
    status = serializers.CharField(source="version.status")
    share = serializers.FloatField(allow_null=True, help_text="Of all users. Null for staging.")
    calls = serializers.IntegerField(source="totals.calls")
    success_rate = serializers.FloatField(source="totals.success_rate", allow_null=True)
    p95_ms = serializers.IntegerField(source="totals.p95_ms", allow_null=True)
    error_types = serializers.SerializerMethodField()

    def get_error_types(self, column: VersionColumn) -> dict[str, int]:
        return dict(column.totals.errors)


class EstimateSerializer(serializers.Serializer):
    value = serializers.FloatField()
    low = serializers.FloatField()
    high = serializers.FloatField(allow_null=True, help_text="With low, a 95% interval. Null when calls are too few.")


class MeasureSerializer(serializers.Serializer):
    name = serializers.CharField()
    older = EstimateSerializer(allow_null=True)
    newer = EstimateSerializer(allow_null=True)
    conclusion = serializers.ChoiceField([conclusion.value for conclusion in Conclusion], help_text="About the newer.")


class RolloutSerializer(serializers.Serializer):
    name = serializers.CharField(source="skill.name")
    version = serializers.CharField(source="newer.number", allow_null=True, help_text="The newer active version.")
    traffic_ratio = serializers.FloatField(source="newer.traffic_ratio", allow_null=True)
    staging_ratio = serializers.FloatField(source="rollout.staging_ratio")
    testers = TestersSerializer(source="rollout.testers")
    shadow = ShadowSerializer(allow_null=True, help_text="Null if it is off, and the staging version has had none.")
    gate = GateSerializer(source="rollout.gate.as_dict")
    pause_on_drift = serializers.BooleanField(source="rollout.pause_on_drift")
    drift = serializers.CharField(source="skill.drift", allow_null=True, help_text="How its MCP tool has changed.")
    ramp = RampSerializer(allow_null=True)
    next_step = serializers.CharField()
    versions = TrafficSerializer(source="columns", many=True)
    comparison = MeasureSerializer(many=True, allow_null=True, help_text="Null unless two versions are active.")


class RollbackSerializer(BodySerializer):
    version = serializers.CharField(max_length=64, help_text="STALE unless it is the newer active version.")
    reason = reason_field()


class SkillRolloutView(ManagementView):
    serializer_class = RolloutSerializer

    def get(self, request: Request, name: str) -> Response:
        """Read a skill's rollout."""
        return self.respond(Release(find_skill(name), clock.now()))

    @extend_schema(request=RolloutChangeSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Change the parts of a rollout that are given, all or none."""
        skill = update_rollout(actor=self.actor, name=name, **self.body(RolloutChangeSerializer))
        return self.respond(Release(skill, clock.now()))


class RollbackView(ManagementView):
    serializer_class = VersionSerializer

    @extend_schema(request=RollbackSerializer)
    def post(self, request: Request, name: str) -> Response:
        """Make the newer active version inactive."""
        given = self.body(RollbackSerializer)
        return self.respond(roll_back(actor=self.actor, name=name, number=given["version"], reason=given["reason"]))
