"""Validates and redacts what a runner returned, for the caller and for the record."""

from operator import itemgetter
from typing import Any

from msgspec import Raw

from skills_app.calls.live import CallResult, LiveCall, Outcome, success
from skills_app.calls.results.masking import masked_beside_data, with_data, with_masked_note
from skills_app.errors import Code, SkillwardError
from skills_app.formats.jsontext import checked_to_json
from skills_app.formats.pauses import give_way
from skills_app.infra import large_payloads
from skills_app.manifests.guarantees import find_breaches
from skills_app.manifests.manifest import Manifest
from skills_app.messages import joined, msg, shorten
from skills_app.runners.base import AttemptError, Job, UpstreamEffect
from skills_app.schemas.mismatches import MAX_MISMATCHES, find_mismatches
from skills_app.schemas.redaction import Redaction, Secrets, input_credentials
from skills_app.schemas.schema import Schema
from skills_app.schemas.screening import as_json
from skills_app.schemas.violations import find_violations
from skills_app.stats.totals import GUARANTEES_STAGE


async def checked_result(call: LiveCall, job: Job, manifest: Manifest, data: Any, keeps_real: bool) -> CallResult:
    """`keeps_real` is for a result whose real data a parent call or a rule will read."""
    other = [job.content, job.input] if manifest.guarantees else job.content
    if large_payloads.is_large(data) or (other and large_payloads.is_large(other)):
        return await large_payloads.run(_checked, call, job, manifest, data, keeps_real, not keeps_real)
    return _checked(call, job, manifest, data, keeps_real, as_text=False)


def _checked(call: LiveCall, job: Job, manifest: Manifest, data: Any, keeps_real: bool, as_text: bool) -> CallResult:
    """With `as_text`, the result has only the data's JSON. That is all a record or a reply needs, and far smaller."""
    schema, mismatches = manifest.output_schema, list[dict[str, Any]]()
    with call.stage("validate_output"):
        fits_schema = schema is None or schema.validator.is_valid(data)
        redaction = Redaction(schema, job.sensitive, for_caller=True, fits_schema=fits_schema, revealed=job.revealed)
        outcome, clean_json = _for_caller(job, redaction, job.masked_results[0] if job.masked_results else data)
        recorded = outcome
        if redaction.has_private_values or (job.sensitive.values and not clean_json):
            recorded = _for_record(outcome, job, schema, has_private_values=redaction.has_private_values)
        elif job.sensitive.values:
            recorded = masked_beside_data(outcome, job.sensitive.scrub)
        if schema and not fits_schema and not job.lacks_result:
            mismatches = _mismatches(call, job, manifest, schema, data, recorded["data"])
    # A mock's result is made up, and need not suit the input.
    if manifest.guarantees and not (job.lacks_result or manifest.is_mock):
        mismatches = [*_breaches(call, job, manifest, data), *mismatches]
    call.note("redact", "ok")
    if mismatches := [*mismatches, *sorted(job.step_mismatches, key=itemgetter("step"))][:MAX_MISMATCHES]:
        for each in (outcome, recorded):
            each["execution_metadata"] = each.get("execution_metadata", {}) | {"output_mismatch": mismatches}
    if as_text:
        shown, kept = outcome["data"], recorded["data"]
        outcome = outcome | {"data": Raw(clean_json or checked_to_json(shown))}
        recorded = recorded | {"data": outcome["data"] if kept is shown else Raw(checked_to_json(kept))}
    return CallResult(outcome, recorded, job.credentials.scrub(data) if keeps_real else None)


def _for_caller(job: Job, redaction: Redaction, data: Any) -> tuple[Outcome, bytes | None]:
    """Returns the outcome, and its data's JSON if a search of that has shown that it holds no known secret."""
    outcome = success(redaction.of(data))
    if metadata := dict[str, Any].fromkeys(sorted(map(str, job.flags)), True):
        outcome["execution_metadata"] = metadata
    if job.response_headers:
        outcome["execution_metadata"] = metadata | {"response_headers": job.response_headers}
    for masked in job.step_masks:
        outcome = with_masked_note(outcome, **masked)
    if job.content:
        outcome["blocks"] = job.content
    outcome = masked_beside_data(outcome, redaction.beside)
    secrets = job.credentials.values | job.withheld.values | redaction.credentials
    if not (secrets or job.sensitive.values):
        return outcome, None
    # Blocks and headers have no keys to go by, so every value that is masked elsewhere is masked in them.
    known, data = Secrets(secrets | job.sensitive.values), outcome["data"]
    outcome = masked_beside_data(outcome, known.scrub)
    text = as_json(data)
    give_way()
    if not known.may_be_in(text):
        return with_data(outcome, data), text
    return with_data(outcome, Secrets(secrets | input_credentials(job.input, job.sensitive).values).scrub(data)), None


def _for_record(outcome: Outcome, job: Job, schema: Schema | None, *, has_private_values: bool) -> Outcome:
    data = outcome["data"]
    if has_private_values:
        redaction = Redaction(schema, job.sensitive, revealed=job.revealed)
        data, outcome = redaction.of(data), masked_beside_data(outcome, redaction.beside)
    return with_data(masked_beside_data(outcome, job.sensitive.scrub), job.sensitive.scrub(data))


def _mismatches(
    call: LiveCall, job: Job, manifest: Manifest, schema: Schema, data: Any, shown: Any
) -> list[dict[str, Any]]:
    """Records how the data differs from its schema, and returns that for the caller. Raises if it may not differ."""
    hidden = Secrets(job.sensitive.values | job.credentials.values | job.withheld.values)
    mismatches = find_mismatches(schema, data, shown, hidden)
    call.mismatched_fields = {each.field: each.keyword for each in reversed(mismatches)}
    if manifest.execution.on_invalid_output == "pass":
        return [{"path": each.path, "message": each.message} for each in dict.fromkeys(mismatches)]
    violations = find_violations(schema, data, shown, hidden)
    why = shorten("; ".join(map(str, violations)), 1000)
    cause = msg("The result does not match the output schema: {why}", why=why)
    details = [{"path": v.as_detail()["path"], "message": v.problem} for v in violations]
    raise _invalid_output(call, manifest, cause, details)


def _breaches(call: LiveCall, job: Job, manifest: Manifest, data: Any) -> list[dict[str, Any]]:
    """Like `_mismatches`, for the guarantees that the data breaks."""
    with call.stage(GUARANTEES_STAGE):
        breaches = find_breaches(manifest.guarantees, manifest.as_in_effect(job.input), data)
    if breaches:
        call.audit_trail[-1] |= {"status": "failed", "broken": [each.guarantee.name for each in breaches]}
    details = [{"path": "", "message": each.describe(), "guarantee": each.guarantee.name} for each in breaches]
    if details and manifest.execution.on_invalid_output == "fail":
        raise _invalid_output(call, manifest, joined(each["message"] for each in details), details)
    return details


def _invalid_output(call: LiveCall, manifest: Manifest, cause: str, details: list[dict[str, Any]]) -> AttemptError:
    if manifest.execution.method == "mock":
        suggestion = msg("The skill's author must add an example with an output: none can be made up.")
    elif call.repeatable:
        suggestion = msg("Tell the user that the skill failed. Its author must correct the upstream or the contract.")
    else:
        suggestion = msg("Do not send it again: the upstream accepted it, and only its reply is unusable.")
    return AttemptError(SkillwardError(Code.OUTPUT_INVALID, cause, suggestion, details=details), UpstreamEffect.DONE)
