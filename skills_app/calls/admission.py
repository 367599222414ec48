"""The stages that a call passes before it is accepted. Any of them may refuse it."""

import re
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.db import Error as DatabaseError

from policies.keys import hash_key
from skills_app.calls.execution import Checked, execute, reach_of
from skills_app.calls.failures import as_refusal, unauthenticated, unavailable
from skills_app.calls.live import LiveCall, Outcome, now, success
from skills_app.calls.payloads import accepted_payload, unqueued_payload
from skills_app.calls.records import estimate, insert_calls, next_lease, read_calls
from skills_app.calls.routing import Audience, is_internal, resolve_version
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot import Caller, KeyEntry, Snapshot, VersionEntry
from skills_app.contracts.jsontext import parse_request_body
from skills_app.contracts.manifest import Manifest
from skills_app.contracts.redaction import Secrets, redact
from skills_app.contracts.violations import Violation, find_violations, invalid_input
from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg
from skills_app.models import CallKind, CallState, Status
from skills_app.runners import prepare_runner
from skills_app.runners.base import Job

_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")


@dataclass
class CallRequest:
    name: str
    version: str | None
    body: bytes = b"{}"
    context_id: str = ""
    user_id: str = ""
    dry_run: bool = False
    respond_async: bool = False
    # What the transport found wrong with the request. It is recorded like any other refusal.
    malformed: SkillwardError | None = None


@dataclass
class Answer:
    reply: dict[str, Any]
    headers: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Identity:
    snapshot: Snapshot
    caller: Caller
    # None for a person signed in to the admin.
    key_id: int | None


async def authenticate(runtime: Runtime, key: str) -> Identity:
    if not key:
        raise unauthenticated()
    snapshot, hashed = await runtime.catalog.current(), hash_key(key)
    if hashed not in snapshot.keys_by_hash:
        snapshot = await runtime.catalog.reread()  # A key made on the host a moment ago works at once.
    entry: KeyEntry | None = snapshot.keys_by_hash.get(hashed)
    if entry is None or not entry.is_valid_at(now()):
        raise unauthenticated()
    return Identity(snapshot, entry.caller, entry.id)


async def audience_for(runtime: Runtime, identity: Identity, user_id: str, name: str | None = None) -> Audience:
    """Reads the end user only when a staging version makes it matter."""
    skills = identity.snapshot.skills
    considered = skills.values() if name is None else [skills[name]] if name in skills else []
    matters = bool(user_id) and any(skill.staging for skill in considered)
    return Audience(identity.caller, user_id, matters and await runtime.database.run(is_internal, user_id))


def new_call(request: CallRequest) -> LiveCall:
    return LiveCall(
        kind=CallKind.DRY_RUN.value if request.dry_run else CallKind.CALL.value,
        user_id=request.user_id,
        context_id=request.context_id,
        skill_name=_UNPRINTABLE.sub("?", request.name[:64]),
        pinned=request.version is not None,
    )


