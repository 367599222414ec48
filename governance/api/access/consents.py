import django_filters
from django.db.models import Q, QuerySet
from django_filters.rest_framework import DjangoFilterBackend
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, SharedFieldsSerializer, names_field
from policies.models import Consent
from skills_app.access.actions.consents import DEFAULT_SECONDS, MAX_SECONDS, give_consent, revoke_consent
from skills_app.access.consents import collect_token, visible_consents
from skills_app.calls.checks.consents import token_for
from skills_app.changes.lookups import find_row
from skills_app.infra import clock

_UNCACHED = {"Cache-Control": "no-store"}


class ConsentSerializer(SharedFieldsSerializer, serializers.ModelSerializer):
    user = serializers.CharField(source="user_id")
    agent = serializers.CharField(source="agent.name")
    scopes = names_field()
    state = serializers.SerializerMethodField(help_text="valid, expired or revoked.")

    class Meta:
        model = Consent
        fields = [
            *("id", "user", "agent", "scopes", "constraints", "state"),
            *("given_by", "created_at", "expires_at", "revoked_at"),
        ]

    def get_state(self, consent: Consent) -> str:
        return consent.state_at(clock.now())


class ConsentWithTokenSerializer(ConsentSerializer):
    token = serializers.CharField(help_text="For X-User-Consent-Token.")

    class Meta(ConsentSerializer.Meta):
        fields = ["token", *ConsentSerializer.Meta.fields]


class NewConsentSerializer(SharedFieldsSerializer, BodySerializer):
    user = serializers.CharField(max_length=200, source="user_id")
    agent = serializers.CharField(max_length=150)
    scopes = names_field()
    expires_in = serializers.IntegerField(
        min_value=1, max_value=MAX_SECONDS, default=DEFAULT_SECONDS, help_text="Seconds."
    )
    constraints = serializers.JSONField(allow_null=True, required=False, help_text="For rules to read.")


class ConsentFilter(django_filters.FilterSet):
    user = django_filters.CharFilter("user_id")
    agent = django_filters.CharFilter("agent__name")
    valid = django_filters.BooleanFilter(method="_valid", help_text="Neither expired nor revoked.")

    def _valid(self, consents: QuerySet[Consent], name: str, wanted: bool) -> QuerySet[Consent]:
        live = Q(revoked_at=None, expires_at__gt=clock.now())
        return consents.filter(live if wanted else ~live)


class _ConsentView(ManagementView):
    serializer_class = ConsentSerializer
    # No role is needed, because agents and end users have access to their own consents.
    permission = None


class ConsentListView(_ConsentView):
    filter_backends = [DjangoFilterBackend]
    filterset_class = ConsentFilter
    queryset = Consent.objects.none()

    @extend_schema(operation_id="consents_list", responses=ConsentSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List consents, newest first. An agent sees those given to it."""
        return self.page(visible_consents(self.actor))

    @extend_schema(request=NewConsentSerializer, responses={201: ConsentWithTokenSerializer})
    def post(self, request: Request) -> Response:
        """Record an end user's consent."""
        consent = give_consent(actor=self.actor, **self.body(NewConsentSerializer))
        token = token_for(consent.as_entry())
        return Response({"token": token, **ConsentSerializer(consent).data}, 201, headers=_UNCACHED)


class ConsentDetailView(_ConsentView):
    def get(self, request: Request, id: str) -> Response:
        """Read a consent."""
        return self.respond(find_row(visible_consents(self.actor), pk=id))

    def delete(self, request: Request, id: str) -> Response:
        """Revoke a consent. The next call under it is refused."""
        revoke_consent(actor=self.actor, consent_id=id)
        return Response(status=204)


class ConsentTokenView(_ConsentView):
    @extend_schema(responses=ConsentWithTokenSerializer)
    def get(self, request: Request, id: str) -> Response:
        """Collect the token of a consent. Only the agent that it names may."""
        consent = find_row(visible_consents(self.actor), pk=id)
        token = collect_token(self.actor, consent)
        return Response({"token": token, **ConsentSerializer(consent).data}, headers=_UNCACHED)
