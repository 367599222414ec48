from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, SharedFieldsSerializer, WhySerializer
from policies.models import EndUser
from policies.models.end_users import PROFILE_FIELDS
from policies.roles import RolePermission
from skills_app.access.actions.end_users import erase_end_user, save_end_user
from skills_app.changes.lookups import find_row
from skills_app.changes.refusals import invalid
from skills_app.messages import msg


class EndUserSerializer(SharedFieldsSerializer, serializers.ModelSerializer):
    id = serializers.CharField(source="user_id")

    class Meta:
        model = EndUser
        fields = ["id", "active", *PROFILE_FIELDS]


class ProfileSerializer(SharedFieldsSerializer, BodySerializer, serializers.ModelSerializer):
    id = serializers.CharField(required=False, trim_whitespace=False, help_text="If given, the id in the path.")
    attributes = serializers.DictField(required=False)

    class Meta(EndUserSerializer.Meta):
        extra_kwargs = {name: {"label": ""} for name in PROFILE_FIELDS} | {
            "active": {"label": "", "help_text": "False refuses every call for them. Left out, it stays."}
        }


class ErasedSerializer(serializers.Serializer):
    payloads = serializers.IntegerField()
    consents = serializers.IntegerField()
    profiles = serializers.IntegerField()


class EndUserListView(ManagementView):
    serializer_class = EndUserSerializer
    permission = RolePermission.READ_END_USERS
    order = "user_id"

    @extend_schema(operation_id="users_list", responses=EndUserSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List the end users who have a profile."""
        return self.page(EndUser.objects.all())


class EndUserDetailView(ManagementView):
    serializer_class = EndUserSerializer
    permission = RolePermission.READ_END_USERS

    def get(self, request: Request, id: str) -> Response:
        """Read a profile."""
        return self.respond(find_row(EndUser.objects.all(), user_id=id))

    @extend_schema(request=ProfileSerializer, responses={200: EndUserSerializer, 201: EndUserSerializer})
    def put(self, request: Request, id: str) -> Response:
        """Replace a profile. A field that is left out goes back to its default, except `active`."""
        profile = self.body(ProfileSerializer)
        if profile.pop("id", id) != id:
            raise invalid("id", msg("The id in the body is not the one in the path."), msg("Leave it out."))
        user, created = save_end_user(actor=self.actor, user_id=id, **profile)
        return self.respond(user, 201 if created else 200)

    @extend_schema(parameters=[WhySerializer], responses={200: ErasedSerializer})
    def delete(self, request: Request, id: str) -> Response:
        """Erase a user's profile, consents, connections and payloads. Calls that have not started are cancelled."""
        return Response(erase_end_user(actor=self.actor, user_id=id, **self.query(WhySerializer)))
