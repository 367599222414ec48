"""Moving versions between statuses."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import Body, Endpoint, Share, reason
from governance.api.skills import VersionSerializer
from skills_app.actions.releases import set_status
from skills_app.models import Status


class MoveSerializer(Body):
    status = serializers.ChoiceField(Status.values)
    traffic_ratio = Share(required=False, allow_null=True)
    force = serializers.BooleanField(default=False, help_text="For an admin, with a reason.")
    reason = reason()


class VersionStatus(Endpoint):
    serializer_class = VersionSerializer

    @extend_schema(request=MoveSerializer)
    def post(self, request: Request, name: str, version: str) -> Response:
        """Move a version to another status."""
        return self.answer(set_status(actor=self.actor, name=name, number=version, **self.body(MoveSerializer)))
