from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, names_field
from policies.models import Destination, DestinationSecret
from skills_app.access.actions.destination_secrets import delete_secret, set_secret
from skills_app.access.actions.destinations import delete_destination, save_destination
from skills_app.changes.lookups import find_row


class DestinationSerializer(serializers.ModelSerializer):
    env = names_field()
    command = serializers.ListField(
        child=serializers.CharField(), help_text="Of a stdio server. It is set on the host."
    )
    developers: Any = serializers.SlugRelatedField(slug_field="name", many=True, read_only=True)
    secrets: Any = serializers.SlugRelatedField(
        slug_field="name", many=True, read_only=True, help_text="The variables whose values are stored here."
    )

    class Meta:
        model = Destination
        fields = [
            *("id", "origin", "env", "secrets", "developers", "max_concurrency", "queue"),
            *("ca_certificates", "command", "path"),
        ]


class DestinationChangeSerializer(BodySerializer):
    env = names_field(required=False, help_text="The variables that skills may send there.")
    developers = names_field(required=False, help_text="Who may run unreviewed versions against it.")
    max_concurrency = serializers.IntegerField(min_value=1, max_value=100_000, allow_null=True, required=False)
    queue = serializers.CharField(
        allow_blank=True,
        required=False,
        help_text="The Celery queue whose workers run its calls. Empty or `calls` for the default. "
        "Without Redis, the one process runs every queue.",
    )
    ca_certificates = serializers.CharField(allow_blank=True, required=False, help_text="PEM text.")


class NewDestinationSerializer(DestinationChangeSerializer):
    origin = serializers.CharField(max_length=300)


class DestinationListView(ManagementView):
    serializer_class = DestinationSerializer
    order = "origin"

    @extend_schema(operation_id="destinations_list", responses=DestinationSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List destinations."""
        return self.page(Destination.objects.prefetch_related("developers", "secrets"))

    @extend_schema(request=NewDestinationSerializer, responses={200: DestinationSerializer, 201: DestinationSerializer})
    def post(self, request: Request) -> Response:
        """Add a destination, or replace the given fields of the one with this origin."""
        destination, created = save_destination(actor=self.actor, **self.body(NewDestinationSerializer))
        return self.respond(destination, 201 if created else 200)


class DestinationDetailView(ManagementView):
    serializer_class = DestinationSerializer

    def get(self, request: Request, id: int) -> Response:
        """Read a destination."""
        return self.respond(find_row(Destination.objects.all(), pk=id))

    @extend_schema(request=DestinationChangeSerializer)
    def patch(self, request: Request, id: int) -> Response:
        """Replace the given fields."""
        origin = find_row(Destination.objects.all(), pk=id).origin
        destination, _ = save_destination(actor=self.actor, origin=origin, **self.body(DestinationChangeSerializer))
        return self.respond(destination)

    def delete(self, request: Request, id: int) -> Response:
        """Remove a destination. Skills that reach it stop at once."""
        delete_destination(actor=self.actor, destination=find_row(Destination.objects.all(), pk=id))
        return Response(status=204)


class SecretSerializer(serializers.ModelSerializer):
    class Meta:
        model = DestinationSecret
        fields = ["name", "set_by", "set_at"]


class SecretValueSerializer(BodySerializer):
    value = serializers.CharField(write_only=True)


class DestinationSecretView(ManagementView):
    serializer_class = SecretSerializer

    @extend_schema(request=SecretValueSerializer, responses={200: SecretSerializer, 201: SecretSerializer})
    def put(self, request: Request, id: int, name: str) -> Response:
        """Set a variable's value for this destination. It is stored encrypted, and no route gives it back."""
        secret, created = set_secret(actor=self.actor, destination_id=id, name=name, **self.body(SecretValueSerializer))
        return self.respond(secret, 201 if created else 200)

    def delete(self, request: Request, id: int, name: str) -> Response:
        """Delete a secret. The variable's value then comes from the env file or the environment."""
        delete_secret(actor=self.actor, destination_id=id, name=name)
        return Response(status=204)
