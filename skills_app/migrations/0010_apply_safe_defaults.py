"""Gives stored data what the new columns and defaults need."""

import json
from datetime import timedelta
from typing import Any

from django.db import migrations
from django.db.models import OuterRef, Q, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone
from semantic_version import NpmSpec, Version


def give_keys_their_users(apps: Any, _: Any) -> None:
    own_call = apps.get_model("skills_app", "Call").objects.filter(pk=OuterRef("call_id"))
    keys = apps.get_model("skills_app", "IdempotencyKey").objects
    keys.update(user_id=Coalesce(Subquery(own_call.values("user_id")), "user_id"))


def mark_masked_records(apps: Any, _: Any) -> None:
    """Marks records that may hide more than their reply did. After ten minutes, that is any record with a mask."""
    is_old = Q(call__ended_at__lt=timezone.now() - timedelta(minutes=10))
    may_differ = Q(sealed_until__isnull=False) | is_old
    payloads = apps.get_model("skills_app", "CallPayload").objects
    payloads.filter(may_differ, outcome__contains="[REDACTED]").update(masks_more=True)


def judge_waiting_calls_again(apps: Any, _: Any) -> None:
    """Has every rule judge the waiting calls again, since nothing records which rules they have passed."""
    apps.get_model("skills_app", "Call").objects.filter(lease_until__isnull=False).update(rules_revision=-1)


def deactivate_end_users(apps: Any, _: Any) -> None:
    """Deactivates the end user of each deactivated person who has no other active account."""
    people = apps.get_model("policies", "Account").objects.exclude(user_id="").exclude(groups__name="agent")
    gone = people.filter(is_active=False).exclude(user_id__in=people.filter(is_active=True).values("user_id"))
    for user_id in set(gone.values_list("user_id", flat=True)):
        apps.get_model("policies", "EndUser").objects.update_or_create(user_id=user_id, defaults={"active": False})


def look_at_drifts_again(apps: Any, _: Any) -> None:
    """Makes the next check report each drift again, and switch the skill off if the change is unsafe."""
    apps.get_model("skills_app", "Drift").objects.exclude(tool_digest="").update(tool_digest="unchecked")


def tell_channels_of_restores(apps: Any, _: Any) -> None:
    for channel in apps.get_model("skills_app", "Channel").objects.all():
        if "forced" in channel.alert_kinds:
            channel.alert_kinds.append("restore")
            channel.save(update_fields=["alert_kinds"])


def drop_unenforced_findings(apps: Any, _: Any) -> None:
    """Removes the advice that a misspelled requirement is not enforced, because it is enforced as it was meant."""
    for version in apps.get_model("skills_app", "Version").objects.only("findings"):
        if (kept := [finding for finding in version.findings if finding["code"] != "unenforced"]) != version.findings:
            version.findings = kept
            version.save(update_fields=["findings"])


def give_steps_their_ranges(apps: Any, _: Any) -> None:
    """Takes each dependency's range from the versions that it had when its caller was approved or left dev."""
    events, versions = apps.get_model("policies", "AuditEvent").objects, apps.get_model("skills_app", "Version").objects
    for version in versions.filter(inherited__isnull=False).select_related("skill"):
        own = events.filter(target=f"{version.skill.name}@{version.number}").order_by("id")
        reviewed = next((event.pk for event in own if _is_its_review(event, version.digest)), None)
        earlier = events.filter(pk__lt=reviewed) if reviewed else events.all()
        ranges = {}
        for needed in json.loads(version.document)["dependencies"]:
            present = set(versions.filter(skill__name=needed["name"]).values_list("number", flat=True))
            if needed.get("version", "*") == "*" and (numbers := _in_use(earlier, needed["name"], present)):
                ranges[needed["name"]] = _caret_range(numbers)
        version.inherited |= {"ranges": ranges}
        version.save(update_fields=["inherited"])


def _is_its_review(event: Any, digest: str) -> bool:
    after = event.after or {}
    is_approval = event.action == "review.approved" and (after["role"], after["digest"]) == ("security", digest)
    return is_approval or (event.action.startswith("version.") and "status" in after)


def _in_use(events: Any, name: str, present: set[str]) -> list[str]:
    """Returns the versions that a step could call after these events."""
    states: dict[str, dict[str, Any]] = {}
    for event in events.filter(target__startswith=f"{name}@", action__startswith="version.").order_by("id"):
        number, after = event.target.partition("@")[2], event.after or {}
        if number in present and ("status" in after or event.action == "version.registered"):
            # This keeps the versions in the order in which they got their statuses.
            if states.get(number, {}).get("status") != after.get("status"):
                states.pop(number, None)
            states[number] = after

    def with_status(status: str | None) -> list[str]:
        return [number for number, state in states.items() if state.get("status") == status]

    active = with_status("active")
    if active and states[active[-1]]["traffic_ratio"] == 1:
        active = active[-1:]
    released = active or sorted(with_status("deprecated"), key=Version)[-1:]
    return [*released, *with_status("staging")] or sorted(with_status(None), key=Version)[-1:]


def _caret_range(numbers: list[str]) -> str:
    ranges: list[str] = []
    for number in sorted(numbers, key=Version):
        if not any(Version(number) in NpmSpec(each) for each in ranges):
            ranges.append(f"^{number}")
    return " || ".join(ranges)


class Migration(migrations.Migration):
    dependencies = [("policies", "0006_safe_defaults"), ("skills_app", "0009_safe_defaults")]

    operations = [
        migrations.RunPython(step, migrations.RunPython.noop)
        for step in (
            *(give_keys_their_users, mark_masked_records, judge_waiting_calls_again, deactivate_end_users),
            *(look_at_drifts_again, tell_channels_of_restores, drop_unenforced_findings, give_steps_their_ranges),
        )
    ]
