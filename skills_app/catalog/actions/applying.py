"""Plans and applies a folder. A plan applies it too, and rolls that back, so the two cannot differ."""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field

from django.conf import settings
from django.db import transaction

from policies.models import Actor
from policies.models.accounts import Host
from policies.roles import RolePermission
from skills_app.calls.snapshot.toolsets import read_toolsets
from skills_app.catalog import stored
from skills_app.catalog.actions import savers
from skills_app.catalog.actions.grants import GrantSaver
from skills_app.catalog.actions.savers import Applying, RuleSaver, Saver, check_secret_variables
from skills_app.catalog.actions.versions import register_manifests
from skills_app.catalog.folders import CatalogError, Folder, read_folder, read_section, refuse_pruning_by_omission
from skills_app.catalog.plans import Kept, Line, Outcome, Plan, PlannedChange, State, section_changes, version_change
from skills_app.catalog.sections import RULES, SECTIONS, VERSIONS
from skills_app.catalog.warnings import range_warnings, setup_warnings, stored_version_warnings
from skills_app.changes.transaction import change
from skills_app.consequences.observing import preview
from skills_app.errors import Code, SkillwardError
from skills_app.manifests.documents import SourceFile
from skills_app.manifests.findings import ManifestError
from skills_app.messages import msg
from skills_app.registry.actions.package_files import delete_unused_contents
from skills_app.rights import require_permission

_SAVERS: list[type[Saver]] = [
    *(savers.DestinationSaver, savers.ProviderSaver, savers.DetectorSaver, RuleSaver),
    *(savers.OverridesSaver, savers.RolloutSaver, savers.ToolsetSaver, GrantSaver),
]
# It has an admin's rights, and acts only in plans, which are always rolled back.
_ANY_ADMIN = Host("(plan)")


def _stale(cause: str) -> SkillwardError:
    return SkillwardError(Code.STALE, cause, msg("Nothing was changed. Plan again, and read the new plan."))


def _apply(applying: Applying, folder: Folder, known_digests: dict[str, str], expected: str | None, plan: Plan) -> None:
    """Fills in `plan`, since a preview ends with an exception and so returns nothing."""
    mistakes = applying.mistakes
    with change(applying.actor):
        before = State.read()
        if before.digests != known_digests or not (expected or before.fingerprint).startswith(before.fingerprint):
            raise _stale(msg("The server's catalog has changed since the plan was made."))
        each_saver = [
            saver(applying, before.sections[saver.section], folder.sections.get(saver.section, {})) for saver in _SAVERS
        ]
        grant_saver = next(saver for saver in each_saver if isinstance(saver, GrantSaver))
        groups = grant_saver.create_groups()  # A rule may name them.
        mistakes.raise_any()
        versions = register_manifests(applying, folder)
        for saver in each_saver:
            saver.save()
            mistakes.raise_any()
        check_secret_variables(applying, folder, before.sections)
        if applying.prune:
            refuse_pruning_by_omission(folder, [saver.section for saver in each_saver if saver.unlisted()])
            for saver in reversed(each_saver):
                saver.prune()
                mistakes.raise_any()
        after, toolsets = State.read(), read_toolsets().values()
        plan.id = before.fingerprint + after.fingerprint
        if expected not in (None, plan.id):
            raise _stale(msg("These files would make other changes than the plan showed."))
        with_file = (saver for saver in each_saver if saver.section in folder.sections and not applying.prune)
        plan.kept = [Kept(saver.section.kind, name) for saver in with_file for name in saver.unlisted()]
        no_members = [Line("!", msg("It has no members on this installation yet."))]
        plan.changes = [PlannedChange("group", name, Outcome.CREATED, no_members) for name in groups]
        plan.changes += (each for s in SECTIONS for each in section_changes(s, before.sections[s], after.sections[s]))
        plan.changes += (version_change(version, against, toolsets) for version, against in versions)
        if any(version.manifest.is_package for version, _ in versions):
            delete_unused_contents()
        warnings = (
            *setup_warnings([version for version, _ in versions]),
            *range_warnings(folder, after.digests),
            *stored_version_warnings(folder, after.sections[VERSIONS]),
        )
        plan.consequences = [Line("!", text) for text in warnings]


def _read(files: Mapping[str, bytes], *, is_for_plan: bool) -> tuple[Folder, dict[str, str]]:
    """Reads the files before the transaction, whose lock makes every other action wait."""
    return read_folder(files, digests := stored.digests(), is_for_plan=is_for_plan), digests


def plan_folder(*, actor: Actor, files: Mapping[str, bytes], prune: bool) -> Plan:
    """Any key that may read the catalog gets the whole plan, so that a pull request needs no key that can write."""
    require_permission(actor, RolePermission.READ_CATALOG)
    (folder, digests), plan = _read(files, is_for_plan=True), Plan()

    def consequences_for(applier: Actor) -> list[Line]:
        applying = Applying(applier, prune, "", folder.skills)
        found = preview(lambda: _apply(applying, folder, digests, None, plan))
        # They are sorted, so that the same plan has the same text on every process.
        return sorted((Line("!" if each.is_serious else "~", each.message) for each in found), key=astuple)

    try:
        consequences = consequences_for(actor)
    except CatalogError as error:
        if error.code is not Code.FORBIDDEN:
            raise
        plan.forbidden, consequences = error.findings, consequences_for(_ANY_ADMIN)
        if not actor.may(RolePermission.READ_ACCOUNTS):
            consequences = []  # They name the members of groups.
    plan.consequences += consequences
    return plan


def apply_folder(*, actor: Actor, files: Mapping[str, bytes], prune: bool, plan_id: str, reason: str = "") -> Plan:
    """Makes all of the plan's changes, or none."""
    require_permission(actor, RolePermission.READ_CATALOG)
    (folder, digests), plan = _read(files, is_for_plan=False), Plan()
    _apply(Applying(actor, prune, reason, folder.skills), folder, digests, plan_id, plan)
    return plan


@dataclass
class LoadedRules:
    created: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    # The stored rules that the file lacks, and that were kept because `prune` was off.
    others: list[str] = field(default_factory=list)


def load_rules(*, actor: Actor, file: SourceFile, prune: bool, dry_run: bool, reason: str = "") -> LoadedRules:
    """Applies a file of rules alone: all of it, or none if any rule is invalid."""
    require_permission(actor, RolePermission.EDIT_RULES)
    try:
        entries = read_section(RULES, file, settings.LIMITS.manifest_bytes)
    except ManifestError as error:
        raise CatalogError(error.findings) from None
    applying, loaded = Applying(actor, prune, reason), LoadedRules()
    with transaction.atomic():
        with change(actor):
            (saver := RuleSaver(applying, stored.rules(), entries)).save()
            if prune:
                saver.prune()
            applying.mistakes.raise_any()
            outcomes = {each.name: each.outcome for each in section_changes(RULES, saver.before, stored.rules())}
        transaction.set_rollback(dry_run)
    for name in entries:
        getattr(loaded, outcomes.get(name, "unchanged")).append(name)
    (loaded.deleted if prune else loaded.others).extend(saver.unlisted())
    return loaded
