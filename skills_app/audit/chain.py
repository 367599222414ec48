"""The keyed hash chain over audit events and ended calls: what a link covers, and how links are added."""

import logging
from collections.abc import Sequence
from typing import Any

from django.db.models import Max, Model

from policies.models import AuditEvent
from skills_app.infra.encryption import is_signed, key_fingerprint, retired_keys, sign
from skills_app.infra.rows import Row, insert_rows, update_rows
from skills_app.models import Call, ChainHead, Installation, Link

logger = logging.getLogger(__name__)

# The columns that a link covers. Empty values are not hashed, so a column that is empty in older rows may be added.
HASHED_COLUMNS: dict[type[Model], tuple[str, ...]] = {
    AuditEvent: ("id", "mark", "at", "actor", "action", "target", "before", "after", "reason"),
    Call: (
        *("id", "mark", "kind", "state", "parent_id", "step", "agent_id", "agent_name", "key_id", "user_id"),
        *("context_id", "skill_name", "skill_version", "digest", "pinned", "period", "repeatable", "retention_seconds"),
        *("attempt", "lease_until", "created_at", "sent_at", "ended_at", "status_code", "error_code", "duration_ms"),
        *("retry_count", "consumed_resources", "audit_trail", "ran", "fallback", "cache_key", "consent_ids", "rules"),
        *("provided", "decided_at", "decided_by", "resumed_at", "input_hash", "outcome_hash"),
        *("invalid_fields", "trace", "mismatched_fields"),
    ),
}
LINK_COLUMN: dict[type[Model], str] = {AuditEvent: "event_id", Call: "call_id"}
# The `sequence` given to a row that Skillward did not write, which gets no link.
FORGED_SEQUENCE = 0
BREAK_HASH = "broken"


def is_authentic(row_id: Any, mark: str) -> bool:
    """Returns whether Skillward wrote the row. It stores a signature of each row's id in the `mark` column."""
    return is_signed(mark, "mark", row_id)


def link_hash(previous: str, position: int, row: Row) -> str:
    values = {name: value for name, value in row.items() if value or value == 0}
    if values.get("error_code") == "OUTCOME_UNKNOWN":
        values.pop("ran", None)  # A later settlement changes this column, and has its own audit event.
    key = next((key.secret for key in retired_keys if position <= key.last_link), "")
    return sign("link", previous, position, values, key=key)


def head_signature(head: ChainHead, key: str = "") -> str:
    return sign("head", head.position, head.hash, key=key)


def lock_head() -> ChainHead | None:
    """Locks the head until the transaction ends. Returns None if this process's key is retired and must not be used."""
    head = ChainHead.objects.select_for_update().get_or_create(pk=1)[0]
    return head if Installation.objects.get().key_fingerprint == key_fingerprint() else None


def head_to_append_to(head: ChainHead) -> ChainHead:
    """Returns the head to append to. An altered head gets a hash that no link has, so that the break stays visible."""
    if head.signature == head_signature(head):
        return ChainHead(1, head.position, head.hash)
    return ChainHead(1, Link.objects.aggregate(last=Max("position"))["last"] or 0, BREAK_HASH)


class ChainExtension:
    """Links to append to the chain. They are computed before the head is locked, as SQLite's lock blocks every call."""

    def __init__(self) -> None:
        self._initial_head = ChainHead.objects.first() or ChainHead()
        self._head = head_to_append_to(self._initial_head)
        self._links: list[Row] = []
        self._sequences: dict[type[Model], list[Row]] = {}

    def add(self, model: type[Model], rows: Sequence[Row]) -> list[Row]:
        """Makes a link for each row that Skillward wrote, and returns those rows. The others are flagged as forged."""
        head, chained, blank = self._head, [], dict.fromkeys(LINK_COLUMN.values())
        for row in rows:
            if authentic := is_authentic(row["id"], row["mark"]):
                head.position += 1
                head.hash = link_hash(head.hash, head.position, row)
                link = {"position": head.position, LINK_COLUMN[model]: row["id"], "hash": head.hash}
                self._links.append(blank | link)
                chained.append(row)
            numbered = {"id": row["id"], "sequence": head.position if authentic else FORGED_SEQUENCE}
            self._sequences.setdefault(model, []).append(numbered)
        return chained

    def save(self, locked: ChainHead) -> bool:
        """Saves the links and returns True. Saves nothing and returns False if another job has moved the head."""
        if (str(locked), locked.signature) != (str(self._initial_head), self._initial_head.signature):
            return False
        if locked.signature != head_signature(locked):
            logger.error("The head of the audit chain was altered. Run: skillward audit verify")
        insert_rows(Link, self._links)
        for model, sequences in self._sequences.items():
            update_rows(model, sequences)
        if self._links:
            self._head.signature = head_signature(self._head)
            self._head.save()
        return True
