import django_filters
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, SharedFieldsSerializer, WhySerializer, names_field
from policies.models import Connection
from policies.roles import RolePermission
from skills_app.access.actions.connections import remove_connection, save_connection
from skills_app.access.connections import connections_of, find_provider
from skills_app.changes.lookups import find_row
from skills_app.formats.oauth import MAX_TOKEN_SECONDS, GrantedTokens
from skills_app.infra import clock
from skills_app.rights import require_permission


class ConnectionSerializer(SharedFieldsSerializer, serializers.ModelSerializer):
    user = serializers.CharField(source="user_id")
    provider = serializers.CharField(source="provider.name")
    scopes = names_field()
    state = serializers.SerializerMethodField(help_text="valid, expired or refused. Only a valid one serves calls.")
    expires_at = serializers.DateTimeField(allow_null=True, help_text="Of its present access token.")

    class Meta:
        model = Connection
        fields = ["user", "provider", "scopes", "state", "connected_by", "connected_at", "expires_at"]

    def get_state(self, connection: Connection) -> str:
        return connection.state_at(clock.now())


class TokensSerializer(SharedFieldsSerializer, BodySerializer):
    access_token = serializers.CharField(help_text="Or the user's personal key.")
    refresh_token = serializers.CharField(required=False, allow_blank=True, allow_null=True)
    expires_in = serializers.IntegerField(
        min_value=0, max_value=MAX_TOKEN_SECONDS, required=False, allow_null=True, help_text="Seconds."
    )
    scopes = names_field(required=False, help_text="What the user granted. The default is the provider's scopes.")


class ConnectionFilter(django_filters.FilterSet):
    user = django_filters.CharFilter("user_id")
    provider = django_filters.CharFilter("provider__name")


class ConnectionListView(ManagementView):
    serializer_class = ConnectionSerializer
    permission = RolePermission.READ_END_USERS
    filter_backends = [DjangoFilterBackend]
    filterset_class = ConnectionFilter
    queryset = Connection.objects.none()

    @extend_schema(operation_id="connections_list", responses=ConnectionSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List connections, newest first. No route gives their tokens."""
        return self.page(Connection.objects.select_related("provider"))


class UserConnectionView(ManagementView):
    serializer_class = ConnectionSerializer
    permission = RolePermission.READ_END_USERS

    def get(self, request: Request, id: str, provider: str) -> Response:
        """Read a user's connection, without its tokens."""
        return self.respond(find_row(connections_of(id), provider=find_provider(provider)))

    @extend_schema(request=TokensSerializer, responses={200: ConnectionSerializer, 201: ConnectionSerializer})
    def put(self, request: Request, id: str, provider: str) -> Response:
        """Store the tokens that a user's application has obtained. Skillward refreshes them from then on."""
        require_permission(self.actor, RolePermission.RECORD_CONNECTIONS)
        given = self.body(TokensSerializer)
        tokens = GrantedTokens(
            given["access_token"], given.get("refresh_token") or "", given.get("expires_in"), given.get("scopes")
        )
        connection, created = save_connection(actor=self.actor, user_id=id, provider=provider, tokens=tokens)
        return self.respond(connection, 201 if created else 200)

    @extend_schema(parameters=[WhySerializer])
    def delete(self, request: Request, id: str, provider: str) -> Response:
        """Remove a user's connection, and have its tokens revoked."""
        remove_connection(actor=self.actor, user_id=id, provider=provider, **self.query(WhySerializer))
        return Response(status=204)
