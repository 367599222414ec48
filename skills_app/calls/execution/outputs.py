"""Validates and redacts what a runner returned, for the caller and for the record."""

from typing import Any

from skills_app.calls.live import CallResult, LiveCall, success
from skills_app.errors import Code, SkillwardError
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg, shorten
from skills_app.runners.base import AttemptError, Job, UpstreamEffect
from skills_app.schemas.redaction import Redaction, Secrets, input_credentials, redact
from skills_app.schemas.violations import find_violations


def checked_result(call: LiveCall, job: Job, manifest: Manifest, data: Any, *, has_parents: bool) -> CallResult:
    schema = manifest.output_schema
    redaction = Redaction(schema, job.sensitive, for_caller=True)
    masked = redaction.of(job.masked_results[0] if job.masked_results else data)
    shown = job.withheld.scrub(job.credentials.scrub(masked))
    hidden, kept = Secrets(job.sensitive.values), shown
    if redaction.has_private_values:
        kept = redact(shown, schema, hidden)
    with call.stage("validate_output"):
        _validate_output(call, job, manifest, data, kept)
    call.note("redact", "ok")
    outcome = success(input_credentials(job.input, job.sensitive).scrub(shown))
    if job.flags:
        outcome["execution_metadata"] = dict.fromkeys(sorted(map(str, job.flags)), True)
    if job.response_headers:
        headers = job.sensitive.scrub(job.credentials.scrub(job.response_headers))
        outcome.setdefault("execution_metadata", {})["response_headers"] = headers
    recorded = outcome
    if job.content:
        # A value that was masked in the data may also appear in the content blocks.
        outcome["content"] = job.credentials.scrub([_masked_block(block, job.sensitive) for block in job.content])
        blocks = redact(outcome["content"], None, hidden)
        recorded = outcome | {"content": [_masked_block(block, hidden) for block in blocks]}
    job.sensitive.add(*hidden.values)
    if hidden.values or redaction.has_private_values:
        recorded = recorded | {"data": hidden.scrub(kept)}
    return CallResult(outcome, recorded, job.credentials.scrub(data) if has_parents else None)


def _validate_output(call: LiveCall, job: Job, manifest: Manifest, data: Any, shown: Any) -> None:
    schema, sensitive = manifest.output_schema, job.sensitive
    if schema is None or schema.validator.is_valid(data):
        return
    hidden = Secrets(sensitive.values | job.credentials.values)
    violations = find_violations(schema, data, sensitive.scrub(shown), hidden)
    if manifest.execution.method == "mock":
        suggestion = msg("The skill's author must add an example with an output: none can be made up.")
    elif call.repeatable:
        suggestion = msg("Tell the user that the skill failed. Its author must correct the upstream or the contract.")
    else:
        suggestion = msg("Do not send it again: the upstream accepted it, and only its reply is unusable.")
    why = shorten("; ".join(map(str, violations)), 1000)
    cause = msg("The result does not match the output schema: {why}", why=why)
    details = [{"path": v.as_detail()["path"], "message": v.problem} for v in violations]
    raise AttemptError(SkillwardError(Code.OUTPUT_INVALID, cause, suggestion, details=details), UpstreamEffect.DONE)


def _masked_block(block: dict[str, Any], sensitive: Secrets) -> dict[str, Any]:
    """Masks an MCP content block but keeps its type, without which a client would refuse the whole result."""
    if "data" in block:
        return block
    kept = {"type": block["type"]} if block.get("type") in ("text", "resource", "resource_link") else {}
    return sensitive.scrub(block) | kept
