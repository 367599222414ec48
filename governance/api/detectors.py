from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, WhySerializer
from policies.models import Detector
from policies.roles import RolePermission
from skills_app.changes.lookups import find_detector
from skills_app.rules.actions import delete_detector, save_detector
from skills_app.rules.detectors import MAX_PATTERN_LENGTH, MAX_SAMPLE_LENGTH, try_on_sample


def _pattern_field(*, required: bool = True) -> serializers.CharField:
    return serializers.CharField(
        max_length=MAX_PATTERN_LENGTH, trim_whitespace=False, help_text="In RE2.", required=required
    )


class DetectorSerializer(serializers.ModelSerializer):
    class Meta:
        model = Detector
        fields = ["id", "name", "pattern", "changed_by", "changed_at"]


class DetectorChangeSerializer(WhySerializer):
    pattern = _pattern_field()


class NewDetectorSerializer(DetectorChangeSerializer):
    name = serializers.CharField(max_length=200, help_text="The kind that rules name.")


class SampleSerializer(BodySerializer):
    sample = serializers.CharField(max_length=MAX_SAMPLE_LENGTH, trim_whitespace=False)
    pattern = _pattern_field(required=False)


class SampleMatchSerializer(serializers.Serializer):
    kind = serializers.CharField()
    text = serializers.CharField()


class TriedSampleSerializer(serializers.Serializer):
    matches = SampleMatchSerializer(many=True)
    masked = serializers.CharField()


class DetectorListView(ManagementView):
    serializer_class = DetectorSerializer
    order = "name"

    @extend_schema(operation_id="detectors_list", responses=DetectorSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List the detectors that security has added."""
        return self.page(Detector.objects.all())

    @extend_schema(request=NewDetectorSerializer, responses={201: DetectorSerializer})
    def post(self, request: Request) -> Response:
        """Add a detector."""
        return self.respond(save_detector(actor=self.actor, is_new=True, **self.body(NewDetectorSerializer)), 201)


class DetectorDetailView(ManagementView):
    serializer_class = DetectorSerializer

    def get(self, request: Request, name: str) -> Response:
        """Read a detector. Its id may stand for its name, here and below."""
        return self.respond(find_detector(name))

    @extend_schema(request=DetectorChangeSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Replace a detector's pattern."""
        return self.respond(save_detector(actor=self.actor, name=name, **self.body(DetectorChangeSerializer)))

    @extend_schema(parameters=[WhySerializer])
    def delete(self, request: Request, name: str) -> Response:
        """Delete a detector that no rule names."""
        delete_detector(actor=self.actor, name=name, **self.query(WhySerializer))
        return Response(status=204)


class TryDetectorsView(ManagementView):
    serializer_class = TriedSampleSerializer
    permission = RolePermission.TRY_RULES
    has_preview = False

    @extend_schema(request=SampleSerializer)
    def post(self, request: Request) -> Response:
        """Search a sample text with a draft pattern, or else with every detector. Nothing is stored."""
        return self.respond(try_on_sample(**self.body(SampleSerializer)))
