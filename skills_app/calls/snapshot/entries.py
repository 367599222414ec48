"""The plain values that a snapshot is made of, and the queries that load them."""

import json
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any
from uuid import UUID

import msgspec
from django.db import OperationalError
from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from policies.models import (
    Account,
    ApiKey,
    AuditEvent,
    Destination,
    Detector,
    EndUser,
    Phase,
    Provider,
    Rule,
    UserSource,
)
from policies.models.end_users import as_compared
from policies.roles import Right, Role
from policies.rules import CompiledRule
from skills_app.calls.snapshot.toolsets import ToolsetEntry, read_toolsets
from skills_app.detection.detectors import Detectors
from skills_app.formats.durations import parse_duration
from skills_app.infra import clock
from skills_app.infra.encryption import key_fingerprint
from skills_app.infra.rows import execute, in_batches, placeholders
from skills_app.manifests.manifest import DEFAULT_TIER, Manifest, SkillKind
from skills_app.messages import unpacked
from skills_app.models import Installation, Review, ReviewDecision, ReviewRole, Skill, Status, Version
from skills_app.models.reviews import COUNTED_REVIEWS
from skills_app.rights import CALLING_RIGHTS, HolderKey, holder_keys, holders_by_skill
from skills_app.runners.targets import Destinations

# Skills and versions are read as tuples. A job on an import changes thousands, and making models would double its cost.
_ROLLOUT_COLUMNS = [
    f"rollout__{name}" for name in ("staging_ratio", "tester_users", "tester_agents", "period", "shadow_ratio")
]
_VERSION_COLUMNS = [
    *("id", "skill_id", "number", "digest", "status", "status_since", "traffic_ratio", "forced_reason"),
    *("document", "is_imported", "overrides", "inherited", "reviewed_footprint"),
    *(f"breaker__{name}" for name in ("epoch", "is_open", "trial_at", "only_for")),
]
_PROVIDER_KEY = '"provider"'
# The accounts that the snapshot holds. A company has too many other people, so `people.py` caches those one by one.
_WITH_KEY = "SELECT account_id FROM policies_apikey"
_WITH_ROLE = (
    "SELECT account_id FROM policies_account_groups WHERE group_id IN "
    f"(SELECT id FROM auth_group WHERE name IN {tuple(role.value for role in Role)})"
)


@dataclass(frozen=True)
class Caller:
    id: int
    name: str
    is_admin: bool
    holder_keys: frozenset[HolderKey]
    group_names: tuple[str, ...] = ()
    user_source: str = UserSource.HEADER.value
    user_id: str = ""
    # These two are set for a person's own client.
    client: str = field(default="", kw_only=True)
    authorization_id: UUID | None = field(default=None, kw_only=True)

    @cached_property
    def own_user_id(self) -> str:
        """Returns the end user whose own account, client or fixed key this is, or "" for any other agent."""
        if self.user_source == UserSource.FIXED:
            return self.user_id
        return "" if Role.AGENT in self.group_names else self.user_id or self.name

    def belongs_to(self, user_id: str) -> bool:
        return bool(user_id) and user_id == self.own_user_id


@dataclass(frozen=True)
class KeyEntry:
    id: int
    caller: Caller
    expires_at: datetime | None

    def is_valid_at(self, now: datetime) -> bool:
        return self.expires_at is None or now < self.expires_at


class ListingLabels(msgspec.Struct):
    """The parts of a manifest by which an agent's list is filtered."""

    tags: list[str] = []
    category: str = ""
    tier: str = DEFAULT_TIER


class LazyManifest:
    """A manifest that is parsed and compiled on first use. Later snapshots reuse it until its sources change."""

    def __init__(self, row: Any) -> None:
        self._document, self._is_imported = row.document, row.is_imported
        self.overrides, self.inherited = row.overrides, row.inherited
        # These let a search skip most manifests without parsing them.
        self.may_name_a_provider = _PROVIDER_KEY in row.document
        self.may_have_dependencies = '"dependencies"' in row.document

    @cached_property
    def manifest(self) -> Manifest:
        return self.parse()

    def parse(self) -> Manifest:
        """Returns a manifest that is not kept, for code that reads every skill once."""
        manifest = Manifest(json.loads(self._document), self.inherited, is_imported=self._is_imported)
        manifest.execution = replace(manifest.execution, **self.overrides)
        return manifest

    @cached_property
    def labels(self) -> ListingLabels:
        """Reads only the labels, since the whole manifest takes far more time and memory."""
        return msgspec.json.decode(self._document, type=ListingLabels)


