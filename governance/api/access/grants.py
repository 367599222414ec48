from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import BodySerializer, ManagementView, names_field, reason_field, validated_data
from policies.roles import Right, RolePermission
from skills_app.access.actions.grants import grant_right, revoke_right
from skills_app.changes.lookups import find_holder, find_skill, find_skills
from skills_app.registry.dependencies import with_steps
from skills_app.releases.next_command import next_command
from skills_app.rights import Grant, grants_on, require_permission


class GrantSerializer(BodySerializer):
    account = serializers.CharField(max_length=150, required=False)
    group = serializers.CharField(max_length=150, required=False)
    right = serializers.ChoiceField([right.value for right in Right], default=Right.CALL.value)


class NewGrantSerializer(GrantSerializer):
    with_steps = serializers.BooleanField(default=False, help_text="Also give `call` on the skills that it calls.")


class RevocationSerializer(GrantSerializer):
    reason = reason_field()


class GrantedSerializer(GrantSerializer):
    next_step = serializers.CharField()


class GrantListSerializer(serializers.Serializer):
    results = GrantSerializer(many=True)
    next = serializers.CharField(allow_null=True, help_text="Always null: a skill's grants come in one page.")


class BulkGrantSerializer(GrantSerializer):
    skills = names_field(default=list)
    tags = names_field(default=list, help_text="The skills that have any of these now. Later ones are not included.")


class BulkGrantedSerializer(serializers.Serializer):
    skills = names_field()
    added = serializers.IntegerField(help_text="How many of the grants are new.")


def _holder_and_right(given: dict[str, Any]) -> dict[str, Any]:
    return {"holder": find_holder(given.get("account"), given.get("group")), "right": given["right"]}


class SkillGrantsView(ManagementView):
    @extend_schema(responses=GrantListSerializer)
    def get(self, request: Request, name: str) -> Response:
        """List who holds which right on a skill."""
        self.check_list_parameters()
        return Response({"results": [grant.as_dict() for grant in grants_on(find_skill(name))], "next": None})

    @extend_schema(request=NewGrantSerializer, responses={200: GrantedSerializer, 201: GrantedSerializer})
    def post(self, request: Request, name: str) -> Response:
        """Give a right to an account or a group."""
        require_permission(self.actor, RolePermission.EDIT_GRANTS)
        skill, body = find_skill(name), self.body(NewGrantSerializer)
        given, steps = _holder_and_right(body), with_steps([skill])[1:] if body["with_steps"] else []
        added = grant_right(actor=self.actor, skills=[skill], steps=steps, **given)
        granted = Grant(skill, **given).as_dict() | {"next_step": next_command(skill.leading_version)}
        return Response(granted, 201 if added else 200)

    @extend_schema(parameters=[RevocationSerializer], responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        """Take a right away. The fields may be in the query or in a JSON body."""
        require_permission(self.actor, RolePermission.EDIT_GRANTS)
        given = validated_data(RevocationSerializer, request.data or self.action_parameters())
        revoke_right(actor=self.actor, skill=find_skill(name), reason=given["reason"], **_holder_and_right(given))
        return Response(status=204)


class BulkGrantsView(ManagementView):
    permission = RolePermission.EDIT_GRANTS

    @extend_schema(request=BulkGrantSerializer, responses={200: BulkGrantedSerializer, 201: BulkGrantedSerializer})
    def post(self, request: Request) -> Response:
        """Give a right on many skills at once."""
        given = self.body(BulkGrantSerializer)
        skills = find_skills(given["skills"], given["tags"])
        added = grant_right(actor=self.actor, skills=skills, **_holder_and_right(given))
        return Response({"skills": [skill.name for skill in skills], "added": added}, 201 if added else 200)
