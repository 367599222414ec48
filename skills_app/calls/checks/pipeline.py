"""The checks that every call passes before it is accepted, whether an agent or another call made it.

`check_again` repeats only some of them when the call starts: the key or the client's authorization, the end user, the
grant, the kill switch, the version's status and content, the consents' validity, the user's connection, the
destination, and changed rules.
"""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NoReturn

from django.conf import settings
from msgspec import Struct

from policies.consents import ConsentEntry
from policies.models import UserSource
from policies.roles import Right
from policies.rules import CompiledRule, Decision, Verdict
from skills_app.calls.approvals import approval_deadline
from skills_app.calls.checks.connections import connection_for, require_connections_of_children
from skills_app.calls.checks.consents import consent_required, consents_needed
from skills_app.calls.checks.context import job_context
from skills_app.calls.checks.identity import (
    Identity,
    audience_for,
    consents_of,
    original_identity,
    require_active,
    user_of_request,
)
from skills_app.calls.checks.resource_uris import require_narrowest
from skills_app.calls.checks.routing import (
    Audience,
    of_another_kind,
    outside_toolsets,
    refuse_if_inactive,
    resolve_version,
    routed_version,
    usable_skill,
)
from skills_app.calls.checks.rules import apply_changed_rules, apply_rules, count_rates
from skills_app.calls.checks.users import IdentifiedUser, UnprovenUserError, needs_consent_tokens
from skills_app.calls.checks.workflow_steps import check_steps, describe_refusal, find_sensitive
from skills_app.calls.live import SHADOW, LiveCall, now
from skills_app.calls.ownership import default_context, session_key
from skills_app.calls.queue.routing import needs_of
from skills_app.calls.requests import CallRequest
from skills_app.calls.rule_errors import approval_too_late
from skills_app.calls.runtime import Runtime
from skills_app.calls.snapshot.authorizations import AUTHORIZATIONS
from skills_app.calls.snapshot.cache import CONSENTS, PROFILES, RowCache
from skills_app.calls.snapshot.connections import key_of_connection
from skills_app.calls.snapshot.entries import Caller, Snapshot, VersionEntry
from skills_app.calls.snapshot.people import PEOPLE
from skills_app.errors import Code, SkillwardError
from skills_app.infra import large_payloads
from skills_app.manifests.exact_inputs import inexact_inputs, require_provided
from skills_app.manifests.manifest import Manifest
from skills_app.messages import msg
from skills_app.models import CallKind, CallState, Status
from skills_app.models.holds import add_holds
from skills_app.runners import prepare_runner
from skills_app.runners.base import Job, MustWaitError, Runner, UnconfiguredRunner
from skills_app.runners.targets import DestinationAccess, MissingVariableError
from skills_app.schemas.defaults import default_positions
from skills_app.schemas.fields import declared_name
from skills_app.schemas.input_reading import reader_of
from skills_app.schemas.redaction import Secrets, redact
from skills_app.schemas.violations import Violation, find_violations, invalid_input


class CheckedCall(Struct, frozen=True):
    """A call that has passed its checks: its runner, and the identity and version that it was checked with."""

    identity: Identity
    version: VersionEntry
    job: Job
    runner: Runner
    consents: list[ConsentEntry]
    # The generation of the cached rows when the checks began.
    generation: int

    def still_holds(self, snapshot: Snapshot, rows: RowCache, call: LiveCall) -> bool:
        """Returns whether nothing that the checks read has changed or expired, so that they need not be repeated."""
        if snapshot is not self.identity.snapshot:
            return False
        key = snapshot.keys_by_id.get(call.key_id or 0)
        if key and key.expires_at and not key.is_valid_at(now()):
            return False
        if self.consents and any(consent.state_at(now()) != "valid" for consent in self.consents):
            return False
        return not rows.has_changed(self._keys_of_rows(call), self.generation)

    def _keys_of_rows(self, call: LiveCall) -> Iterator[str]:
        yield PROFILES.key(call.user_id)
        yield from map(CONSENTS.key, call.consent_ids)
        if call.authorization_id:
            yield from (AUTHORIZATIONS.key(call.authorization_id), PEOPLE.key(call.agent_id))
        if name := self.version.manifest.execution.provider:
            yield key_of_connection(self.identity.snapshot.destinations.providers[name].id, call.user_id)


