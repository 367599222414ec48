"""The worker's side of a Python skill. It exchanges messages with `child.py`, which runs in another process."""

import asyncio
import contextlib
import math
import os
import sys
from pathlib import Path
from typing import Any

from django.conf import settings

from skills_app import foundation
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import JsonError
from skills_app.infra.interpreters import Interpreter, InterpreterConfig, ProcessEndedError
from skills_app.manifests.manifest import Manifest
from skills_app.manifests.steps import Step
from skills_app.messages import msg, shorten
from skills_app.runners.base import (
    SHARED_SESSION,
    AttemptError,
    BeforeSend,
    Job,
    Pools,
    UpstreamEffect,
    error_at_step,
)
from skills_app.runners.targets import DestinationAccess, resolve_execution
from skills_app.runners.timing import timed_attempt
from skills_app.schemas.redaction import Secrets

_PROGRAM = str(Path(__file__).with_name("child.py"))
_SECONDS_TO_IMPORT = 60
# The child process ends itself this long after the timeout, in case its worker has died and cannot kill it.
_GRACE_SECONDS = 5
_MAX_REASON_LENGTH = 500
_AUTHOR_MUST_CORRECT = msg("Tell the user that the skill failed. Its author must correct its code.")


class PythonRunner:
    def __init__(self, manifest: Manifest, job: Job, access: DestinationAccess) -> None:
        self._execution, self._output_schema, self._job = manifest.execution, manifest.output_schema, job
        target = resolve_execution(manifest.execution, access)[0]
        job.credentials.add(*target.credentials)
        package = target.destination.origin.removeprefix("python:")
        paths = map(os.path.abspath, filter(None, [target.destination.path, *sys.path]))
        arguments = (_PROGRAM, package, str(manifest.execution.memory_mb), *paths)
        # The foundation skills keep no state between calls, so all users can share their processes.
        key = SHARED_SESSION if package == foundation.__name__ else job.session_key
        variables = tuple(sorted(target.values.items()))
        self._config = InterpreterConfig(manifest.execution.function, package, arguments, variables, key)

    async def run(self, pools: Pools, before_send: BeforeSend) -> Any:
        data = await self._invoke(self._execution.function, pools, before_send)
        schema = self._output_schema
        if schema and (refusal := _error_in(data)) and not schema.validator.is_valid(data):
            raise self._failure_of({"refusal": refusal})
        return data

    async def estimate(self, pools: Pools) -> Any:
        return await self._invoke(self._execution.estimate, pools, None)

    async def _invoke(self, function: str, pools: Pools, before_send: BeforeSend | None) -> Any:
        job, timeout_ms = self._job, self._execution.timeout_ms
        context = job.context | await job.skill_services.skill_context()
        seconds = math.ceil(timeout_ms / 1000) + _GRACE_SECONDS
        request = {"run": function, "input": job.input, "context": context, "seconds": seconds}
        # Each nesting level has its own limit, so that a skill never holds the process that its dependency waits for.
        destination = f"python:{self._config.package}"
        try:
            async with pools.limit(destination, settings.PYTHON_PROCESSES, job, timeout_ms, job.skill_services.level):
                with pools.interpreters.acquire(self._config) as interpreter:
                    await self._load(interpreter, function)
                    async with timed_attempt(timeout_ms, before_send, what=msg("The function")) as attempt:
                        await attempt.begin_sending()
                        return await self._run_function(interpreter, request)
        except ProcessEndedError:
            cause = msg("The function's process ended before it had answered.")
            raise _failure(Code.EXECUTION_FAILED, cause, UpstreamEffect.UNKNOWN) from None
        except JsonError as error:
            raise _unusable(error.message, UpstreamEffect.UNKNOWN) from None

    async def _load(self, interpreter: Interpreter, function: str) -> None:
        """Imports the function. The import does not count towards the call's timeout, nor as an effect of the call."""
        request = {"load": function, "seconds": _SECONDS_TO_IMPORT + _GRACE_SECONDS}
        try:
            async with asyncio.timeout(_SECONDS_TO_IMPORT):
                if not interpreter.is_new:
                    with contextlib.suppress(ProcessEndedError):
                        if not await interpreter.ask(request):
                            return
                    interpreter.restart()
                if not (answer := await interpreter.ask(request)):
                    return
            why = self._describe_error(answer["raised"])
        except TimeoutError:
            why = msg("importing it took more than {seconds} s", seconds=_SECONDS_TO_IMPORT)
        except (ProcessEndedError, OSError):
            why = msg("its process ended, or could not be started")
        fix = msg(
            "Its author must correct it, or an operator must put it on every worker: "
            "skillward allow python:{package} --path FOLDER",
            package=self._config.package,
        )
        cause = msg("{function} cannot be loaded: {why}.", function=function, why=why)
        raise AttemptError(SkillwardError(Code.NOT_CONFIGURED, cause, fix), UpstreamEffect.NONE)

    async def _run_function(self, interpreter: Interpreter, request: dict[str, Any]) -> Any:
        failed_calls: dict[int, tuple[Step, dict[str, Any]]] = {}
        answer = await interpreter.ask(request)
        while "call" in answer:
            step, outcome = await self._job.skill_services.call_dependency(answer["call"], answer["input"])
            if outcome["error"]:
                failed_calls[step.number] = step, outcome
            answer = await interpreter.ask({"outcome": outcome, "number": step.number})
        interpreter.reusable = answer.get("raised", answer.get("unusable", {})).get("kind") != "MemoryError"
        self._job.consume(answer.get("consumed"))
        if "data" in answer:
            return answer["data"]
        if answer.get("failed_call") in failed_calls:
            step, outcome = failed_calls[answer["failed_call"]]
            error = error_at_step(step, SkillwardError.from_body(outcome))
            failure = AttemptError(error, UpstreamEffect.ANSWERED, is_version_fault=False)
            failure.recorded |= {"failed_step": step.number, "skill": step.skill}
            raise failure
        raise self._failure_of(answer)

    def _failure_of(self, answer: dict[str, Any]) -> AttemptError:
        if "refusal" in answer:
            cause, suggestion = map(self._masked, answer["refusal"])
            suggestion = suggestion or msg("Change the input as the reason says.")
            refusal = SkillwardError(Code.UPSTREAM_REJECTED, cause or msg("It refused."), suggestion, status=422)
            return AttemptError(refusal, UpstreamEffect.ANSWERED)
        if "unusable" in answer:
            return _unusable(self._describe_error(answer["unusable"]), UpstreamEffect.DONE)
        raised = answer.get("raised", {"kind": "CallError", "text": "", "place": ""})
        cause = msg("The function raised {it}.", it=self._describe_error(raised))
        failure = _failure(Code.EXECUTION_FAILED, cause, UpstreamEffect.ANSWERED)
        # The exception's class and place are code. Its text may quote the input, so only the payload has that.
        failure.recorded |= {"exception": self._masked(raised["kind"]), "raised_at": self._masked(raised["place"])}
        return failure

    def _describe_error(self, raised: dict[str, str]) -> str:
        text = self._masked(raised["text"]).rstrip(".")
        if raised["kind"] == "MemoryError":
            text = msg("it needs more than its {cap} MiB", cap=self._execution.memory_mb)
        return raised["kind"] + (f": {text}" if text else "") + (f" ({raised['place']})" if raised["place"] else "")

    def _masked(self, text: str) -> str:
        hidden = Secrets(self._job.sensitive.values | self._job.credentials.values)
        return shorten(hidden.scrub_text(text).replace("\0", ""), _MAX_REASON_LENGTH)


def _error_in(data: Any) -> tuple[str, str] | None:
    """Returns the message and the suggestion of a result such as {"error": "Too long."}."""
    if not isinstance(data, dict):
        return None
    error = data.get("error")
    fields = error if isinstance(error, dict) else data
    texts = (error, fields.get("message") if error else None, data.get("error_message"))
    if message := next((text for text in texts if isinstance(text, str) and text.strip()), None):
        suggestion = fields.get("suggestion", data.get("suggestion"))
        return message, suggestion if isinstance(suggestion, str) else ""
    return None


def _failure(code: Code, cause: str, effect: UpstreamEffect) -> AttemptError:
    return AttemptError(SkillwardError(code, cause, _AUTHOR_MUST_CORRECT), effect)


def _unusable(why: str, effect: UpstreamEffect) -> AttemptError:
    return _failure(Code.OUTPUT_INVALID, msg("What the function gave is not plain JSON: {why}.", why=why), effect)
