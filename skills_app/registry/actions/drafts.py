"""Saves the dev versions that people make in the admin's editor. Unlike an upload, this replaces no other version."""

import contextlib

from policies.models import Account
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import Observer, PreviewRolledBack, change, observed_by
from skills_app.infra import clock
from skills_app.manifests.loading import LoadedManifest
from skills_app.messages import msg
from skills_app.models import Skill, Version
from skills_app.registry.actions.registration import register_loaded
from skills_app.registry.readiness import Check, checklist


def save_draft(*, actor: Account, loaded: LoadedManifest, base: Version | None) -> Version:
    """Registers a manifest that was made from `base`, or a new skill's if that is None."""
    name, number = loaded.manifest.name, loaded.manifest.version
    with change(actor):
        if base is None and Skill.objects.filter(name=name).exists():
            cause = msg("A skill named {name} exists.", name=name)
            raise invalid("name", cause, msg("Choose another name, or make a new version on its page."))
        if base and name != base.skill.name:
            cause = msg("A new version keeps the name {name}.", name=base.skill.name)
            raise invalid("name", cause, msg("Change the name back, or make a new skill."))
        taken = Version.objects.filter(skill__name=name, number=number).first()
        if taken and (taken != base or taken.left_dev):
            raise invalid("version", msg("{version} exists.", version=taken), msg("Choose another number."))
        return register_loaded(actor, loaded, base=base).version


def check_draft(
    *, actor: Account, loaded: LoadedManifest, base: Version | None, probe_problem: str | None
) -> tuple[Version, list[Check]]:
    """Returns the version that `save_draft` would make, and its checklist. Nothing is stored."""
    rolls_back = Observer(lambda _: contextlib.nullcontext(), is_preview=True)
    with observed_by(rolls_back), contextlib.suppress(PreviewRolledBack), change(actor):
        version = save_draft(actor=actor, loaded=loaded, base=base)
        if probe_problem is not None:
            version.probed_at, version.probe_problem = clock.now(), probe_problem
        checks = checklist(version)
    return version, checks