@dataclass(frozen=True)
class BreakerEntry:
    epoch: int = 0
    is_open: bool = False
    trial_at: datetime | None = None
    only_for: tuple[str, ...] = ()

    def blocks_at(self, now: datetime) -> bool:
        """Returns whether the breaker stops all calls, which it does while it is open for all and no trial is due."""
        return self.is_open and not self.only_for and (self.trial_at is None or now < self.trial_at)


@dataclass(frozen=True)
class VersionEntry:
    id: int
    number: str
    digest: str
    status: str
    status_since: datetime
    traffic_ratio: float
    forced: bool
    content: LazyManifest
    breaker: BreakerEntry
    reviewed_footprint: dict[str, Any] | None
    # Whether it names a provider, and security has approved it. Only such a version gets every user's connection.
    may_use_connections: bool
    # The names of the toolsets that it is a member of.
    toolsets: frozenset[str]

    @property
    def manifest(self) -> Manifest:
        return self.content.manifest

    @cached_property
    def listing_fingerprint(self) -> str:
        """Returns a string that changes whenever this version's entry in an agent's list of skills does."""
        return f"{self.digest} {self.status} {self.forced} {self.breaker.is_open} {self.content.inherited}"


@dataclass
class SkillEntry:
    name: str
    kind: SkillKind
    enabled: bool
    staging_ratio: float
    tester_users: frozenset[str]
    tester_agents: frozenset[str]
    period: int
    shadow_ratio: float
    versions: dict[str, VersionEntry] = field(default_factory=dict)
    # The active versions, with the most recently activated first.
    active: list[VersionEntry] = field(default_factory=list)
    staging: VersionEntry | None = None
    # For each right, the accounts and groups that hold it, on the skill or on a toolset that has any of its versions.
    holders: dict[str, set[HolderKey]] = field(default_factory=dict)
    # Who holds `call` on each version, by its number. It is empty unless a toolset's grant covers only some of them.
    version_holders: dict[str, set[HolderKey]] = field(default_factory=dict)
    # What has been read about this skill. Snapshots share an entry, and so its cache, until the skill changes.
    cache: dict[Any, Any] = field(default_factory=dict, init=False, compare=False)

    def grants(self, caller: Caller, right: Right) -> bool:
        if caller.client and right != Right.CALL:
            return False
        return not caller.holder_keys.isdisjoint(self.holders.get(right, ()))

    def grants_call(self, caller: Caller, version: VersionEntry) -> bool:
        holders = self.version_holders.get(version.number, self.holders.get(Right.CALL, ()))
        return not caller.holder_keys.isdisjoint(holders)

    def withholds(self, caller: Caller, version: VersionEntry) -> bool:
        """Returns whether the caller has this skill only through toolsets, and the version is in none of them."""
        if not self.version_holders or self.grants_call(caller, version):
            return False
        return self.grants(caller, Right.CALL) and not self.grants(caller, Right.DEVELOP)

    def versions_in_use(self) -> list[VersionEntry]:
        """Returns the versions that callers other than developers can reach."""
        return [version for version in self.versions.values() if version.status not in (Status.DEV, Status.INACTIVE)]

    @cached_property
    def dependencies(self) -> list[tuple[str, VersionEntry]]:
        """Returns the name of each skill that a version in use depends on, with that version."""
        versions = (version for version in self.versions_in_use() if version.content.may_have_dependencies)
        return [(name, each) for each in versions for name in {needed["name"] for needed in each.manifest.dependencies}]

    def is_open_to(self, caller: Caller) -> bool:
        # A list asks this of every skill after each change, and `any` with a generator takes twice as long.
        for right in CALLING_RIGHTS:  # noqa: SIM110
            if self.grants(caller, right):
                return True
        return False


