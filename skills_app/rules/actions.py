"""Saves and deletes rules, and the detectors that they use."""

from collections.abc import Collection
from typing import Any

from policies.models import Actor, Detector, Phase, Rule
from policies.roles import RolePermission
from skills_app.changes.lookups import find_detector, find_row
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import Change, change
from skills_app.infra import clock
from skills_app.messages import listed, msg
from skills_app.rights import require_permission
from skills_app.rules.detectors import MAX_DETECTORS, check_detector, rules_that_name
from skills_app.rules.validation import checked_rule

_NO_WORDING = {"message": "", "suggestion": ""}


def _store(current: Change, document: dict[str, Any], earlier: Rule | None, reason: str, recipe: Any = None) -> Rule:
    rule = Rule(pk=earlier.pk if earlier else None, changed_by=current.actor.name, recipe=recipe, **document)
    if earlier and earlier.document == rule.document:
        return earlier
    if earlier and all(getattr(earlier, name) == getattr(rule, name) for name in ("when", "effect", "limit", "mask")):
        rule.recipe = recipe or earlier.recipe
    # Stored results are judged again by a rule with a newer revision, which its wording is no reason for.
    is_reworded = (
        earlier and rule.phase == Phase.RESULT and earlier.document | _NO_WORDING == rule.document | _NO_WORDING
    )
    rule.revision = earlier.revision if earlier and is_reworded else current.revision
    rule.save()
    before = earlier.document if earlier else None
    current.record("rule.updated" if earlier else "rule.created", rule, before, rule.document, reason)
    current.touch_rules()
    return rule


def _remove(current: Change, rule: Rule, reason: str) -> None:
    current.record("rule.deleted", rule, before=rule.document, reason=reason)
    rule.delete()
    current.touch_rules()


def save_rule(
    *,
    actor: Actor,
    given: Any,
    replacing: Rule | None = None,
    merge: bool = False,
    reason: str = "",
    recipe: Any = None,
    coming_skills: Collection[str] = (),
) -> Rule:
    """Creates or replaces a rule. With `merge`, omitted fields keep their values. A budget keeps its spending.

    `coming_skills` are registered along with the rule. One of them may be its checker before it has been released.
    """
    require_permission(actor, RolePermission.EDIT_RULES)
    with change(actor) as current:
        earlier = replacing and find_row(Rule.objects.all(), pk=replacing.pk)
        given = earlier.document | given if earlier and merge and isinstance(given, dict) else given
        document = checked_rule(given, coming_skills)
        if Rule.objects.filter(name=document["name"]).exclude(pk=earlier.pk if earlier else 0).exists():
            problem = msg("The rule {name} exists.", name=document["name"])
            raise invalid("name", problem, msg("Choose another name, or edit that rule."))
        return _store(current, document, earlier, reason, recipe)


def delete_rule(*, actor: Actor, rule: Rule, reason: str = "") -> None:
    require_permission(actor, RolePermission.EDIT_RULES)
    with change(actor) as current:
        _remove(current, find_row(Rule.objects.all(), pk=rule.pk), reason)


def save_detector(*, actor: Actor, name: str, pattern: str, is_new: bool = False, reason: str = "") -> Detector:
    require_permission(actor, RolePermission.EDIT_RULES)
    with change(actor) as current:
        detector = Detector(name=name) if is_new else find_detector(name)
        check_detector(detector.name, pattern)
        if is_new and Detector.objects.filter(name=name).exists():
            problem = msg("The detector {name} exists.", name=name)
            raise invalid("name", problem, msg("Choose another name, or edit that detector."))
        if is_new and Detector.objects.count() >= MAX_DETECTORS:
            problem = msg("There can be at most {limit} detectors.", limit=MAX_DETECTORS)
            raise invalid("name", problem, msg("Delete one, or join several patterns with |."))
        if detector.pattern != pattern:
            action, before = (
                ("detector.created", None) if is_new else ("detector.updated", {"pattern": detector.pattern})
            )
            detector.pattern, detector.changed_by, detector.changed_at = pattern, actor.name, clock.now()
            detector.save()
            current.record(action, detector, before, {"pattern": pattern}, reason)
            # These rules now mean something else, so they judge waiting calls and stored results again.
            naming = Rule.objects.filter(pk__in=[rule.pk for rule in rules_that_name(detector.name)])
            naming.update(revision=current.revision, changed_by=actor.name, changed_at=detector.changed_at)
            current.touch_rules()
    return detector


def delete_detector(*, actor: Actor, name: str, reason: str = "") -> None:
    require_permission(actor, RolePermission.EDIT_RULES)
    with change(actor) as current:
        if rules := rules_that_name((detector := find_detector(name)).name):
            problem = msg("These rules name {name}: {rules}.", name=detector.name, rules=listed(rules))
            raise invalid("name", problem, msg("Take it out of them first."))
        current.record("detector.deleted", detector, before={"pattern": detector.pattern}, reason=reason)
        detector.delete()
        current.touch_rules()
