"""The sources that a manifest can bind to a part of a request or to an SQL parameter, and their values in a call."""

from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.manifests.manifest import Execution
from skills_app.manifests.sql_statements import read_statement
from skills_app.messages import msg
from skills_app.schemas.schema import Schema, properties_of, required_of

# These repeat the fields of `EndUser`, because manifests are also checked on machines without Django's models.
_PROFILE_FIELDS = ("internal", "timezone", "language", "access_level", "attributes")
CONTEXT_FIELDS = ("user_id", "agent", "context_id", "call_id", "policy_rules", "task_history", "user_profile")
# A binding adds a name to one of these prefixes, to read one value that a rule provides or one attribute of the user.
PROVIDED = "context.policy_rules."
_ATTRIBUTE = "context.user_profile.attributes."
_USER_IDS = ("context.user_id", "context.user_profile.id")


def bindable_sources(schema: Schema) -> set[str]:
    inputs = {*properties_of(schema.at()), *required_of(schema.at())}
    context = (*CONTEXT_FIELDS, *(f"user_profile.{name}" for name in ("id", *_PROFILE_FIELDS)))
    return {f"input.{name}" for name in inputs} | {f"context.{name}" for name in context}


def is_bindable(source: str, sources: set[str]) -> bool:
    return source in sources or source.startswith((PROVIDED, _ATTRIBUTE))


def bound_values(given: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    sources = {f"input.{name}": value for name, value in given.items()}
    sources |= {f"context.{name}": value for name, value in context.items() if value is not None}
    if profile := context.get("user_profile"):
        sources |= {f"context.user_profile.{name}": value for name, value in profile.items() if name != "id" or value}
        sources |= {_ATTRIBUTE + name: value for name, value in profile["attributes"].items() if value is not None}
    return sources | {PROVIDED + name: value for name, value in context["policy_rules"].items()}


def sql_parameters(execution: Execution, given: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    sources, values = bound_values(given, context), {}
    for name in read_statement(execution.statement).parameters:
        source = execution.parameters.get(name, f"input.{name}")
        if isinstance(source, str) and source not in sources:
            refuse_if_needed(source)
        values[name] = source["value"] if isinstance(source, dict) else sources.get(source)
    return values


def refuse_if_needed(source: str) -> None:
    """Refuses a call that has no value for a source which says whose data is meant, as it may be the only filter."""
    if source in _USER_IDS:
        suggestion = msg("Name the user in X-User-ID.")
        raise SkillwardError(Code.BAD_REQUEST, msg("This skill acts for an end user."), suggestion)
    if source.startswith(_ATTRIBUTE):
        cause = msg("This skill needs the user's attribute {name}.", name=source.removeprefix(_ATTRIBUTE))
        suggestion = msg("Nothing was sent. Tell the user that the attribute must be added to their profile.")
        raise SkillwardError(Code.POLICY_DENIED, cause, suggestion)
