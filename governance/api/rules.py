from dataclasses import asdict
from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from governance.api.base import ManagementView, WhySerializer, names_field
from governance.downloads import rules_download
from policies.models import Rule
from policies.models.rules import RULE_FIELDS
from policies.roles import RolePermission
from skills_app.calls.runtime import current_snapshot
from skills_app.calls.snapshot.entries import compile_rule
from skills_app.catalog.actions.applying import load_rules
from skills_app.changes.lookups import find_rule
from skills_app.manifests.documents import SourceFile
from skills_app.rights import require_permission
from skills_app.rules.actions import delete_rule, save_rule
from skills_app.rules.coverage import warnings_for
from skills_app.rules.validation import RULE_SCHEMA

_READ_ONLY = ("id", "changed_by", "changed_at", "warnings")
_RULE_BODY = {"application/json": RULE_SCHEMA.root}
_PARTIAL_RULE_BODY: dict[str, Any] = {"application/json": RULE_SCHEMA.root | {"required": []}}


@extend_schema_field(RULE_SCHEMA.root["properties"]["limit"] | {"type": ["object", "null"]})
class _LimitField(serializers.JSONField):
    pass


@extend_schema_field(RULE_SCHEMA.root["properties"]["mask"] | {"type": ["object", "null"]})
class _MaskField(serializers.JSONField):
    pass


class RuleSerializer(serializers.ModelSerializer):
    skills = names_field()
    tags = names_field()
    agents = names_field()
    approvers = names_field(source="approvers_in_effect", allow_null=True, help_text="Null for other effects.")
    limit = _LimitField()
    mask = _MaskField()

    class Meta:
        model = Rule
        fields = ["id", *RULE_FIELDS, "changed_by", "changed_at"]


class CheckedRuleSerializer(RuleSerializer):
    warnings = serializers.SerializerMethodField(help_text="What may be a slip, such as a skill that does not exist.")

    class Meta(RuleSerializer.Meta):
        fields = [*RuleSerializer.Meta.fields, "warnings"]

    def get_warnings(self, rule: Rule) -> list[str]:
        return warnings_for(compile_rule(rule.pk, rule.document), current_snapshot())


class LoadOptionsSerializer(WhySerializer):
    prune = serializers.BooleanField(default=False, help_text="Delete the rules that the file does not hold.")
    dry_run = serializers.BooleanField(default=False, help_text="Say what would change, and change nothing.")


class LoadedSerializer(serializers.Serializer):
    created = names_field()
    updated = names_field()
    unchanged = names_field()
    deleted = names_field()
    others = names_field(help_text="Not in the file, and left as they are.")


def editable_part(given: Any) -> Any:
    """Drops the read-only fields, so that a client can send a rule back just as it was read."""
    return {key: value for key, value in given.items() if key not in _READ_ONLY} if isinstance(given, dict) else given


class _RuleView(ManagementView):
    serializer_class = CheckedRuleSerializer

    def save(self, name: str | None = None, *, merge: bool = False) -> Rule:
        require_permission(self.actor, RolePermission.EDIT_RULES)
        given, existing = editable_part(self.request.data), None if name is None else find_rule(name)
        if existing and isinstance(given, dict):
            given.setdefault("name", existing.name)
        return save_rule(actor=self.actor, given=given, replacing=existing, merge=merge, **self.query(WhySerializer))


class RuleListView(_RuleView):
    order = "name"

    def get_serializer_class(self) -> type[RuleSerializer]:
        return CheckedRuleSerializer if self.request.method == "POST" else RuleSerializer

    @extend_schema(operation_id="policies_list", responses=RuleSerializer(many=True))
    def get(self, request: Request) -> Response:
        """List rules."""
        return self.page(Rule.objects.all())

    @extend_schema(request=_RULE_BODY, parameters=[WhySerializer], responses={201: CheckedRuleSerializer})
    def post(self, request: Request) -> Response:
        """Add a rule. It is compiled now, and a mistake refuses it."""
        return self.respond(self.save(), 201)


class RuleDetailView(_RuleView):
    def get(self, request: Request, name: str) -> Response:
        """Read a rule. Its id may stand for its name, here and below."""
        return self.respond(find_rule(name))

    @extend_schema(request=_RULE_BODY, parameters=[WhySerializer])
    def put(self, request: Request, name: str) -> Response:
        """Replace a rule. A field that is left out goes back to its default."""
        return self.respond(self.save(name))

    @extend_schema(request=_PARTIAL_RULE_BODY, parameters=[WhySerializer])
    def patch(self, request: Request, name: str) -> Response:
        """Replace the given fields of a rule."""
        return self.respond(self.save(name, merge=True))

    @extend_schema(parameters=[WhySerializer])
    def delete(self, request: Request, name: str) -> Response:
        """Delete a rule."""
        delete_rule(actor=self.actor, rule=find_rule(name), **self.query(WhySerializer))
        return Response(status=204)


class RulesExportView(ManagementView):
    @extend_schema(responses={(200, "application/yaml"): OpenApiTypes.OBJECT})
    def get(self, request: Request) -> HttpResponse:
        """Download all rules as YAML."""
        return rules_download()


class RulesLoadView(ManagementView):
    own_parameters = ("prune", "dry_run")
    permission = RolePermission.EDIT_RULES

    @extend_schema(
        request={"application/yaml": OpenApiTypes.STR}, parameters=[LoadOptionsSerializer], responses=LoadedSerializer
    )
    def post(self, request: Request) -> Response:
        """Load a file of rules. All of it takes effect, or none."""
        file = SourceFile("rules.json" if "json" in request.content_type.lower() else "rules.yaml", request.read())
        return Response(asdict(load_rules(actor=self.actor, file=file, **self.query(LoadOptionsSerializer))))
