from collections.abc import Sequence
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg


def blocked(cause: str, suggestion: str, reasons: Sequence[dict[str, Any]] = ()) -> SkillwardError:
    return SkillwardError(Code.RELEASE_BLOCKED, cause, suggestion, details=reasons)


def stale(cause: str) -> SkillwardError:
    return SkillwardError(Code.STALE, cause, msg("Look at it as it is now, and decide again."))


def invalid(field: str, problem: str, suggestion: str) -> SkillwardError:
    details = [{"path": f"/{field}", "message": problem}]
    return SkillwardError(Code.VALIDATION_FAILED, problem, suggestion, details=details)
