from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, reason_field
from skills_app.calls.actions import switch_breaker
from skills_app.changes.lookups import find_version
from skills_app.models import Breaker, Version


class BreakerSerializer(serializers.ModelSerializer):
    state = serializers.ChoiceField(["open", "closed"])
    held = serializers.BooleanField(help_text="A person opened it, so only a person closes it.")
    since = serializers.DateTimeField(allow_null=True, help_text="Null if it has never opened.")

    class Meta:
        model = Breaker
        fields = [
            *("state", "held", "since", "changed_by", "reason"),
            *("trial_at", "probe_at", "probed_at", "probe_problem"),
        ]


class SwitchSerializer(BodySerializer):
    state = serializers.ChoiceField(["open", "closed"])
    reason = reason_field()


def _breaker_of(version: Version) -> Any:
    return getattr(version, "breaker", Breaker())


class VersionBreakerView(ManagementView):
    serializer_class = BreakerSerializer

    def get(self, request: Request, name: str, version: str) -> Response:
        """Read a version's circuit breaker."""
        return self.respond(_breaker_of(find_version(name, version)))

    @extend_schema(request=SwitchSerializer)
    def post(self, request: Request, name: str, version: str) -> Response:
        """Open or close a version's circuit breaker by hand."""
        given = self.body(SwitchSerializer)
        is_open = given.pop("state") == "open"
        switched = switch_breaker(actor=self.actor, name=name, number=version, is_open=is_open, **given)
        return self.respond(_breaker_of(switched))
