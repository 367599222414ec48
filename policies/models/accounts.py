from datetime import datetime
from functools import cached_property

from django.contrib.auth.models import AbstractBaseUser, BaseUserManager, PermissionsMixin
from django.db import models
from django.db.models.functions import Lower
from django.utils.translation import gettext_lazy as _

from policies import clock
from policies.roles import ROLE_NAMES, ROLES_OF_PEOPLE, Role, RolePermission


class UserSource(models.TextChoices):
    HEADER = "header", _("header: its code is trusted to name the user in X-User-ID")
    TOKEN = "token", _("token: only a consent token names the user")
    FIXED = "fixed", _("fixed: it always acts for its own end user")


class Account(AbstractBaseUser, PermissionsMixin):
    """A person or a program. Its roles are the groups that are named after a role."""

    name = models.CharField(_("name"), max_length=150, unique=True)
    # The name as `folded` gives it, for finding one that differs only in case.
    folded_name = models.TextField(db_index=True, default="")
    is_active = models.BooleanField(_("enabled"), default=True)
    # The directory may activate only the accounts that it deactivated.
    is_deactivated_by_directory = models.BooleanField(default=False)
    deactivations = models.PositiveIntegerField(default=0)
    user_source = models.CharField(_("user source"), max_length=8, choices=UserSource, default=UserSource.HEADER.value)
    # For a person, their own id as an end user. For an agent with a fixed user source, the user whom it acts for.
    user_id = models.CharField(_("end user"), max_length=200, blank=True, db_index=True)
    # The identity provider and the account's subject there, if the account signs in by OIDC.
    oidc_subject = models.CharField(max_length=600, null=True, unique=True)  # noqa: DJ001  Nulls may repeat.
    # The roles that the provider gave, which are the only ones that it can take away.
    oidc_roles = models.JSONField(default=list)
    # The groups that arrived at the last sign-in, and whether the provider said that it had left them out.
    oidc_groups = models.JSONField(null=True)
    oidc_groups_withheld = models.BooleanField(default=False)
    created_at = models.DateTimeField(_("created"), default=clock.now)

    objects = BaseUserManager["Account"]()

    USERNAME_FIELD = "name"

    class Meta:
        verbose_name = _("account")
        verbose_name_plural = _("accounts")
        ordering = ["name"]
        indexes = [models.Index(Lower("user_id"), name="account_by_lower_user_id")]

    def __str__(self) -> str:
        return self.name

    def get_session_auth_hash(self) -> str:
        """Django ends a session when this changes, so no session from before a deactivation works after it."""
        return super().get_session_auth_hash() + (f" {self.deactivations}" if self.deactivations else "")

    @classmethod
    def of_user(cls, user_id: str) -> "models.QuerySet[Account]":
        """Returns the people's accounts whose `own_user_id` this is."""
        own = models.Q(user_id=user_id) | models.Q(user_id="", name=user_id)
        return cls.objects.filter(own).exclude(groups__name=Role.AGENT) if user_id else cls.objects.none()

    @property
    def own_user_id(self) -> str:
        """Returns the end user that this person is: the linked one, or else the one with the account's name."""
        return self.user_id or self.name

    @cached_property
    def roles(self) -> list[str]:
        return sorted(group.name for group in self.groups.all() if group.name in ROLE_NAMES)

    @cached_property
    def group_ids(self) -> list[int]:
        return [group.pk for group in self.groups.all()]

    @property
    def is_staff(self) -> bool:
        return any(role in self.roles for role in ROLES_OF_PEOPLE)

    @property
    def is_admin(self) -> bool:
        return Role.ADMIN in self.roles

    @property
    def is_person(self) -> bool:
        return Role.AGENT not in self.roles

    def is_user(self, user_id: str) -> bool:
        """Returns whether this account is that end user's own. An agent that acts for a user is not that user."""
        return self.is_person and self.own_user_id == user_id

    @property
    def is_end_user(self) -> bool:
        """Returns whether this is a person's account that is linked to an end user."""
        return bool(self.user_id) and self.is_person

    def may(self, permission: RolePermission) -> bool:
        return self.is_active and permission.is_held_by(self.roles)


class Host:
    """An actor that may do anything: Skillward itself, or a command on its host, which can edit the database anyway."""

    pk = None
    is_admin = True

    def __init__(self, name: str) -> None:
        self.name = name

    def may(self, permission: RolePermission) -> bool:
        return True


HOST = Host("(host)")
RAMP = Host("(ramp)")
BREAKER = Host("(breaker)")
DRIFT = Host("(drift)")
SINGLE_SIGN_ON = Host("(sso)")
OAUTH = Host("(oauth)")
PROVIDER = Host("(provider)")
Actor = Account | Host


class ApiKey(models.Model):
    account = models.ForeignKey(Account, models.PROTECT, related_name="keys", verbose_name=_("account"))
    label = models.CharField(_("label"), max_length=100, blank=True)
    prefix = models.CharField(_("starts with"), max_length=16)
    hash = models.CharField(max_length=64, unique=True)
    created_at = models.DateTimeField(_("created"), default=clock.now)
    expires_at = models.DateTimeField(_("expires"), null=True, blank=True)
    revoked_at = models.DateTimeField(_("revoked"), null=True, blank=True)

    class Meta:
        verbose_name = _("API key")
        verbose_name_plural = _("API keys")

    def __str__(self) -> str:
        return f"{self.prefix}…"

    def state_at(self, now: datetime) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= now else "valid"
