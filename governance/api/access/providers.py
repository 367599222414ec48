from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.addresses import public_url
from governance.api.base import BodySerializer, ManagementView, names_field
from policies.models import ClientAuth, Provider, ProviderKind
from skills_app.access.actions.providers import delete_provider, save_provider
from skills_app.access.connections import find_provider
from skills_app.calls.connections.links import callback_url


def _text_field(help_text: str | None = None, **options: Any) -> serializers.CharField:
    return serializers.CharField(max_length=2000, required=False, allow_blank=True, help_text=help_text, **options)


class ProviderSerializer(serializers.ModelSerializer):
    origins = names_field()
    scopes = names_field()
    has_client_secret = serializers.BooleanField(source="encrypted_secret", help_text="Whether one is stored.")
    redirect_uri = serializers.SerializerMethodField(help_text="Register this at the provider.")

    class Meta:
        model = Provider
        fields = [
            *("id", "name", "kind", "origins", "instructions", "authorize_url", "token_url", "revoke_url"),
            *("client_id", "client_secret_source", "has_client_secret", "client_auth", "scopes", "resource"),
            *("audience", "mcp_url", "issuer", "redirect_uri"),
        ]

    def get_redirect_uri(self, provider: Provider) -> str:
        is_oauth = provider.kind == ProviderKind.OAUTH2
        return callback_url(public_url(self.context["request"]), provider.name) if is_oauth else ""


class ProviderChangeSerializer(BodySerializer):
    kind = serializers.ChoiceField(ProviderKind.choices, required=False, help_text="It cannot change later.")
    origins = names_field(required=False, help_text="The only destinations that users' tokens are sent to.")
    instructions = _text_field("Shown to users who connect, such as where they find their key.")
    authorize_url = _text_field()
    token_url = _text_field()
    revoke_url = _text_field("As in RFC 7009.")
    client_id = _text_field()
    client_secret_source = _text_field("A variable of the token URL's destination, such as env:GITHUB_SECRET.")
    client_secret = _text_field("The secret itself, instead of a variable. It is stored encrypted.", write_only=True)
    client_auth = serializers.ChoiceField(ClientAuth.choices, required=False, help_text="Where the secret is sent.")
    scopes = names_field(required=False, help_text="What every user is asked for. Skills add their own.")
    resource = _text_field("The API that a token is asked for, as in RFC 8707.")
    audience = _text_field("The API that a token is asked for, as Auth0 calls it.")
    mcp_url = _text_field("An MCP server. What is not given is discovered from it, and Skillward registers there.")


class NewProviderSerializer(ProviderChangeSerializer):
    name = serializers.CharField(max_length=64)


class ProviderListView(ManagementView):
    serializer_class = ProviderSerializer
    order = "name"

    @extend_schema(operation_id="providers_list", responses=ProviderSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List providers."""
        return self.page(Provider.objects.all())

    @extend_schema(request=NewProviderSerializer, responses={200: ProviderSerializer, 201: ProviderSerializer})
    def post(self, request: Request) -> Response:
        """Add a provider, or replace the given fields of the one with this name."""
        given = self.body(NewProviderSerializer)
        provider, created = save_provider(actor=self.actor, server_url=public_url(request), **given)
        return self.respond(provider, 201 if created else 200)


class ProviderDetailView(ManagementView):
    serializer_class = ProviderSerializer

    def get(self, request: Request, name: str) -> Response:
        """Read a provider."""
        return self.respond(find_provider(name))

    @extend_schema(request=ProviderChangeSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Replace the given fields. Its connections stay, unless `mcp_url` leads to another registration."""
        given: dict[str, Any] = self.body(ProviderChangeSerializer) | {"name": find_provider(name).name}
        return self.respond(save_provider(actor=self.actor, server_url=public_url(request), **given)[0])

    def delete(self, request: Request, name: str) -> Response:
        """Remove a provider with all its connections, and have their tokens revoked."""
        delete_provider(actor=self.actor, name=name)
        return Response(status=204)
