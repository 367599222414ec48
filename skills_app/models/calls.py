from datetime import UTC, datetime
from uuid import UUID

from django.db import models
from django.utils.translation import gettext_lazy as _

from policies.models import Account


class CallState(models.TextChoices):
    AWAITING_APPROVAL = "awaiting_approval", _("awaiting approval")
    QUEUED = "queued", _("queued")
    RUNNING = "running", _("running")
    SUCCEEDED = "succeeded", _("succeeded")
    FAILED = "failed", _("failed")


class CallKind(models.TextChoices):
    CALL = "call", _("call")
    DRY_RUN = "dry_run", _("dry run")


class Settlement(models.TextChoices):
    """What a person found out about a call whose outcome was unknown."""

    TOOK_EFFECT = "took_effect", _("It took effect")
    NO_EFFECT = "no_effect", _("It had no effect")


class UserProof(models.TextChoices):
    """What shows that a call is really for its end user."""

    CLIENT = "client", _("They signed in from the client")
    KEY = "key", _("The key acts only for them")
    ACCOUNT = "account", _("They called with their own account")
    CONSENT = "consent", _("A consent token")
    USER_TOKEN = "user_token", _("A token from the identity provider")


# PostgreSQL without statistics uses an index for a range of times only if the range has both ends.
EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
UNFINISHED = models.Q(lease_until__range=(EARLIEST, _LATEST))
UNSETTLED = models.Q(error_code="OUTCOME_UNKNOWN", settlement="")
FAILED = models.Q(state="failed")
FELL_BACK = ~models.Q(fallback={})
BY_A_CLIENT = models.Q(authorization_id__isnull=False)
AWAITING = models.Q(state="awaiting_approval")


class Call(models.Model):
    """The record of a call, with no payload. It holds copies of names, so it stays valid if its version is deleted."""

    id = models.UUIDField(primary_key=True)
    kind = models.CharField(_("kind"), max_length=16, choices=CallKind)
    state = models.CharField(_("state"), max_length=24, choices=CallState)
    parent = models.ForeignKey("self", models.DO_NOTHING, null=True, db_constraint=False, db_index=False)
    # The call's number among those of its parent workflow or Python skill. A fallback has a parent but no number.
    step = models.PositiveSmallIntegerField(null=True)

    # There is no database constraint, because checking it would make all of one agent's calls lock the same row.
    agent = models.ForeignKey(Account, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    agent_name = models.CharField(_("agent"), max_length=150)
    key_id = models.BigIntegerField(null=True)
    # These two are set if a person's own client made the call. The agent is then the person's account.
    authorization_id = models.UUIDField(null=True)
    client_name = models.CharField(_("client"), max_length=200, blank=True, db_default="")
    user_id = models.CharField(_("end user"), max_length=200, blank=True)
    user_proof = models.CharField(max_length=16, choices=UserProof, blank=True, db_default="")
    # The groups that X-User-Token gave. Rules may judge the call again after the token is gone.
    token_groups = models.JSONField(null=True)
    context_id = models.CharField(_("context"), max_length=200, blank=True)
    skill_name = models.CharField(_("skill"), max_length=64)
    skill_version = models.CharField(_("version"), max_length=64, blank=True)
    digest = models.CharField(_("digest"), max_length=64, blank=True)
    pinned = models.BooleanField(_("pinned"))
    period = models.BigIntegerField(default=0)
    repeatable = models.BooleanField()
    retention_seconds = models.BigIntegerField()

    consent_ids = models.JSONField(default=list)
    # The verdict of each rule that applied, by the rule's name.
    rules = models.JSONField(_("rules"), default=dict)
    # The values that rules with the effect `provide` gave to the call.
    provided = models.JSONField(default=dict)
    # The revision of the rules that judged the call. Rules changed after that judge it again before it is sent.
    rules_revision = models.BigIntegerField(null=True)
    # The kinds of data that were detected, as `FoundKinds` stores them. Null if no rule needed a detector or a worker.
    found = models.TextField(null=True)  # noqa: DJ001  Null adds the column without rewriting the table.
    # A `Hold` for each rule that made the call wait. Null on other calls.
    holds = models.JSONField(null=True)
    # The approvers of the holds that are still open, each between line breaks, by which a query finds a person's calls.
    waiting_for = models.TextField(null=True)  # noqa: DJ001  Null adds the column without rewriting the table.
    decided_at = models.DateTimeField(_("decided"), null=True)
    decided_by = models.CharField(_("decided by"), max_length=150, blank=True)
    # When a workflow was last queued again, after a decision on a step.
    resumed_at = models.DateTimeField(null=True)

    # Goes up when the call leaves a worker. That worker's updates name the old number, so they match no row.
    attempt = models.PositiveIntegerField()
    # When the sweeper next looks at the call. Null once it has ended.
    lease_until = models.DateTimeField(null=True)
    created_at = models.DateTimeField(_("time"))
    sent_at = models.DateTimeField(_("write sent"), null=True)
    ended_at = models.DateTimeField(_("ended"), null=True)

    status_code = models.PositiveSmallIntegerField(_("status"), null=True)
    error_code = models.CharField(_("error"), max_length=32, blank=True)
    duration_ms = models.BigIntegerField(_("duration (ms)"), null=True)
    retry_count = models.PositiveSmallIntegerField(_("retries"))
    consumed_resources = models.JSONField(_("consumed resources"))
    audit_trail = models.JSONField(_("stages"))
    # Whether the ended call may have done something. It is False only if the call certainly did nothing.
    ran = models.BooleanField(default=False)
    # Which fallback gave the outcome, if one did.
    fallback = models.JSONField(_("fallback"), default=dict)
    # Set on a successful call whose result the fallback `return_cached` may reuse.
    cache_key = models.CharField(max_length=64, null=True)  # noqa: DJ001  Null keeps other calls out of its index.
    settlement = models.CharField(_("settled as"), max_length=16, choices=Settlement, blank=True)
    # Where defaults were added to the input, as `default_positions` gives it. Null unless the call may get a shadow.
    defaulted = models.JSONField(null=True)
    # The declared fields that failed validation.
    invalid_fields = models.JSONField(default=list)
    # The declared fields of the result that did not match the output schema, each with the keyword that it broke.
    mismatched_fields = models.JSONField(default=dict)
    # The call's W3C trace context, as `Trace` writes it.
    trace = models.TextField(blank=True)
    # Whether an alert has been raised to say that the call waits for a person.
    alerted = models.BooleanField(db_default=False)

    # Keyed hashes of the redacted input and outcome. They are kept after the payload is erased.
    input_hash = models.CharField(max_length=64, blank=True)
    outcome_hash = models.CharField(max_length=64, blank=True)
    # A signature of the call's id, which shows that Skillward wrote the row.
    mark = models.CharField(max_length=64, default="")
    # The call's position in the audit chain. Null until the ended call is added to the chain and to the totals.
    sequence = models.BigIntegerField(null=True)

    class Meta:
        verbose_name = _("call")
        verbose_name_plural = _("calls")
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["skill_name", "id"], name="call_by_skill"),
            models.Index(fields=["agent", "id"], name="call_by_agent"),
            # It matches more of a history's conditions than any other index, so a planner needs no statistics for it.
            models.Index(fields=["context_id", "agent", "user_id", "ended_at", "id"], name="call_by_context"),
            models.Index(fields=["user_id", "id"], name="call_by_user"),
            models.Index(fields=["client_name", "id"], condition=BY_A_CLIENT, name="call_by_client"),
            # With the skill in the index, a search for one skill's errors does not read the rows of all the others.
            models.Index(fields=["error_code", "id", "skill_name"], condition=FAILED, name="call_by_error"),
            models.Index(fields=["id"], condition=FAILED, name="call_failed"),
            models.Index(fields=["id"], condition=FELL_BACK, name="call_fell_back"),
            models.Index(fields=["id"], condition=models.Q(kind="dry_run"), name="call_dry"),
            models.Index(fields=["lease_until"], condition=models.Q(lease_until__isnull=False), name="call_unfinished"),
            models.Index(fields=["id"], condition=models.Q(sequence__isnull=True), name="call_uncounted"),
            models.Index(fields=["parent"], condition=models.Q(parent__isnull=False), name="call_by_parent"),
            models.Index(fields=["cache_key", "id"], condition=models.Q(cache_key__isnull=False), name="call_cached"),
            models.Index(fields=["id"], condition=UNSETTLED, name="call_unsettled"),
            models.Index(fields=["id"], condition=AWAITING, name="call_awaiting"),
        ]

    def __str__(self) -> str:
        return str(self.id)

    @property
    def degraded(self) -> bool:
        return bool(self.fallback)

    @property
    def is_awaiting(self) -> bool:
        """Returns whether the call itself waits for approval. A workflow that waits for one of its steps does not."""
        return self.state == CallState.AWAITING_APPROVAL and not steps_of(self.pk).exists()

    @property
    def is_unsettled(self) -> bool:
        return self.error_code == "OUTCOME_UNKNOWN" and not self.settlement