_NO_USER = IdentifiedUser()


class CallChecks:
    def __init__(
        self, runtime: Runtime, identity: Identity, request: CallRequest, call: LiveCall, sensitive: Secrets
    ) -> None:
        self._runtime, self._identity, self._request, self._call = runtime, identity, request, call
        call.agent_id, call.agent_name, call.key_id = identity.caller.id, identity.caller.name, identity.key_id
        call.authorization_id, call.client_name = identity.caller.authorization_id, identity.caller.client
        # A client's rows were read when it was authenticated, which may be long before a slow body has arrived.
        self._sensitive, self._generation = sensitive, min(runtime.rows.generation, identity.generation)
        # The redacted input for the record. It is set as soon as the input has been parsed.
        self.redacted: Any = None
        self._consents = consents_of(runtime, identity)
        self._user = _NO_USER
        self._unproven = ""
        self._inputs: dict[Manifest, tuple[Any, bool]] = {}
        self.decisions: list[Decision] = []
        # For a workflow, the versions that its steps would run at this moment.
        self.step_versions: list[VersionEntry] = []

    async def identify_user(self) -> bool:
        """Returns whether the agent may name its user. If not, `verify` refuses, as it knows the scopes to ask for."""
        request, call = self._request, self._call
        if self._identity.caller.user_source != UserSource.HEADER:
            call.user_id = ""
        try:
            self._user = user = await user_of_request(self._runtime, self._identity.caller, request.named_user)
            call.user_id, call.user_proof, call.token_groups = user.id, user.proof, list(user.groups) or None
        except UnprovenUserError as error:
            self._unproven = str(error)
        request.user_id = call.user_id
        call.context_id = call.context_id or default_context(call.agent_id, call.user_id)
        request.context_id = call.context_id
        require_active(self._identity.snapshot, call.user_id)
        return not self._unproven

    async def inherit_user(self, parent: LiveCall) -> None:
        self._call.user_proof, self._call.token_groups = parent.user_proof, parent.token_groups
        needs_tokens = needs_consent_tokens(self._identity.caller, parent.user_proof)
        presented = await self._consents.by_id(parent.consent_ids) if needs_tokens else ()
        self._user = IdentifiedUser(parent.user_id, parent.user_proof, presented)

    async def resolve(self, choose: Callable[[Snapshot, Audience], VersionEntry] | None = None) -> VersionEntry:
        request, call, snapshot = self._request, self._call, self._identity.snapshot
        with call.stage("resolve_version"):
            audience = await audience_for(self._runtime, self._identity, request.user_id, call.context_id, request.name)
            if choose:
                version = choose(snapshot, audience)
                call.pinned = version is not routed_version(snapshot.skills[request.name], audience)
            else:
                version = resolve_version(snapshot, audience, request.name, request.version)
            if request.kind and request.kind is not version.manifest.kind:
                raise of_another_kind(version.manifest, request.kind, msg("GET /skills lists what you can call."))
            if request.tags and request.tags.isdisjoint(version.manifest.tags):
                cause = msg("{name} has none of the tags that this URL offers.", name=request.name)
                raise SkillwardError(Code.SKILL_NOT_FOUND, cause, msg("GET /skills lists what you can call."))
            if request.toolset and request.toolset not in version.toolsets:
                cause = msg("{name} is not in the toolset {toolset}.", name=request.name, toolset=request.toolset)
                raise SkillwardError(Code.SKILL_NOT_FOUND, cause, msg("GET /skills lists what you can call."))
        call.skill_version, call.digest = version.number, version.digest
        call.period = snapshot.skills[request.name].period
        # A workflow is always safe to run again, because it resumes after its finished steps.
        call.repeatable = version.manifest.execution.repeatable or bool(version.manifest.steps)
        call.retention_seconds = version.manifest.retention_seconds
        return version

    async def verify(self, version: VersionEntry, already_passed: Collection[str] = ()) -> CheckedCall:
        """Runs the remaining checks. Rules in `already_passed` have counted, charged or approved this action before."""
        runtime, call, identity, manifest = self._runtime, self._call, self._identity, version.manifest
        with call.stage("validate_input"):
            given = await large_payloads.parse(len(self._request.body), self._validate_input, manifest)
            if manifest.execution.resource:
                require_narrowest(identity.snapshot, manifest, given)
        with call.stage("check_consent"):
            needed = consents_needed(manifest, identity.caller, call.user_id)
            if self._unproven:
                raise consent_required(self._unproven, identity.caller.name, needed)
            if manifest.connections and not call.user_id and identity.caller.own_user_id:
                raise _no_user_named(identity.caller)
            consents = await self._consents.check(self._user, needed, skips_ended=self._request.skips_ended_consents)
            call.consent_ids = [consent.id for consent in consents]
        with call.stage("check_rules"):
            decisions = await apply_rules(runtime, identity, call, version, given, consents)
            self.decisions = [decision for decision in decisions if decision.rule.name not in already_passed]
            require_provided(manifest, call.provided)
        if manifest.steps:
            await self._check_steps(version)
        connection, sends = None, not self._request.dry_run
        if manifest.connections:
            with call.stage("check_connection"):
                if manifest.execution.provider:
                    connection = await connection_for(runtime, identity, call, version, consents, sends=sends)
                else:
                    versions = [version, *self.step_versions]
                    await require_connections_of_children(
                        runtime, identity.snapshot, call.user_id, versions, sends=sends
                    )
        with call.stage("check_destination"):
            job = Job(given, await job_context(runtime, call, manifest.execution), self._sensitive)
            job.connection = connection
            job.session_key = session_key(identity.snapshot, call, manifest.execution)
            caller = None if self._request.dry_run else identity.caller
            try:
                access = destination_access(identity.snapshot, caller, version, call)
                runner = await large_payloads.process(self._request.body, prepare_runner, manifest, job, access)
            except MissingVariableError as missing:
                await runtime.workers.require_variables(needs_of(identity.snapshot, version), missing)
                runner = UnconfiguredRunner(missing)
        counted = [decision for decision in self.decisions if decision.verdict is Verdict.COUNTED]
        if counted and call.kind != SHADOW:
            with call.stage("check_rates"):
                await count_rates(runtime, call, counted, dry_run=self._request.dry_run)
        return CheckedCall(identity, version, job, runner, consents, self._generation)

    async def _check_steps(self, workflow: VersionEntry) -> None:
        call, identity = self._call, self._identity
        try:
            with call.stage("check_steps"):
                audience = await audience_for(self._runtime, identity, call.user_id, call.context_id)
                self.step_versions = check_steps(identity.snapshot, audience, workflow)
        except SkillwardError as error:
            call.audit_trail[-1] |= describe_refusal(identity.snapshot, identity.caller, error)
            raise

    @property
    def holding_rules(self) -> list[CompiledRule]:
        return [decision.rule for decision in self.decisions if decision.needs_approval]

    def read_input(self, manifest: Manifest) -> tuple[Any, bool]:
        """Returns the input as this version reads it, without its defaults, and whether it is valid."""
        if manifest not in self._inputs:
            schema, depth = manifest.input_schema, settings.LIMITS.nesting
            given = self._request.input(depth)
            if self._call.parent_id:
                # A null here comes from an earlier result, and dropping it could take the filter out of a write.
                self._inputs[manifest] = given, schema.accepts(given)
            else:
                self._inputs[manifest] = reader_of(schema).read(given, depth, parses_text=self._request.parses_text)
        return self._inputs[manifest]

    def _validate_input(self, manifest: Manifest) -> dict[str, Any]:
        given, valid = self.read_input(manifest)
        if not isinstance(given, dict):
            suggestion = msg('Send the input as one JSON object, such as {{"field": "value"}}.')
            raise invalid_input([Violation((), msg("The input is not a JSON object."), suggestion)])
        schema = manifest.input_schema
        violations = inexact_inputs(manifest, given, self._call.context()) if valid else []
        if valid and (sent := manifest.as_sent(given)) is not given:
            if self._identity.snapshot.skills[manifest.name].shadow_ratio:  # The staging version has its own defaults.
                self._call.defaulted = default_positions(given, sent)
            given = sent
        if manifest.steps:
            find_sensitive(self._identity.snapshot, manifest, given, self._sensitive)
        self.redacted = self._sensitive.scrub(redact(given, schema, self._sensitive, fits_schema=valid))
        if not valid:
            violations = find_violations(schema, given, self.redacted, self._sensitive)
        if violations or not valid:
            self._call.invalid_fields = list(dict.fromkeys(declared_name(schema, each.path) for each in violations))
            raise invalid_input(violations)
        return given


