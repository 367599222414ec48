"""Finds the mistakes in a rule before it is saved or tried."""

import json
from collections.abc import Collection, Iterator
from typing import Any

from django.conf import settings

from policies.approvers import DEFAULT_APPROVERS, GROUP, KEYWORDS, groups_among
from policies.expressions import VARIABLES, Expression, compiled
from policies.models import Effect, Mode, Phase, Rule
from policies.models.rules import RULE_FIELDS
from policies.rules import CompiledRule
from skills_app.calls.checks.rule_variables import VARIABLE_FIELDS
from skills_app.calls.snapshot.entries import compile_rule
from skills_app.formats.jsontext import JsonError, Path, check_value, to_json
from skills_app.messages import either, msg, nearest
from skills_app.rules.coverage import missing_groups
from skills_app.rules.result_validation import checker_mistakes, mask_mistakes, phase_mistakes, variable_mistakes
from skills_app.schemas.redaction import Secrets, redact
from skills_app.schemas.schema import Schema
from skills_app.schemas.violations import Violation, find_violations, invalid_input

MAX_RATE_LIMIT = 1_000_000
MAX_VALUES_BYTES = 16_384
# A rule cannot have these names, because /policies/export and the like are routes.
_RESERVED = ("export", "load", "replay", "simulate")

_NAMES = {"type": "array", "maxItems": 1000, "items": {"type": "string", "minLength": 1, "maxLength": 150}}
_CEL = {"type": "string", "maxLength": 20_000}
_SENTENCE = {"type": "string", "maxLength": 1000}
_APPROVERS = {
    "type": "array",
    "maxItems": 50,
    "items": {"type": "string", "maxLength": 200},
    "description": "For require_approval: any of security, owners, user and group:NAME. By default the first two.",
}
_LIMIT = {
    "type": "object",
    "required": ["per", "window", "max"],
    "additionalProperties": False,
    "properties": {
        "per": {"enum": ["user", "agent", "context", "all"]},
        "window": {
            "type": "string",
            "pattern": "^[1-9][0-9]{0,3}[smhd]$",
            "x-suggestion": "Write a window such as 30s, 1m, 2h or 1d.",
        },
        "max": {"type": "number", "minimum": 0, "maximum": 1e15},
        "amount": _CEL | {"minLength": 1, "x-suggestion": 'Write CEL as text, such as "input.price" or "1".'},
    },
}
_MASK = {
    "type": "object",
    "additionalProperties": False,
    "properties": {"kinds": _NAMES | {"maxItems": 100}, "paths": _NAMES | {"maxItems": 100}},
}
# The keys that only some effects have, and must have.
_EFFECTS_BY_KEY = {
    "limit": (Effect.RATE_LIMIT, Effect.BUDGET),
    "values": (Effect.PROVIDE,),
    "mask": (Effect.MASK,),
    "checker": (Effect.CHECK,),
}
RULE_SCHEMA = Schema(
    {
        "type": "object",
        "required": ["name", "effect"],
        "additionalProperties": False,
        "properties": {
            "name": {"type": "string", "minLength": 1, "maxLength": 100},
            **dict.fromkeys(("skills", "tags", "agents"), _NAMES),
            "mode": {"enum": Mode.values},
            "phase": {"enum": Phase.values},
            "when": _CEL,
            "effect": {"enum": Effect.values},
            "approvers": _APPROVERS,
            "limit": _LIMIT,
            "values": {"type": "object"},
            "mask": _MASK,
            "checker": {"type": "string", "maxLength": 64, "description": "For check: the skill to ask."},
            "message": _SENTENCE,
            "suggestion": _SENTENCE,
        },
    }
)


def checked_rule(given: Any, coming_skills: Collection[str] = ()) -> dict[str, Any]:
    document, mistakes = read_rule(given, coming_skills)
    if mistakes:
        raise invalid_input(mistakes)
    return document


def draft_rule(given: Any) -> CompiledRule:
    """Compiles an unsaved rule. It takes the id, and so the spending and counts, of a saved rule of the same name."""
    document = checked_rule(given)
    return compile_rule(Rule.objects.filter(name=document["name"]).values_list("pk", flat=True).first() or 0, document)


def read_rule(given: Any, coming_skills: Collection[str] = ()) -> tuple[dict[str, Any], list[Violation]]:
    """Returns the rule as it would be stored, and its mistakes. A field that is null or empty takes its default."""
    if not isinstance(given, dict):
        return {}, [Violation((), msg("A rule must be an object."), msg("Give it a name and an effect."))]
    try:
        check_value(given, settings.LIMITS.nesting)
        given = json.loads(to_json(given))  # The validator rejects subclasses of str, such as Message.
    except (JsonError, ValueError):
        return {}, [Violation((), msg("The rule is not plain JSON."), msg("Remove NUL characters and NaN from it."))]
    document: dict[str, Any] = {"mode": Mode.ENFORCE.value, "when": "true"}
    document |= {
        key: value for key, value in given.items() if key not in RULE_FIELDS or value not in (None, "", [], {})
    }
    if isinstance(document["when"], bool):
        document["when"] = to_json(document["when"])
    if given.get("approvers") == [] and document.get("effect") == Effect.REQUIRE_APPROVAL:
        document["approvers"] = []  # Whoever removes the last approver does not mean the default ones.
    mistakes = find_violations(RULE_SCHEMA, document, document, Secrets()) or list(_mistakes(document, coming_skills))
    if not mistakes and set(approvers := document.pop("approvers", DEFAULT_APPROVERS)) != set(DEFAULT_APPROVERS):
        document["approvers"] = list(dict.fromkeys(approvers))
    if not mistakes and "mask" in document:
        document["mask"] = {key: list(dict.fromkeys(names)) for key, names in document["mask"].items() if names}
    return document, mistakes


