"""`?preview=true`, with which any route that makes a change says what it would do, and changes nothing."""

from collections.abc import Callable, Collection
from typing import Any

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from skills_app.changes.refusals import invalid
from skills_app.consequences.observing import preview
from skills_app.consequences.sentences import About, ConsequenceKind
from skills_app.gateway.requests import refuse_unknown_parameters
from skills_app.messages import msg, nearest

PREVIEW = "preview"
WRITING_METHODS = ("POST", "PUT", "PATCH", "DELETE")


class ConsequenceSerializer(serializers.Serializer):
    about = serializers.ChoiceField([each.value for each in About])
    kind = serializers.ChoiceField([each.value for each in ConsequenceKind])
    message = serializers.CharField(source="text")
    skills = serializers.ListField(child=serializers.CharField(), help_text="The skills or versions that it concerns.")
    names = serializers.ListField(child=serializers.CharField(), help_text="The accounts or users that it concerns.")


class PreviewSerializer(serializers.Serializer):
    consequences = ConsequenceSerializer(many=True, help_text="The most serious first.")


def wants_preview(request: Request, own_parameters: Collection[str]) -> bool:
    """Refuses whatever only looks like the parameter, since ignoring it would make the change for real."""
    given = request.query_params
    others = (name for name in given if name not in own_parameters)
    refuse_unknown_parameters([name for name in others if nearest(name, [PREVIEW, "dry_run"])], [PREVIEW])
    if (values := {value.lower() for value in given.getlist(PREVIEW)}) <= {"false", "0"}:
        return False
    if values <= {"true", "1"}:
        return True
    raise invalid(PREVIEW, msg("That is neither true nor false."), msg("Send true or false."))


def previewed(handler: Callable[..., Any]) -> Callable[..., Response]:
    def respond(*arguments: Any, **options: Any) -> Response:
        return Response(PreviewSerializer({"consequences": preview(lambda: handler(*arguments, **options))}).data)

    return respond


class SchemaWithPreviews(AutoSchema):
    def _has_preview(self) -> bool:
        return self.method in WRITING_METHODS and getattr(self.view, "has_preview", False)

    def get_override_parameters(self) -> list[Any]:
        text = "Changes nothing, and answers 200 with the consequences, or with the error that the change would get."
        return [OpenApiParameter(PREVIEW, bool, description=text)] if self._has_preview() else []

    def get_operation(self, *arguments: Any, **options: Any) -> Any:
        operation = super().get_operation(*arguments, **options)
        if operation and self._has_preview():
            schema = self.resolve_serializer(PreviewSerializer, "response").ref
            reply = operation["responses"].setdefault("200", {"description": "A preview."})
            content = reply.setdefault("content", {}).setdefault("application/json", {})
            content["schema"] = {"anyOf": [content["schema"], schema]} if content else schema
        return operation
