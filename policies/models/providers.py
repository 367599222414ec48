from datetime import datetime

from django.db import models
from django.db.models.functions import Lower
from django.utils.translation import gettext_lazy as _

from policies import clock
from policies.providers import ProviderClient, ProviderEntry


class ProviderKind(models.TextChoices):
    OAUTH2 = "oauth2", _("OAuth2: users sign in there")
    KEY = "key", _("key: users paste a personal key")


class ClientAuth(models.TextChoices):
    BASIC = "basic", _("in the Authorization header")
    BODY = "body", _("in the request's body")


class Provider(models.Model):
    """A service at which end users have accounts of their own, such as GitHub."""

    name = models.CharField(_("name"), max_length=64, unique=True)
    kind = models.CharField(_("kind"), max_length=8, choices=ProviderKind, default=ProviderKind.OAUTH2.value)
    origins = models.JSONField(_("origins"), default=list)
    instructions = models.TextField(_("instructions"), blank=True)
    authorize_url = models.TextField(_("authorization URL"), blank=True)
    token_url = models.TextField(_("token URL"), blank=True)
    revoke_url = models.TextField(_("revocation URL"), blank=True)
    client_id = models.TextField(_("client id"), blank=True)
    client_secret_source = models.CharField(max_length=140, blank=True)
    encrypted_secret = models.TextField(blank=True)
    client_auth = models.CharField(max_length=8, choices=ClientAuth, default=ClientAuth.BASIC.value)
    # Every user is asked for these. A skill's own scopes are added when that skill is first called.
    scopes = models.JSONField(_("scopes"), default=list)
    # These say which API a token is for: `resource` as in RFC 8707, and `audience` as Auth0 calls it.
    resource = models.TextField(blank=True)
    audience = models.TextField(blank=True)
    # The MCP server from which the other fields were discovered, and the authorization server that it named.
    mcp_url = models.TextField(_("MCP server"), blank=True)
    issuer = models.TextField(blank=True)

    class Meta:
        verbose_name = _("provider")
        verbose_name_plural = _("providers")
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def client(self) -> ProviderClient:
        secret = self.client_secret_source, self.encrypted_secret
        return ProviderClient(self.token_url, self.revoke_url, self.client_id, *secret, self.client_auth)

    def as_entry(self) -> ProviderEntry:
        origins = frozenset(self.origins)
        return ProviderEntry(self.pk, self.name, self.kind, origins, self.mcp_url, self.resource, self.client)


class Connection(models.Model):
    """One end user's account at one provider."""

    provider = models.ForeignKey(Provider, models.PROTECT, related_name="connections", verbose_name=_("provider"))
    user_id = models.CharField(_("end user"), max_length=200)
    encrypted_tokens = models.TextField()
    scopes = models.JSONField(_("scopes"), default=list)
    connected_by = models.CharField(_("recorded by"), max_length=150)
    connected_at = models.DateTimeField(_("connected"), default=clock.now)
    # When the access token was stored, and when it expires, if it does.
    issued_at = models.DateTimeField(default=clock.now)
    expires_at = models.DateTimeField(null=True)
    can_refresh = models.BooleanField(default=False)
    # The provider refused to refresh it. The row is kept so that the user is asked for the same scopes again.
    is_refused = models.BooleanField(default=False)
    # This goes up whenever the tokens change, so a refresh can tell that another came first.
    generation = models.PositiveIntegerField(default=0)
    # Only the holder of the lease refreshes. If it fails, those who waited for it fail too, and do not try in turn.
    lease_id = models.UUIDField(null=True)
    lease_until = models.DateTimeField(null=True)
    refresh_failed_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name = _("connection")
        verbose_name_plural = _("connections")
        constraints = [models.UniqueConstraint(fields=["user_id", "provider"], name="one_connection")]
        # A deactivation ignores the case of an email address.
        indexes = [models.Index(Lower("user_id"), name="connection_by_lower_user_id")]

    def __str__(self) -> str:
        return f"{self.user_id} → {self.provider}"

    def state_at(self, now: datetime) -> str:
        if self.is_refused:
            return "refused"
        return "expired" if not self.can_refresh and self.expires_at and self.expires_at <= now else "valid"


class Revocation(models.Model):
    """The tokens of a removed connection, until the provider has revoked them. It names no user."""

    provider_name = models.CharField(max_length=64)
    # A copy of the `ProviderClient`, since the provider itself may have been deleted.
    encrypted_client = models.TextField()
    encrypted_tokens = models.TextField()
    created_at = models.DateTimeField(default=clock.now)
    attempts = models.PositiveIntegerField(default=0)
    due_at = models.DateTimeField(default=clock.now, db_index=True)

    def __str__(self) -> str:
        return self.provider_name
