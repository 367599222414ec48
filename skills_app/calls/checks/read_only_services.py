"""The services that a Python skill gets in an estimate, in a probe or as a checker."""

from functools import partial
from typing import Any

from skills_app.calls.checks.context import read_stored_context
from skills_app.calls.errors import with_retry
from skills_app.calls.live import LiveCall, Outcome
from skills_app.calls.runtime import Runtime
from skills_app.errors import Code, SkillwardError
from skills_app.manifests.steps import Step
from skills_app.messages import msg


class ReadOnlySkillServices:
    """Gives the context, and refuses to call other skills."""

    level = 0

    def __init__(self, runtime: Runtime, call: LiveCall) -> None:
        self._read = partial(read_stored_context, runtime, call)

    async def skill_context(self) -> dict[str, Any]:
        return await with_retry(self._read)

    async def call_dependency(self, name: str, given: Any) -> tuple[Step, Outcome]:
        cause, fix = msg("An estimate cannot call other skills."), msg("Its author must take that call out.")
        return Step(1, "a dependency"), SkillwardError(Code.EXECUTION_FAILED, cause, fix).as_body()
