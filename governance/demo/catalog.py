"""The demo's skills. They are added once, so that whatever people then do to them stays."""

from pathlib import Path

from governance.demo.accounts import SignIn
from policies.roles import Right, Role
from skills_app.actions.grants import grant_right
from skills_app.actions.registration import register_version
from skills_app.actions.releases import set_status
from skills_app.contracts.documents import SourceFile
from skills_app.models import Skill, Status

_MANIFESTS = Path(__file__).with_name("skills")


def ensure_skills(sign_ins: dict[Role, SignIn]) -> None:
    author, admin, agent = (sign_ins[role].account for role in (Role.AUTHOR, Role.ADMIN, Role.AGENT))
    for path in sorted(_MANIFESTS.glob("*.skill.yaml")):
        name = path.name.partition(".")[0]
        if Skill.objects.filter(name=name).exists():
            continue
        version = register_version(actor=author, file=SourceFile(path.name, path.read_bytes()), schemas={}).version
        set_status(actor=admin, name=name, number=version.number, status=Status.ACTIVE, force=True, reason="Demo")
        for holder in (agent, admin):
            grant_right(actor=admin, skills=[version.skill], holder=holder, right=Right.CALL)
