"""The refusals that actions share."""

from collections.abc import Sequence
from typing import Any

from policies.models import Actor
from policies.roles import Power
from skills_app.errors import Code, SkillwardError
from skills_app.messages import either, msg


def require(actor: Actor, power: Power) -> None:
    if not actor.may(power):
        raise SkillwardError(
            Code.FORBIDDEN,
            msg("{name} may not {do}.", name=actor.name, do=msg(power.label)),
            msg("Use an account with the role {roles}.", roles=either(power.roles)),
        )


def blocked(cause: str, suggestion: str, reasons: Sequence[dict[str, Any]] = ()) -> SkillwardError:
    return SkillwardError(Code.RELEASE_BLOCKED, cause, suggestion, details=reasons)


def stale(cause: str) -> SkillwardError:
    return SkillwardError(Code.STALE, cause, msg("Look at it as it is now, and decide again."))


def invalid(field: str, problem: str, suggestion: str) -> SkillwardError:
    details = [{"path": f"/{field}", "message": problem}]
    return SkillwardError(Code.VALIDATION_FAILED, problem, suggestion, details=details)
