from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.addresses import public_url
from governance.api.base import BodySerializer, ManagementView, WhySerializer, validated_data
from policies.roles import RolePermission
from skills_app.access.actions.toolsets import (
    delete_toolset,
    grant_toolset,
    revoke_toolset,
    save_toolset,
)
from skills_app.access.toolsets import MAX_DESCRIPTION_LENGTH, MAX_NAMED_SKILLS, MAX_TAGS, future_members_of, members_of
from skills_app.calls.runtime import current_snapshot
from skills_app.changes.lookups import find_holder, find_toolset
from skills_app.discovery.costs import toolset_cost
from skills_app.limits import MAX_SIZE_BUDGET
from skills_app.models import Toolset
from skills_app.rights import ToolsetGrant, require_permission, toolset_grants


def _names(limit: int, **options: Any) -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(max_length=200), max_length=limit, **options)


class ToolsetSerializer(serializers.ModelSerializer):
    skills = _names(MAX_NAMED_SKILLS, source="skill_names")
    tags = _names(MAX_TAGS)
    url = serializers.SerializerMethodField(help_text="Its MCP URL.")
    tokens = serializers.SerializerMethodField(help_text="About how many tokens its list of tools costs a model.")

    class Meta:
        model = Toolset
        fields = [
            *("id", "name", "description", "skills", "tags", "read_only", "max_chars"),
            *("url", "tokens", "changed_by", "changed_at"),
        ]

    def get_url(self, toolset: Toolset) -> str:
        return f"{public_url(self.context['request'])}/mcp/{toolset.name}"

    def get_tokens(self, toolset: Toolset) -> int:
        return toolset_cost(current_snapshot(), toolset.name).tokens


class ToolsetWithMembersSerializer(ToolsetSerializer):
    members = serializers.SerializerMethodField(help_text="The versions in use that it has, as name@version.")
    future_members = serializers.SerializerMethodField(help_text="The dev and inactive ones that join if released.")

    class Meta(ToolsetSerializer.Meta):
        fields = [*ToolsetSerializer.Meta.fields, "members", "future_members"]

    def get_members(self, toolset: Toolset) -> list[str]:
        return [str(version.manifest) for version in members_of(current_snapshot(), toolset.name)]

    def get_future_members(self, toolset: Toolset) -> list[str]:
        return [str(version.manifest) for version in future_members_of(current_snapshot(), toolset.name)]


class ToolsetChangeSerializer(WhySerializer):
    description = serializers.CharField(max_length=MAX_DESCRIPTION_LENGTH, allow_blank=True, required=False)
    skills = _names(MAX_NAMED_SKILLS, required=False)
    tags = _names(MAX_TAGS, required=False, help_text="It has each released version with one of these, now and later.")
    read_only = serializers.BooleanField(required=False, help_text="It has only the versions that read.")  # type: ignore[assignment]
    max_chars = serializers.IntegerField(
        min_value=1, max_value=MAX_SIZE_BUDGET, allow_null=True, required=False, help_text="The size budget at its URL."
    )


class NewToolsetSerializer(ToolsetChangeSerializer):
    name = serializers.CharField(max_length=200)


class HolderSerializer(BodySerializer):
    account = serializers.CharField(max_length=150, required=False)
    group = serializers.CharField(max_length=150, required=False)


class ToolsetGrantSerializer(HolderSerializer, WhySerializer):
    pass


class HolderListSerializer(serializers.Serializer):
    results = HolderSerializer(many=True)
    next = serializers.CharField(allow_null=True, help_text="Always null: a toolset's grants come in one page.")


class ToolsetListView(ManagementView):
    order = "name"

    def get_serializer_class(self) -> type[ToolsetSerializer]:
        return ToolsetWithMembersSerializer if self.request.method == "POST" else ToolsetSerializer

    @extend_schema(operation_id="toolsets_list", responses=ToolsetSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List toolsets."""
        return self.page(Toolset.objects.prefetch_related("skills"))

    @extend_schema(request=NewToolsetSerializer, responses={201: ToolsetWithMembersSerializer})
    def post(self, request: Request) -> Response:
        """Add a toolset."""
        return self.respond(save_toolset(actor=self.actor, is_new=True, **self.body(NewToolsetSerializer)), 201)


class ToolsetDetailView(ManagementView):
    serializer_class = ToolsetWithMembersSerializer

    def get(self, request: Request, name: str) -> Response:
        """Read a toolset, with its members."""
        return self.respond(find_toolset(name))

    @extend_schema(request=ToolsetChangeSerializer)
    def patch(self, request: Request, name: str) -> Response:
        """Replace the given fields."""
        return self.respond(save_toolset(actor=self.actor, name=name, **self.body(ToolsetChangeSerializer)))

    @extend_schema(parameters=[WhySerializer])
    def delete(self, request: Request, name: str) -> Response:
        """Delete a toolset and its grants."""
        delete_toolset(actor=self.actor, name=name, **self.query(WhySerializer))
        return Response(status=204)


class ToolsetGrantsView(ManagementView):
    def _grant(self, data: Any) -> dict[str, Any]:
        require_permission(self.actor, RolePermission.EDIT_GRANTS)
        given = validated_data(ToolsetGrantSerializer, data)
        return {"holder": find_holder(given.get("account"), given.get("group")), "reason": given["reason"]}

    @extend_schema(responses=HolderListSerializer)
    def get(self, request: Request, name: str) -> Response:
        """List who may call a toolset's members."""
        self.check_list_parameters()
        grants = toolset_grants(toolset=find_toolset(name))
        return Response({"results": [grant.as_dict() for grant in grants], "next": None})

    @extend_schema(request=ToolsetGrantSerializer, responses={200: HolderSerializer, 201: HolderSerializer})
    def post(self, request: Request, name: str) -> Response:
        """Let an account or a group call the toolset's members, now and later."""
        is_new = grant_toolset(actor=self.actor, name=name, **(given := self._grant(request.data)))
        return Response(ToolsetGrant(find_toolset(name), given["holder"]).as_dict(), 201 if is_new else 200)

    @extend_schema(parameters=[ToolsetGrantSerializer], responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Take a toolset away. The fields may be in the query or in a JSON body."""
        revoke_toolset(actor=self.actor, name=name, **self._grant(request.data or self.action_parameters()))
        return Response(status=204)