@dataclass(frozen=True)
class Snapshot:
    revision: int = -1
    access_revision: int = -1
    rules_revision: int = -1
    # The active accounts that have a role, or have ever had a key. `find_caller` also finds the others.
    callers: dict[int, Caller] = field(default_factory=dict)
    keys_by_hash: dict[str, KeyEntry] = field(default_factory=dict)
    keys_by_id: dict[int, KeyEntry] = field(default_factory=dict)
    inactive_users: frozenset[str] = frozenset()
    # For each user who has been erased, the id of the latest such event.
    erasures: dict[str, int] = field(default_factory=dict)
    destinations: Destinations = field(default_factory=Destinations)
    skills: dict[str, SkillEntry] = field(default_factory=dict)
    toolsets: dict[str, ToolsetEntry] = field(default_factory=dict)
    # The key is the rule's id and the time of its last change.
    compiled_rules: dict[tuple[int, datetime], CompiledRule] = field(default_factory=dict)
    detectors: Detectors = field(default_factory=Detectors)
    # What calls have computed from this snapshot. Each snapshot starts with an empty cache.
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    def is_deactivated(self, user_id: str) -> bool:
        return as_compared(user_id) in self.inactive_users

    @cached_property
    def rules(self) -> list[CompiledRule]:
        return sorted(self.compiled_rules.values(), key=lambda rule: rule.name)

    @cached_property
    def has_rules_for_workers(self) -> bool:
        """Returns whether any rule has work to do after a call was accepted. If not, calls skip all of that."""
        return any(rule.phase == Phase.RESULT or rule.checker or rule.reads_found_in_history for rule in self.rules)

    @cached_property
    def agents_in_rules(self) -> frozenset[str]:
        return frozenset(name for rule in self.rules for name in rule.agents)

    @cached_property
    def grant_holders(self) -> frozenset[HolderKey]:
        """Returns the accounts and groups that hold a right on any skill."""
        return frozenset(key for skill in self.skills.values() for keys in skill.holders.values() for key in keys)

    @cached_property
    def skills_by_name(self) -> list[SkillEntry]:
        return [self.skills[name] for name in sorted(self.skills)]

    @cached_property
    def has_staging(self) -> bool:
        return any(skill.staging for skill in self.skills.values())

    @cached_property
    def has_shadows(self) -> bool:
        return any(skill.staging and skill.shadow_ratio for skill in self.skills.values())

    @cached_property
    def dependents(self) -> dict[str, list[VersionEntry]]:
        """Returns, by a skill's name, the versions in use that depend on it."""
        found = defaultdict(list)
        for skill in self.skills.values():
            for name, version in skill.dependencies:
                found[name].append(version)
        return dict(found)

    def version(self, name: str, number: str) -> VersionEntry | None:
        return self.skills[name].versions.get(number) if name in self.skills else None


def refresh_snapshot(old: Snapshot) -> Snapshot:
    """Reads what changed since `old`. The revision is read first, so a concurrent change is read again next time."""
    columns = "revision", "access_revision", "rules_revision", "key_fingerprint"
    revision, access_revision, rules_revision, fingerprint = clock.get_and_measure(Installation, *columns)
    if fingerprint != key_fingerprint():
        raise OperationalError("Its secret key has been rotated. Start this process again with the new one.")
    if revision == old.revision:
        return old
    if revision < old.revision:
        old = Snapshot()  # The database was restored.
    toolsets = old.toolsets if access_revision == old.access_revision else read_toolsets()
    skills = _skills(old, toolsets)
    new = replace(old, revision=revision, access_revision=access_revision, skills=skills, toolsets=toolsets)
    if rules_revision != old.rules_revision:
        detectors = Detectors(dict(Detector.objects.values_list("name", "pattern")))
        new = replace(new, rules_revision=rules_revision, compiled_rules=_rules(old), detectors=detectors)
    return new if access_revision == old.access_revision else _with_access(new)


def compile_rule(rule_id: int, document: dict[str, Any]) -> CompiledRule:
    return CompiledRule(rule_id, document, parse_duration(document["limit"]["window"]) if "limit" in document else 0)


