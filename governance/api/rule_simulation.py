"""Routes that try rules on a simulated call, or a draft rule on recorded calls. They change nothing."""

from dataclasses import asdict
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, names_field
from governance.api.rules import editable_part
from policies.roles import RolePermission
from skills_app.calls.runtime import current_runtime, current_snapshot
from skills_app.rules.replay import REPLAY_DAYS, replay
from skills_app.rules.simulated_calls import build_simulated_call
from skills_app.rules.simulation import simulate
from skills_app.rules.validation import draft_rule


class MadeUpConsentSerializer(BodySerializer):
    scopes = names_field(required=False)
    constraints = serializers.JSONField(required=False)


class MadeUpCallSerializer(BodySerializer):
    skill = serializers.CharField(max_length=200, help_text="NAME or NAME@VERSION.")
    agent = serializers.CharField(max_length=150)
    input = serializers.DictField(default=dict)
    output = serializers.JSONField(required=False, help_text="For the rules on results. By default the example's.")
    user = serializers.CharField(max_length=200, allow_blank=True, required=False)
    client = serializers.CharField(
        max_length=200, allow_blank=True, required=False, help_text="The name of a client that `agent` signed in from."
    )
    has_user_token = serializers.BooleanField(required=False, help_text="Whether X-User-Token names the user.")
    context_id = serializers.CharField(max_length=200, allow_blank=True, required=False, help_text="For its limits.")
    consent = MadeUpConsentSerializer(allow_null=True, required=False)
    history = names_field(required=False, help_text="The skills already called in the context.")
    history_found = names_field(required=False, help_text="The kinds of data that their results held.")
    at = serializers.DateTimeField(allow_null=True, required=False)
    rule = serializers.DictField(required=False, help_text="A draft, in the place of any saved rule of its name.")


class ExplainedSerializer(serializers.Serializer):
    rule = serializers.CharField()
    effect = serializers.CharField()
    enforced = serializers.BooleanField()
    verdict = serializers.CharField()
    explanation = serializers.CharField()


class SimulationSerializer(serializers.Serializer):
    decision = serializers.CharField(help_text="allowed, awaiting_approval, or an error code.")
    rules = ExplainedSerializer(many=True)
    skill = serializers.CharField(help_text="NAME@VERSION.")
    step = serializers.IntegerField(allow_null=True, help_text="The step at which a workflow is refused or held.")
    problem = serializers.CharField(allow_blank=True, help_text="Why that step cannot be called at all.")
    masked_output = serializers.JSONField(allow_null=True, help_text="What the agent would get, if a rule masks it.")
    steps = serializers.ListField(
        child=serializers.DictField(), help_text="A simulation like this for each step reached."
    )


class DraftSerializer(BodySerializer):
    rule = serializers.DictField(help_text="A draft.")
    days = serializers.IntegerField(min_value=1, max_value=365, default=REPLAY_DAYS)


class RuleReplaySerializer(serializers.Serializer):
    calls = serializers.IntegerField()
    cut_short = serializers.BooleanField(help_text="There were more, and only the latest were read.")
    verdicts = serializers.DictField(child=serializers.IntegerField())
    cannot_judge = serializers.IntegerField()
    reasons = serializers.DictField(child=serializers.IntegerField(), help_text="Why those could not be judged.")
    examples = names_field(help_text="The ids of the latest calls that it would have stopped or changed.")


class SimulateView(ManagementView):
    permission = RolePermission.TRY_RULES
    has_preview = False

    @extend_schema(request=MadeUpCallSerializer, responses=SimulationSerializer)
    def post(self, request: Request) -> Response:
        """Explain each rule's verdict on a made-up call."""
        given, snapshot = self.body(MadeUpCallSerializer), current_snapshot()
        draft = draft_rule(editable_part(given.pop("rule"))) if "rule" in given else None
        call = build_simulated_call(snapshot, **given)
        return Response(asdict(simulate(current_runtime(), snapshot, call, self.actor, draft)))


class ReplayView(ManagementView):
    permission = RolePermission.TRY_RULES
    has_preview = False

    @extend_schema(request=DraftSerializer, responses=RuleReplaySerializer)
    def post(self, request: Request) -> Response:
        """Count what a draft rule would have done to recorded calls."""
        given = self.body(DraftSerializer)
        found = replay(current_snapshot(), draft_rule(editable_part(given["rule"])), given["days"], self.actor)
        counts: dict[str, Any] = {"calls": found.calls, "cut_short": found.is_cut_short, "verdicts": found.verdicts}
        unjudged = {"cannot_judge": found.unjudged.total(), "reasons": found.unjudged}
        return Response(counts | unjudged | {"examples": [call.pk for call, _ in found.examples]})
