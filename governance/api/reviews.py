from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, validated_data
from governance.api.packages import FileChangeSerializer
from governance.api.skills import ReviewSerializer, VersionSerializer
from skills_app.changes.lookups import find_version
from skills_app.infra import clock
from skills_app.models import ReviewDecision, ReviewRole
from skills_app.registry.impact import Impact, baseline_version, impact_of
from skills_app.releases.actions.reviews import request_review, review_version
from skills_app.releases.actions.upstream_checks import run_checks
from skills_app.releases.review_state import reviews_of
from skills_app.schemas.differences import DifferenceKind


class DiffQuery(serializers.Serializer):
    against = serializers.CharField(max_length=64, required=False, help_text="By default, the live version.")


class ChangeSerializer(serializers.Serializer):
    path = serializers.CharField()
    kind = serializers.ChoiceField([kind.value for kind in DifferenceKind])
    message = serializers.CharField()


class DependentSerializer(serializers.Serializer):
    name = serializers.CharField(source="version.skill.name")
    version = serializers.CharField(source="version.number")
    range = serializers.CharField()


class ReplaySerializer(serializers.Serializer):
    calls = serializers.IntegerField(help_text="The recent calls that the other version accepted.")
    refused = serializers.IntegerField()
    masked = serializers.IntegerField(help_text="Not judged, because a value in question is masked.")
    erased = serializers.IntegerField(help_text="Not tried, because the input is no longer kept.")
    message = serializers.CharField(source="__str__")


class DiffSerializer(serializers.Serializer):
    against = serializers.CharField(source="against.number", allow_null=True, help_text="Null when none is live.")
    breaking = serializers.BooleanField()
    changes = ChangeSerializer(many=True, help_text="Worst first.")
    files = FileChangeSerializer(many=True, help_text="A package's. With nothing to compare, each is added.")
    dependents = DependentSerializer(many=True)
    agents = serializers.SerializerMethodField(help_text="Who called lately, and how often.")
    replay = ReplaySerializer()

    def get_agents(self, impact: Impact) -> dict[str, int]:
        return dict(impact.agents)


class DecisionSerializer(BodySerializer):
    role = serializers.ChoiceField(ReviewRole.values)
    decision = serializers.ChoiceField(ReviewDecision.values)
    digest = serializers.CharField(max_length=100, help_text="Of the content that was read.")
    comment = serializers.CharField(max_length=2000, allow_blank=True, default="", help_text="A rejection needs one.")


class ReviewListSerializer(serializers.Serializer):
    results = ReviewSerializer(many=True)
    next = serializers.CharField(allow_null=True, help_text="Always null: a version's reviews come in one page.")


class DiffView(ManagementView):
    serializer_class = DiffSerializer

    @extend_schema(parameters=[DiffQuery])
    def get(self, request: Request, name: str, version: str) -> Response:
        """Compare a version with another, and see whom the changes touch."""
        against = validated_data(DiffQuery, request.query_params).get("against")
        found = find_version(name, version)
        other = find_version(name, against) if against else baseline_version(found)
        return self.respond(impact_of(found, other, clock.now()))


class ChecksView(ManagementView):
    serializer_class = VersionSerializer
    has_preview = False

    @extend_schema(request=None)
    def post(self, request: Request, name: str, version: str) -> Response:
        """Run the readiness checks again, the one that contacts the upstream included."""
        return self.respond(run_checks(actor=self.actor, name=name, number=version))


class ReviewRequestView(ManagementView):
    serializer_class = VersionSerializer

    @extend_schema(request=None)
    def post(self, request: Request, name: str, version: str) -> Response:
        """Ask for review, which puts a dev version in security's inbox."""
        return self.respond(request_review(actor=self.actor, name=name, number=version))


class ReviewListView(ManagementView):
    serializer_class = ReviewSerializer

    @extend_schema(responses=ReviewListSerializer)
    def get(self, request: Request, name: str, version: str) -> Response:
        """List the reviews that count for a version's present content."""
        self.check_list_parameters()
        reviews = reviews_of(find_version(name, version)).all
        return Response({"results": self.get_serializer(reviews, many=True).data, "next": None})

    @extend_schema(request=DecisionSerializer, responses={200: ReviewSerializer, 201: ReviewSerializer})
    def post(self, request: Request, name: str, version: str) -> Response:
        """Approve or reject a version. The answer is 200 when you had already said the same."""
        review, is_new = review_version(actor=self.actor, name=name, number=version, **self.body(DecisionSerializer))
        return self.respond(review, 201 if is_new else 200)