def _mistakes(rule: dict[str, Any], coming_skills: Collection[str]) -> Iterator[Violation]:
    name, effect, phase = rule["name"], rule["effect"], rule.get("phase", Phase.CALL)
    if name.isdecimal() or name in _RESERVED or "/" in name or not name.isprintable() or name != name.strip(" ."):
        words = ", ".join(_RESERVED)
        fix = msg("Use a name such as daily-spend: with no slash, no mere number, none of {words}.", words=words)
        yield Violation(("name",), msg("cannot be a rule's name"), fix)
    when = compiled(rule["when"])
    yield from phase_mistakes(rule)
    yield from _expression_mistakes(("when",), when, phase)
    if not when.problem and not when.may_be_condition:
        yield Violation(("when",), msg("is not true or false"), msg("Write a condition, such as input.price > 100."))
    for key, effects in _EFFECTS_BY_KEY.items():
        if key not in rule and effect in effects:
            yield Violation((key,), msg("is needed by the effect {effect}", effect=effect), msg("Add {key}.", key=key))
        elif key in rule and effect not in effects:
            fix = msg("Remove {key}, or choose the effect {effects}.", key=key, effects=either(effects))
            yield Violation((key,), msg("has no meaning for the effect {effect}", effect=effect), fix)
    yield from _approvers_mistakes(name, effect, rule["approvers"]) if "approvers" in rule else ()
    yield from _limit_mistakes(effect, rule["limit"]) if "limit" in rule else ()
    yield from _values_mistakes(rule.get("values", {}))
    yield from mask_mistakes(rule["mask"]) if "mask" in rule else ()
    yield from checker_mistakes(name, rule["checker"], coming_skills) if "checker" in rule else ()


def _approvers_mistakes(rule_name: str, effect: str, approvers: list[str]) -> Iterator[Violation]:
    at, choices = ("approvers",), msg("Use security, owners, user or group:NAME.")
    if effect != Effect.REQUIRE_APPROVAL:
        fix = msg("Remove {key}, or choose the effect {effects}.", key="approvers", effects="require_approval")
        yield Violation(at, msg("has no meaning for the effect {effect}", effect=effect), fix)
        return
    if not approvers:
        yield Violation(at, msg("is empty, so nobody could approve a call"), choices)
    # A rule whose group has been deleted must stay editable, and must not keep an exported file from loading.
    stored = Rule.objects.filter(name=rule_name).values_list("approvers", flat=True)
    missing = set(missing_groups(groups_among(approvers)))
    missing -= set(groups_among(stored.first() or ())) if missing else set()
    for index, name in enumerate(approvers):
        if not name.isprintable() or not (name in KEYWORDS or name.startswith(GROUP)):
            yield Violation((*at, index), msg("{name!r} is not an approver", name=name), choices)
        elif name.startswith(GROUP) and (group := name.removeprefix(GROUP)) in missing:
            fix = msg("Correct the name, or have an admin create that group. A role is not a group.")
            yield Violation((*at, index), msg("no group is named {name!r}", name=group), fix)


def _expression_mistakes(at: Path, expression: Expression, phase: str = Phase.CALL) -> Iterator[Violation]:
    if expression.problem:
        fix = msg("Write CEL over {names}, with && || ! == and straight quotes.", names=", ".join(VARIABLES))
        yield Violation(at, expression.problem, fix)
        return
    yield from variable_mistakes(at, expression, phase)
    for variable, field, *_ in (path for path in expression.paths if len(path) > 1):
        if (
            variable in VARIABLE_FIELDS
            and variable not in expression.shadowed_names
            and field not in VARIABLE_FIELDS[variable]
        ):
            known = nearest(field, VARIABLE_FIELDS[variable]) or VARIABLE_FIELDS[variable]
            fix = msg("Use {names}.", names=either(f"{variable}.{name}" for name in known))
            yield Violation(at, msg("{variable} has no field {field}", variable=variable, field=field), fix)


def _limit_mistakes(effect: str, limit: dict[str, Any]) -> Iterator[Violation]:
    if effect == Effect.RATE_LIMIT:
        if limit["max"] % 1 or not 1 <= limit["max"] <= MAX_RATE_LIMIT:
            problem = msg("is not a whole number from 1 to {most:,}", most=MAX_RATE_LIMIT)
            yield Violation(("limit", "max"), problem, msg("Use a budget for other amounts, or deny for none."))
        if limit.get("amount", "1") != "1":
            fix = msg("Remove amount, or choose the effect budget.")
            yield Violation(("limit", "amount"), msg("has no meaning for a rate limit, which counts calls"), fix)
    elif "amount" in limit:
        amount = compiled(limit["amount"])
        yield from _expression_mistakes(("limit", "amount"), amount)
        if not amount.problem and not amount.may_be_amount:
            yield Violation(("limit", "amount"), msg("is not a number"), msg("Write an amount such as input.price."))


def _values_mistakes(values: dict[str, Any]) -> Iterator[Violation]:
    if len(to_json(values).encode()) > MAX_VALUES_BYTES:
        problem = msg("is larger than {most:,} bytes", most=MAX_VALUES_BYTES)
        yield Violation(("values",), problem, msg("Provide less: each call's record holds them."))
    elif redact(values, None, Secrets(), for_caller=True) != values:
        problem = msg("holds something named like a credential, and is stored as plain text")
        yield Violation(("values",), problem, msg("Give a skill its credentials through execution.auth."))
