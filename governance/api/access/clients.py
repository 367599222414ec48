import django_filters
from django.db.models import QuerySet
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import ManagementView, WhySerializer, names_field
from policies.models import ClientState, OAuthClient
from policies.roles import RolePermission
from skills_app.access.actions.authorizations import disconnect_client
from skills_app.access.actions.clients import UNBLOCKED, decide_client
from skills_app.access.clients import clients_of, clients_with_people, in_state
from skills_app.changes.lookups import find_account, find_row


class ClientSerializer(serializers.ModelSerializer):
    redirect_uris = names_field(help_text="A loopback address is given without its port, since any port matches.")
    state = serializers.CharField(help_text="allowed, waiting, approved or blocked.")
    people = serializers.IntegerField(help_text="How many are signed in from it.")

    class Meta:
        model = OAuthClient
        fields = ["id", "name", "redirect_uris", "document_url", "state", "people", "wanted_by", "created_at"]


class ClientChangeSerializer(WhySerializer):
    state = serializers.ChoiceField([ClientState.APPROVED.value, ClientState.BLOCKED.value, UNBLOCKED])


class ClientFilter(django_filters.FilterSet):
    name = django_filters.CharFilter()
    client_id = django_filters.CharFilter("registrations__client_id", help_text="As one of its registrations has it.")
    state = django_filters.ChoiceFilter(choices=ClientState.choices, method="_in_state")
    account = django_filters.CharFilter(method="_of_account", help_text="A person who is signed in from it.")

    def _in_state(self, clients: QuerySet[OAuthClient], name: str, state: str) -> QuerySet[OAuthClient]:
        return clients.filter(in_state(state))

    def _of_account(self, clients: QuerySet[OAuthClient], name: str, account: str) -> QuerySet[OAuthClient]:
        return clients.filter(pk__in=clients_of(find_account(account)).values("pk"))


class _ClientView(ManagementView):
    serializer_class = ClientSerializer
    permission = RolePermission.READ_ACCOUNTS


class ClientListView(_ClientView):
    filter_backends = [DjangoFilterBackend]
    filterset_class = ClientFilter
    queryset = OAuthClient.objects.none()

    @extend_schema(operation_id="clients_list", responses=ClientSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List the clients that people sign in from, newest first."""
        return self.page(clients_with_people())


class ClientDetailView(_ClientView):
    def get(self, request: Request, id: int) -> Response:
        """Read a client."""
        return self.respond(find_row(clients_with_people(), pk=id))

    @extend_schema(request=ClientChangeSerializer)
    def patch(self, request: Request, id: int) -> Response:
        """Approve, block or unblock a client. Blocking it signs everyone out of it."""
        decide_client(actor=self.actor, client_id=id, **self.body(ClientChangeSerializer))
        return self.get(request, id)


class AccountClientView(_ClientView):
    def delete(self, request: Request, name: str, id: int) -> Response:
        """Sign one person out of a client."""
        disconnect_client(actor=self.actor, account=find_account(name), client_id=id)
        return Response(status=204)