def _no_user_named(caller: Caller) -> SkillwardError:
    cause = msg("It acts with the end user's own account, and this call names no user.")
    suggestion = msg("To call it for yourself, send X-User-ID: {user}", user=caller.own_user_id)
    return SkillwardError(Code.BAD_REQUEST, cause, suggestion)


def destination_access(
    snapshot: Snapshot, caller: Caller | None, version: VersionEntry, call: LiveCall | None = None
) -> DestinationAccess:
    """Returns the destinations that the call may use. A `caller` of None sends nothing, so it may use any."""
    if caller is None or caller.is_admin:
        return DestinationAccess(snapshot.destinations)
    if version.status == Status.DEV:
        return DestinationAccess(snapshot.destinations, (caller.id, caller.name))
    # Anyone who registers a skill gets the develop right, so that right must not give access to every user's data.
    for_another_user = call and call.user_id not in ("", caller.user_id) and not call.consent_ids
    if for_another_user and not snapshot.skills[version.manifest.name].grants_call(caller, version):
        return DestinationAccess(snapshot.destinations, (caller.id, caller.name), for_another_user=True)
    return DestinationAccess(snapshot.destinations)


async def check_again(
    runtime: Runtime, snapshot: Snapshot, call: LiveCall, job: Job, *, may_wait: bool = False
) -> CheckedCall:
    """Repeats the checks whose result may have changed while the call waited. The module's docstring lists them."""
    generation = runtime.rows.generation
    identity, version = await version_to_run(runtime.rows, snapshot, call)
    needed = consents_needed(version.manifest, identity.caller, call.user_id)
    consents = await consents_of(runtime, identity).check_again(call, needed)
    rules_changed = snapshot.rules_revision > call.rules_revision and call.kind == CallKind.CALL
    if rules_changed and (holding := await apply_changed_rules(runtime, identity, call, version, job.input, consents)):
        # Once a workflow has started its steps, only a step can await approval, never the workflow itself.
        has_steps = version.manifest.calls_others and (call.attempt or call.resumed_at)
        _hold(call, holding, may_wait=may_wait and not has_steps)
    job.context = await job_context(runtime, call, version.manifest.execution)
    job.session_key = session_key(snapshot, call, version.manifest.execution)
    if version.manifest.execution.provider:
        job.connection = await connection_for(runtime, identity, call, version, consents)
    access = destination_access(snapshot, identity.caller, version, call)
    runner = await large_payloads.process(job.input, _prepare_again, snapshot, version.manifest, job, access)
    return CheckedCall(identity, version, job, runner, consents, generation)