def _rules(old: Snapshot) -> dict[tuple[int, datetime], CompiledRule]:
    present = set(Rule.objects.order_by().values_list("pk", "changed_at"))
    compiled = {key: rule for key, rule in old.compiled_rules.items() if key in present}
    for row in Rule.objects.in_bulk([pk for pk, _ in present - compiled.keys()]).values():
        rule = compiled[row.pk, row.changed_at] = compile_rule(row.pk, row.document)
        rule.revision = row.revision
        # A suggestion that a ready-made form wrote is one of our own messages, so it can be translated for the user.
        if (message := unpacked((row.recipe or {}).get("suggestion"))) == rule.suggestion:
            rule.suggestion = message
    return compiled


def _read_callers(ids: Collection[int] | QuerySet[Any] | RawSQL) -> dict[int, Caller]:
    """Returns the callers of those of these accounts that are active."""
    groups: defaultdict[int, dict[str, int]] = defaultdict(dict)
    columns, accounts = ("pk", "name", "user_source", "user_id", "groups__name", "groups"), {}
    for pk, *account, name, group_id in Account.objects.filter(pk__in=ids, is_active=True).values_list(*columns):
        accounts[pk] = account
        if group_id:
            groups[pk][name] = group_id
    return {
        pk: Caller(pk, name, Role.ADMIN in groups[pk], holder_keys(pk, groups[pk].values()), tuple(groups[pk]), *user)
        for pk, (name, *user) in accounts.items()
    }


def read_callers_by_id(ids: Collection[int]) -> dict[int, Caller]:
    return {pk: caller for batch in in_batches(ids) for pk, caller in _read_callers(batch).items()}


def find_caller(snapshot: Snapshot, account_id: int) -> Caller | None:
    """Returns any active account's caller. It reads the database for a person whom the snapshot does not hold."""
    return snapshot.callers.get(account_id) or _read_callers([account_id]).get(account_id)


def people_holding(snapshot: Snapshot, holders: Collection[HolderKey]) -> dict[int, Caller]:
    """Returns the active accounts that these holders cover, and that the snapshot does not hold."""
    people = read_callers_by_id([pk for kind, pk in holders if kind == "account" and pk not in snapshot.callers])
    if groups := [pk for kind, pk in holders if kind == "group"]:
        people |= _read_callers(Account.groups.through.objects.filter(group__in=groups).values("account"))
    return {pk: caller for pk, caller in people.items() if pk not in snapshot.callers}


def is_any_in_snapshot(account_ids: Collection[int]) -> bool:
    # This is plain SQL because the directory's changes ask it all day.
    for ids in in_batches(account_ids):
        among = f"account_id IN ({placeholders(ids)})"
        if execute(f"{_WITH_KEY} WHERE {among} UNION ALL {_WITH_ROLE} AND {among} LIMIT 1", ids * 2):
            return True
    return False


def _with_access(snapshot: Snapshot) -> Snapshot:
    callers = _read_callers(RawSQL(f"{_WITH_KEY} UNION {_WITH_ROLE}", ()))
    keys = {
        key.hash: KeyEntry(key.pk, callers[key.account_id], key.expires_at)
        for key in ApiKey.objects.filter(revoked_at=None)
        if key.account_id in callers
    }
    inactive_users = EndUser.objects.filter(active=False).values_list("user_id", flat=True)
    return replace(
        snapshot,
        callers=callers,
        keys_by_hash=keys,
        keys_by_id={key.id: key for key in keys.values()},
        inactive_users=frozenset(map(as_compared, inactive_users)),
        erasures=dict(AuditEvent.objects.filter(action="end_user.erased").order_by("id").values_list("target", "id")),
        destinations=read_destinations(),
    )


def read_destinations() -> Destinations:
    return Destinations(Destination.read_entries(), (row.as_entry() for row in Provider.objects.all()))


