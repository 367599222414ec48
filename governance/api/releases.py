"""Routes that change a version's status, and that override its timeout, retries and concurrency."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, NumberField, ShareField, reason_field
from governance.api.skills import VersionSerializer
from skills_app.manifests.checks.structure import override_bounds
from skills_app.models import Status
from skills_app.releases.actions.rollouts import set_overrides
from skills_app.releases.actions.statuses import set_status


def _override_options(name: str) -> dict[str, Any]:
    return {**override_bounds(name), "required": False, "allow_null": True}


class MoveSerializer(BodySerializer):
    status = serializers.ChoiceField(Status.values)
    traffic_ratio = ShareField(required=False, allow_null=True)
    waive_traffic = serializers.BooleanField(
        default=False, help_text="For an owner, with a reason: skips the gate's hold and its count of calls."
    )
    force = serializers.BooleanField(default=False, help_text="For an admin, with a reason.")
    reason = reason_field()


class VersionMoveSerializer(MoveSerializer):
    as_older = serializers.BooleanField(
        default=False, help_text="Restores it beneath the active version, for the users whom that one does not serve."
    )
    close_breaker = serializers.BooleanField(default=False, help_text="Closes its circuit breaker, if that is open.")


class OverridesSerializer(BodySerializer):
    timeout_ms = serializers.IntegerField(**_override_options("timeout_ms"))
    max_retries = serializers.IntegerField(**_override_options("max_retries"))
    backoff_factor = NumberField(**_override_options("backoff_factor"))
    max_concurrency = serializers.IntegerField(**_override_options("max_concurrency"))
    reason = reason_field()


class VersionStatusView(ManagementView):
    serializer_class = VersionSerializer

    @extend_schema(request=VersionMoveSerializer)
    def post(self, request: Request, name: str, version: str) -> Response:
        """Move a version to another status."""
        return self.respond(set_status(actor=self.actor, name=name, number=version, **self.body(VersionMoveSerializer)))


class OverridesView(ManagementView):
    serializer_class = VersionSerializer

    @extend_schema(request=OverridesSerializer)
    def patch(self, request: Request, name: str, version: str) -> Response:
        """Change how a released version runs. Null brings back the manifest's own value."""
        overrides = self.body(OverridesSerializer)
        return self.respond(set_overrides(actor=self.actor, name=name, number=version, **overrides))