class Admission:
    def __init__(self, runtime: Runtime, identity: Identity, request: CallRequest, call: LiveCall) -> None:
        self._runtime, self._identity, self._request, self._call = runtime, identity, request, call
        call.agent_id, call.agent_name, call.key_id = identity.caller.id, identity.caller.name, identity.key_id
        self._sensitive = Secrets()
        self._redacted: Any = None
        self._headers: dict[str, str] = {}

    async def answer(self) -> Answer:
        try:
            return Answer(await self._admit(), self._headers)
        except Exception as error:
            return Answer(self._call.error_reply(as_refusal(error)))

    async def _admit(self) -> dict[str, Any]:
        call = self._call
        try:
            if self._request.malformed:
                with call.stage("read_request"):
                    raise self._request.malformed
            with call.stage("resolve_version"):
                version = await self._resolve_version()
            with call.stage("validate_input"):
                given = self._validate_input(version.manifest)
            with call.stage("check_consent"):
                _check_consent(version.manifest)
            with call.stage("check_destination"):
                job = Job(given, call.context(), self._sensitive)
                checked = self._check_destination(version, job)
        except SkillwardError as refusal:
            return await self._end_here(refusal.as_body())
        if self._request.dry_run:
            return await self._dry_run(version.manifest, given)
        return await self._accept(checked, job)

    async def _resolve_version(self) -> VersionEntry:
        request, call = self._request, self._call
        audience = await audience_for(self._runtime, self._identity, request.user_id, request.name)
        version = resolve_version(self._identity.snapshot, audience, request.name, request.version)
        call.skill_version, call.digest = version.number, version.digest
        call.period = self._identity.snapshot.skills[request.name].period
        call.repeatable = version.manifest.execution.repeatable
        call.retention_seconds = version.manifest.retention_seconds
        if version.status == Status.DEPRECATED:
            self._headers["Deprecation"] = f"@{int(version.status_since.timestamp())}"
        return version

    def _validate_input(self, manifest: Manifest) -> dict[str, Any]:
        given = parse_request_body(self._request.body, settings.LIMITS.nesting)
        if not isinstance(given, dict):
            suggestion = msg('Send the input as one JSON object, such as {{"field": "value"}}.')
            raise invalid_input([Violation((), msg("The input is not a JSON object."), suggestion)])
        schema = manifest.input_schema
        valid = schema.validator.is_valid(given)
        given = schema.with_defaults(given) if valid else given
        self._redacted = self._sensitive.scrub(redact(given, schema, self._sensitive))
        if not valid:
            raise invalid_input(find_violations(schema, given, self._redacted, self._sensitive))
        return given

    def _check_destination(self, version: VersionEntry, job: Job) -> Checked:
        identity = self._identity
        reach = reach_of(identity.snapshot, None if self._request.dry_run else identity.caller, version)
        return Checked(identity.snapshot, version.manifest, prepare_runner(version.manifest, job, reach))

    async def _dry_run(self, manifest: Manifest, given: dict[str, Any]) -> dict[str, Any]:
        with self._call.stage("dry_run"):
            expected = await self._runtime.database.run(estimate, manifest.name, manifest.version)
            example = redact(manifest.example_output(given), manifest.output_schema, Secrets())
        return await self._end_here(success(example), estimate=expected)

    async def _end_here(self, outcome: Outcome, **metadata: Any) -> dict[str, Any]:
        call = self._call
        call.end(outcome)
        await self._runtime.journal.write(insert_calls, (call, unqueued_payload(call, self._redacted, outcome)))
        return call.reply(outcome, **metadata)

    def _runs_inline(self, manifest: Manifest) -> bool:
        execution = manifest.execution
        return settings.INLINE_READS and execution.is_http and execution.read_only and not self._request.respond_async

    async def _accept(self, checked: Checked, job: Job) -> dict[str, Any]:
        runtime, call = self._runtime, self._call
        if runtime.stopping:
            raise unavailable(msg("This server is stopping."))
        inline = self._runs_inline(checked.manifest)
        call.state = CallState.RUNNING.value if inline else CallState.QUEUED.value
        call.lease_until = next_lease()
        call.note("accept", "ok")
        await runtime.journal.write(insert_calls, (call, accepted_payload(call, job.input, self._redacted)))

        if self._request.respond_async:
            runtime.queue.enqueue(call.id)
            return call.pending_reply()
        with runtime.waiters.expecting(call.id, settings.WAIT_SECONDS) as ended:
            if inline:
                runtime.leases.hold(call, execute(runtime, call, job, checked))
            else:
                runtime.queue.enqueue(call.id)
            stored = await ended
        return stored.reply() if stored else await latest_reply(runtime, call)


async def latest_reply(runtime: Runtime, call: LiveCall) -> dict[str, Any]:
    """An accepted call is never answered with an error that is not its own: that would invite sending it again."""
    try:
        return (await runtime.database.run(read_calls, [call.id]))[call.id].reply()
    except DatabaseError:
        return call.pending_reply()


def _check_consent(manifest: Manifest) -> None:
    # A mock reads nobody's data. Anything else that needs a consent is refused, as none can be presented.
    if manifest.consents and manifest.execution.method != "mock":
        raise SkillwardError(
            Code.CONSENT_REQUIRED,
            msg("This skill needs the user's consent to: {scopes}.", scopes=", ".join(manifest.consents)),
            msg("Tell the user that it cannot be used: this server has no way to record their consent."),
            details=[{"scope": scope} for scope in manifest.consents],
        )