def _skills(old: Snapshot, toolsets: dict[str, ToolsetEntry]) -> dict[str, SkillEntry]:
    rows = Skill.objects.filter(revision__gt=old.revision).order_by()
    changed = {
        pk: SkillEntry(name, SkillKind(kind), enabled, ratio, frozenset(users), frozenset(agents), *rest)
        for pk, name, kind, enabled, ratio, users, agents, *rest in rows.values_list(
            "pk", "name", "kind", "enabled", *_ROLLOUT_COLUMNS
        )
    }
    versions = Version.objects.filter(skill__revision__gt=old.revision).order_by("-activation", "-id")
    version_rows = list(versions.values_list(*_VERSION_COLUMNS, named=True))
    approved = _approved_by_security([row.digest for row in version_rows if _PROVIDER_KEY in row.document])
    tagged = _with_tags_of(toolsets.values(), versions) if version_rows else set()
    for version in version_rows:
        if skill := changed.get(version.skill_id):
            # Only these can have the version, so most manifests are not parsed to find out.
            candidates = [each for each in toolsets.values() if version.id in tagged or skill.name in each.skills]
            _add_version(skill, version, old.skills.get(skill.name), version.digest in approved, candidates)
    for skill_id, holders in holders_by_skill(Skill.objects.filter(revision__gt=old.revision)).items():
        if skill_id in changed:
            changed[skill_id].holders = holders
    for skill in changed.values() if toolsets else ():
        _add_toolset_holders(skill, toolsets)
    skills = old.skills | {skill.name: skill for skill in changed.values()}
    if len(skills) != Skill.objects.count():
        remaining = set(Skill.objects.values_list("name", flat=True))
        skills = {name: skill for name, skill in skills.items() if name in remaining}
    return skills


def _with_tags_of(toolsets: Collection[ToolsetEntry], versions: QuerySet[Version]) -> set[int]:
    tags = {tag for toolset in toolsets for tag in toolset.tags}
    return set(versions.filter(tags__name__in=tags).order_by().values_list("pk", flat=True)) if tags else set()


def _add_toolset_holders(skill: SkillEntry, toolsets: dict[str, ToolsetEntry]) -> None:
    own = skill.holders.get(Right.CALL, set())
    by_version = {
        number: own.union(*(toolsets[name].holders for name in version.toolsets))
        for number, version in skill.versions.items()
    }
    if (on_any := own.union(*by_version.values())) != own:
        skill.holders[Right.CALL] = on_any
        skill.version_holders = by_version if any(each != on_any for each in by_version.values()) else {}


def _approved_by_security(digests: list[str]) -> set[str]:
    """Returns those of the digests that security has approved, and that nobody has rejected."""
    reviews = [
        each for batch in in_batches(digests) for each in Review.objects.filter(COUNTED_REVIEWS, digest__in=batch)
    ]
    rejected = {review.digest for review in reviews if review.decision == ReviewDecision.REJECT}
    return {review.digest for review in reviews if review.role == ReviewRole.SECURITY} - rejected


def _add_version(
    skill: SkillEntry, row: Any, before: SkillEntry | None, may_use_connections: bool, toolsets: list[ToolsetEntry]
) -> None:
    known = before.versions.get(row.number) if before else None
    sources = row.digest, row.overrides, row.inherited
    same = known and (known.digest, known.content.overrides, known.content.inherited) == sources
    content = known.content if known and same else LazyManifest(row)
    breaker = BreakerEntry()
    if row.breaker__epoch is not None:
        only_for = tuple(row.breaker__only_for)
        breaker = BreakerEntry(row.breaker__epoch, row.breaker__is_open, row.breaker__trial_at, only_for)
    entry = VersionEntry(
        id=row.id,
        number=row.number,
        digest=row.digest,
        status=row.status,
        status_since=row.status_since,
        traffic_ratio=row.traffic_ratio,
        forced=bool(row.forced_reason),
        content=content,
        breaker=breaker,
        reviewed_footprint=row.reviewed_footprint,
        may_use_connections=may_use_connections,
        toolsets=frozenset(t.name for t in toolsets if t.has(content.manifest, is_released=row.status != Status.DEV)),
    )
    skill.versions[row.number] = entry
    if row.status == Status.ACTIVE:
        skill.active.append(entry)
    elif row.status == Status.STAGING:
        skill.staging = entry