def _prepare_again(snapshot: Snapshot, manifest: Manifest, job: Job, access: DestinationAccess) -> Runner:
    redact(job.input, manifest.input_schema, job.sensitive)
    if manifest.steps:
        find_sensitive(snapshot, manifest, job.input, job.sensitive)
    return prepare_runner(manifest, job, access)


async def version_to_run(rows: RowCache, snapshot: Snapshot, call: LiveCall) -> tuple[Identity, VersionEntry]:
    """Returns an accepted call's identity and version, or raises if either has been withdrawn since."""
    caller = (identity := await original_identity(rows, snapshot, call)).caller
    require_active(snapshot, call.user_id)
    skill = usable_skill(snapshot, caller, call.skill_name)
    version = skill.versions.get(call.skill_version)
    if (
        version is None
        or version.digest != call.digest
        or (version.status == Status.DEV and not skill.grants(caller, Right.DEVELOP))
    ):
        cause = msg("The version was replaced or withdrawn while this call waited.")
        raise SkillwardError(Code.STALE, cause, msg("Read the skill's contract again, then call it again."))
    if skill.withholds(caller, version):
        raise outside_toolsets(version, caller)
    refuse_if_inactive(skill, version)
    return identity, version


def _hold(call: LiveCall, rules: list[CompiledRule], *, may_wait: bool) -> NoReturn:
    if not may_wait:
        raise approval_too_late(rules[0])
    add_holds(call, rules)
    call.rules |= {rule.name: Verdict.HELD.value for rule in rules}
    call.state, call.lease_until = CallState.AWAITING_APPROVAL.value, approval_deadline()
    raise MustWaitError
