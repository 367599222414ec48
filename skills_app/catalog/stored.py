"""Reads what the server holds, in the form that the files have. Each entry leaves out the fields at their defaults.

Everything is sorted here, so that a file is the same whatever the database's collation and order of keys.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from django.contrib.auth.models import Group
from django.db.models import Exists, OuterRef, Q, QuerySet

from policies.approvers import groups_among
from policies.models import ClientAuth, Destination, Detector, Provider, Rule
from skills_app.formats.durations import format_duration
from skills_app.models import Review, ReviewDecision, Rollout, Status, Toolset, Version
from skills_app.rights import rights_of_groups, toolset_grants

Entry = dict[str, Any]
# The entries of one file, by their names.
Entries = dict[str, Entry]

DESTINATION_DEFAULTS: Entry = {"env": [], "max_concurrency": None, "queue": "", "ca_certificates": ""}
PROVIDER_DEFAULTS: Entry = {
    "kind": None,
    "origins": [],
    **dict.fromkeys(("instructions", "authorize_url", "token_url", "revoke_url", "client_id"), ""),
    "client_secret_source": "",
    "client_auth": ClientAuth.BASIC.value,
    "scopes": [],
    **dict.fromkeys(("resource", "audience", "mcp_url", "issuer"), ""),
}
TOOLSET_DEFAULTS: Entry = {"description": "", "skills": [], "tags": [], "read_only": False, "max_chars": None}
ROLLOUT_DEFAULTS: Entry = {
    "staging_ratio": Rollout().staging_ratio,
    "testers": {"users": [], "agents": []},
    "shadow": {"ratio": 0, "ignore": [], "unordered": []},
    "gate": {},
    "pause_on_drift": False,
}
GRANT_LISTS = ("toolsets", "call", "develop", "release")


def _entries(key: str, found: Iterable[tuple[str, Entry]]) -> Entries:
    return {name: {key: name, **entry} for name, entry in sorted(found, key=lambda pair: pair[0])}


def _without_defaults(values: Mapping[str, Any], defaults: Entry) -> Entry:
    return {name: values[name] for name, default in defaults.items() if values[name] != default}


def _sorted_keys(value: Any) -> Any:
    return {key: _sorted_keys(value[key]) for key in sorted(value)} if isinstance(value, dict) else value


def rules() -> Entries:
    documents = (rule.document for rule in Rule.objects.all())
    return _entries("name", ((each["name"], {key: _sorted_keys(each[key]) for key in each}) for each in documents))


def detectors() -> Entries:
    return _entries("name", ((row.name, {"pattern": row.pattern}) for row in Detector.objects.all()))


def destinations() -> Entries:
    """Leaves out the developers, who are accounts, and a command or a folder, which is set on the host."""
    rows = Destination.objects.values("origin", *DESTINATION_DEFAULTS)
    return _entries("origin", ((row["origin"], _without_defaults(row, DESTINATION_DEFAULTS)) for row in rows))


def providers() -> Entries:
    rows = Provider.objects.values("name", *PROVIDER_DEFAULTS)
    return _entries("name", ((row["name"], _without_defaults(row, PROVIDER_DEFAULTS)) for row in rows))


def toolsets() -> Entries:
    rows = Toolset.objects.prefetch_related("skills")
    return _entries("name", ((row.name, _without_defaults(row.facts, TOOLSET_DEFAULTS)) for row in rows))


def grants() -> Entries:
    """A group that approves calls under a rule is listed even with no grant, since the rule needs it to exist."""
    held: defaultdict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    approvers = (each for names in Rule.objects.values_list("approvers", flat=True) for each in names or ())
    for group in Group.objects.filter(name__in=groups_among(list(approvers))).values_list("name", flat=True):
        held[group] = defaultdict(list)
    for group, right, skill in rights_of_groups():
        held[group][right].append(skill)
    for grant in toolset_grants():
        if grant.kind == "group":
            held[grant.holder.name]["toolsets"].append(grant.toolset.name)
    lists = ((group, {key: sorted(each[key]) for key in GRANT_LISTS if key in each}) for group, each in held.items())
    return _entries("group", lists)


def _rollout(rollout: Rollout) -> Entry:
    gate = dict(rollout.own_gate)
    if "hold_seconds" in gate:
        gate["hold"] = format_duration(gate.pop("hold_seconds"))
    entry = {name: getattr(rollout, name) for name in ("staging_ratio", "pause_on_drift")}
    entry |= {name: _without_defaults(getattr(rollout, name), ROLLOUT_DEFAULTS[name]) for name in ("testers", "shadow")}
    entry["gate"] = _sorted_keys(gate)
    return _without_defaults(entry, ROLLOUT_DEFAULTS | {"testers": {}, "shadow": {}})


def rollouts() -> Entries:
    """Leaves out shares and ramps, which say how far a release has come on this installation."""
    found = ((rollout.skill.name, _rollout(rollout)) for rollout in Rollout.objects.select_related("skill"))
    return _entries("skill", (pair for pair in found if pair[1]))


def _is_wanted() -> Q:
    rejections = Review.objects.filter(digest=OuterRef("digest"), decision=ReviewDecision.REJECT)
    return ~Q(status=Status.INACTIVE) & ~(Q(status__in=(Status.DEV, Status.STAGING)) & Q(Exists(rejections)))


def exported_versions() -> QuerySet[Version]:
    """Leaves out a version that was rejected or made inactive, which nobody means to promote.

    A skill with no other version keeps its latest, since grants and toolsets may name the skill.
    """
    is_wanted, of_skill = _is_wanted(), Version.objects.filter(skill=OuterRef("skill"))
    is_last = ~Exists(of_skill.filter(is_wanted)) & ~Exists(of_skill.filter(pk__gt=OuterRef("pk")))
    return Version.objects.filter(is_wanted | is_last).order_by()


def overrides() -> Entries:
    rows = exported_versions().exclude(overrides={}).values_list("skill__name", "number", "overrides")
    return _entries("version", ((f"{name}@{number}", _sorted_keys(values)) for name, number, values in rows))


def versions() -> Entries:
    """Returns what else decides how a version runs: that it was imported, and the ranges that its review fixed."""
    rows = exported_versions().filter(Q(is_imported=True) | Q(inherited__isnull=False))
    found: Entries = {}
    for row in rows.values("skill__name", "number", "is_imported", "inherited", "reviewed_footprint"):
        ranges = (row["inherited"] or {}).get("carried_ranges" if row["reviewed_footprint"] is None else "ranges", {})
        entry = {"imported": row["is_imported"], "ranges": _sorted_keys(ranges)}
        found[f"{row['skill__name']}@{row['number']}"] = _without_defaults(entry, {"imported": False, "ranges": {}})
    return _entries("version", (pair for pair in found.items() if pair[1]))


def withdrawn_versions() -> set[str]:
    rows = Version.objects.exclude(_is_wanted()).values_list("skill__name", "number")
    return {f"{name}@{number}" for name, number in rows}


def digests() -> dict[str, str]:
    """Returns the digest of every version, by its name and number."""
    rows = Version.objects.values_list("skill__name", "number", "digest")
    return {f"{name}@{number}": digest for name, number, digest in rows}
