from typing import Any

from django.contrib.auth.models import Group
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, names_field
from policies.models import Account, ApiKey, Source, UserSource
from policies.roles import ROLE_NAMES, Role, RolePermission
from skills_app.access.actions import accounts, groups
from skills_app.access.groups import sources_by_member
from skills_app.changes.lookups import find_account, find_group, find_row
from skills_app.infra import clock


def _roles_field(**options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.ChoiceField([role.value for role in Role]), max_length=20, **options)


def _password_field() -> serializers.CharField:
    return serializers.CharField(max_length=1000, required=False, trim_whitespace=False, help_text="For the admin.")


class AccountSerializer(serializers.ModelSerializer):
    roles = _roles_field()
    active = serializers.BooleanField(source="is_active")
    user = serializers.CharField(source="user_id")

    class Meta:
        model = Account
        fields = ["name", "roles", "active", "user_source", "user", "created_at"]


class _UserFields(BodySerializer):
    user_source = serializers.ChoiceField(UserSource.values, required=False)
    user = serializers.CharField(
        max_length=200,
        allow_blank=True,
        required=False,
        help_text="Who this person is as an end user, or whom a fixed agent acts for.",
    )


class NewAccountSerializer(_UserFields):
    name = serializers.CharField(max_length=150)
    roles = _roles_field()
    password = _password_field()


class AccountChangeSerializer(_UserFields):
    roles = _roles_field(required=False)
    active = serializers.BooleanField(required=False)
    password = _password_field()


class KeySerializer(serializers.ModelSerializer):
    state = serializers.SerializerMethodField(help_text="valid, expired or revoked.")

    class Meta:
        model = ApiKey
        fields = ["id", "prefix", "label", "state", "created_at", "expires_at", "revoked_at"]

    def get_state(self, key: ApiKey) -> str:
        return key.state_at(clock.now())


class IssuedKeySerializer(KeySerializer):
    key = serializers.CharField(help_text="Shown this once.")

    class Meta(KeySerializer.Meta):
        fields = ["key", *KeySerializer.Meta.fields]


class NewKeySerializer(BodySerializer):
    label: Any = serializers.CharField(max_length=100, allow_blank=True, default="")
    expires_at = serializers.DateTimeField(allow_null=True, default=None)


class GroupSerializer(serializers.Serializer):
    name = serializers.CharField()
    members = serializers.ListField(child=serializers.CharField())
    sources = serializers.DictField(
        child=serializers.ListField(child=serializers.ChoiceField(Source.values)),
        help_text="For each member, who put them in the group.",
    )

    def to_representation(self, group: Group) -> dict[str, Any]:
        sources = sources_by_member(group)
        return {"name": group.name, "members": list(sources), "sources": sources}


class MembersSerializer(BodySerializer):
    members = names_field()


class NewGroupSerializer(BodySerializer):
    name = serializers.CharField(max_length=150)
    members = names_field(default=list)


class AccountListView(ManagementView):
    serializer_class = AccountSerializer
    permission = RolePermission.READ_ACCOUNTS
    order = "name"

    @extend_schema(operation_id="accounts_list", responses=AccountSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List accounts."""
        return self.page(Account.objects.prefetch_related("groups"))

    @extend_schema(request=NewAccountSerializer, responses={201: AccountSerializer})
    def post(self, request: Request) -> Response:
        """Create an account."""
        return self.respond(accounts.create_account(actor=self.actor, **self.body(NewAccountSerializer)), 201)


class AccountDetailView(ManagementView):
    serializer_class = AccountSerializer
    permission = RolePermission.READ_ACCOUNTS

    def get(self, request: Request, name: str) -> Response:
        """Read an account."""
        return self.respond(find_account(name))

    @extend_schema(request=AccountChangeSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Change an account's roles or password, or deactivate it. Accounts are never deleted."""
        return self.respond(accounts.update_account(actor=self.actor, name=name, **self.body(AccountChangeSerializer)))


class KeyListView(ManagementView):
    serializer_class = KeySerializer
    permission = RolePermission.READ_ACCOUNTS

    @extend_schema(responses=KeySerializer(many=True))
    def get(self, request: Request, name: str) -> Response:
        """List an account's keys."""
        return self.page(find_account(name).keys.all())

    @extend_schema(request=NewKeySerializer, responses={201: IssuedKeySerializer})
    def post(self, request: Request, name: str) -> Response:
        """Issue a key."""
        key, secret = accounts.issue_key(actor=self.actor, name=name, **self.body(NewKeySerializer))
        return Response({"key": secret, **KeySerializer(key).data}, 201, headers={"Cache-Control": "no-store"})


class KeyDetailView(ManagementView):
    serializer_class = KeySerializer
    permission = RolePermission.EDIT_ACCOUNTS

    def delete(self, request: Request, name: str, id: int) -> Response:
        """Revoke a key."""
        accounts.revoke_key(actor=self.actor, key=find_row(find_account(name).keys.all(), pk=id))
        return Response(status=204)


class GroupListView(ManagementView):
    serializer_class = GroupSerializer
    permission = RolePermission.READ_ACCOUNTS
    order = "name"

    @extend_schema(operation_id="groups_list", responses=GroupSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List groups."""
        return self.page(Group.objects.exclude(name__in=ROLE_NAMES))

    @extend_schema(request=NewGroupSerializer, responses={201: GroupSerializer})
    def post(self, request: Request) -> Response:
        """Create a group."""
        return self.respond(groups.save_group(actor=self.actor, create=True, **self.body(NewGroupSerializer)), 201)


class GroupDetailView(ManagementView):
    serializer_class = GroupSerializer
    permission = RolePermission.READ_ACCOUNTS

    def get(self, request: Request, name: str) -> Response:
        """Read a group."""
        return self.respond(find_group(name))

    @extend_schema(request=MembersSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Replace the members that admins added. Those from the identity provider or the directory stay."""
        given = self.body(MembersSerializer)
        return self.respond(groups.save_group(actor=self.actor, name=find_group(name).name, create=False, **given))

    def delete(self, request: Request, name: str) -> Response:
        """Delete a group, and its grants with it."""
        groups.delete_group(actor=self.actor, group=find_group(name))
        return Response(status=204)