def steps_of(call_id: UUID | models.OuterRef) -> models.QuerySet[Call]:
    return Call.objects.filter(parent_id=call_id, step__isnull=False).order_by("step", "id")


def has_steps() -> models.Exists:
    return models.Exists(steps_of(models.OuterRef("pk")))


class StepResult(models.Model):
    """A finished step's real output, encrypted. It is erased once its workflow has ended."""

    call = models.OneToOneField(Call, models.CASCADE, primary_key=True, related_name="+", db_constraint=False)
    sealed = models.TextField()

    def __str__(self) -> str:
        return str(self.call_id)


class CallPayload(models.Model):
    call = models.OneToOneField(Call, models.CASCADE, primary_key=True, related_name="payload", db_constraint=False)
    # Redacted JSON, kept until `erase_at`.
    input = models.TextField(blank=True)
    outcome = models.TextField(blank=True)
    erase_at = models.DateTimeField(null=True, db_index=True)
    # The real input until the call ends, and then the reply until `sealed_until`. Both are encrypted.
    sealed = models.TextField(blank=True)
    sealed_until = models.DateTimeField(null=True)
    # Whether `outcome` masks more than the caller's reply did. If so, it must never be returned as that reply.
    masks_more = models.BooleanField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["sealed_until"], condition=models.Q(sealed_until__isnull=False), name="payload_sealed")
        ]

    def __str__(self) -> str:
        return str(self.call_id)


class IdempotencyKey(models.Model):
    agent = models.ForeignKey(Account, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    user_id = models.CharField(max_length=200, blank=True)
    key = models.CharField(max_length=255)
    fingerprint = models.CharField(max_length=64)
    call = models.OneToOneField(Call, models.CASCADE, db_constraint=False, related_name="+")
    # When the sweeper next looks at the key. The state of its call decides whether the key is still taken.
    expires_at = models.DateTimeField(null=True, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "user_id", "key"], name="one_call_per_user_and_key")]

    def __str__(self) -> str:
        return self.key
