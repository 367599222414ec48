"""Adds the foundation skills, active and granted to nobody, and an agent that can try one."""

from importlib.resources import files

from policies.models import HOST, Actor, ApiKey
from policies.roles import Right, Role
from skills_app.access.actions.accounts import create_account, issue_key
from skills_app.access.actions.destinations import save_destination
from skills_app.access.actions.grants import grant_right
from skills_app.changes.transaction import change
from skills_app.limits import Limits
from skills_app.manifests.documents import SourceFile, read_document
from skills_app.manifests.loading import LoadedManifest
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.models import Skill, Status
from skills_app.registry.actions.registration import register_loaded
from skills_app.releases.actions.transitions import move

_PACKAGE = "skills_app.foundation"
FOUNDATION_ORIGIN = f"python:{_PACKAGE}"


def add_foundation_skills() -> None:
    """Adds each foundation skill whose name is free. An existing skill is left as it is, whoever made or changed it."""
    shipped = {file.name.partition(".")[0]: file for file in files(_PACKAGE).iterdir() if file.name.endswith(".yaml")}
    if Skill.objects.filter(name__in=shipped).count() == len(shipped):
        return
    reason = msg("It comes with Skillward.")
    with change(HOST) as current:
        for name in sorted(shipped.keys() - set(Skill.objects.filter(name__in=shipped).values_list("name", flat=True))):
            # These manifests are in the main form and a test checks them. Checking here would slow the first start.
            source = read_document(SourceFile(shipped[name].name, shipped[name].read_bytes()), Limits())
            manifest = Manifest(source.value)
            save_destination(actor=HOST, origin=FOUNDATION_ORIGIN, extend=True, env=manifest.execution.optional_env)
            version = register_loaded(HOST, LoadedManifest(manifest, [], source), reason).version
            version.traffic_ratio = 1
            move(current, version, Status.ACTIVE, reason, "version.moved")


def set_up_agent(*, actor: Actor, name: str) -> tuple[ApiKey, str, Skill | None]:
    """Creates an agent. Returns its key, its secret, and the foundation skill `calculate` if that could be granted."""
    with change(actor):
        agent = create_account(actor=actor, name=name, roles=[Role.AGENT])
        if starter := Skill.objects.filter(name="calculate", enabled=True, versions__authors=None).first():
            grant_right(actor=actor, skills=[starter], holder=agent, right=Right.CALL)
        return *issue_key(actor=actor, name=agent.name), starter
