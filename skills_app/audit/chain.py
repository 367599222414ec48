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

# A column that is empty is left out of the hash, so one may be added here if older rows hold it empty.
COVERED: dict[type[Model], tuple[str, ...]] = {
    AuditEvent: ("id", "mark", "at", "actor", "action", "target", "before", "after", "reason"),
    Call: (
        *("id", "mark", "kind", "state", "parent_id", "step", "agent_id", "agent_name", "key_id", "user_id"),
        *("context_id", "skill_name", "skill_version", "digest", "pinned", "period", "repeatable", "retention_seconds"),
        *("attempt", "lease_until", "created_at", "sent_at", "ended_at", "status_code", "error_code", "duration_ms"),
        *("retry_count", "consumed_resources", "audit_trail", "ran", "fallback", "cache_key", "consent_ids", "rules"),
        *("provided", "decided_at", "decided_by", "resumed_at", "input_hash", "outcome_hash"),
        *("invalid_fields", "trace"),
    ),
}
LINK_COLUMN: dict[type[Model], str] = {AuditEvent: "event_id", Call: "call_id"}
# The sequence of a row that Skillward did not write.
REFUSED = 0
AFTER_A_BREAK = "broken"


def is_ours(row_id: Any, mark: str) -> bool:
    return is_signed(mark, "mark", row_id)


def link_hash(previous: str, position: int, row: Row) -> str:
    facts = {name: value for name, value in row.items() if value or value == 0}
    if facts.get("error_code") == "OUTCOME_UNKNOWN":
        facts.pop("ran", None)  # Settling changes it, and is an event of its own.
    key = next((key.secret for key in retired_keys if position <= key.last_link), "")
    return sign("link", previous, position, facts, key=key)


def head_signature(head: ChainHead, key: str = "") -> str:
    return sign("head", head.position, head.hash, key=key)


def lock_head() -> ChainHead | None:
    """Call it in a transaction. None in a process whose key has been retired, which must seal nothing."""
    head = ChainHead.objects.select_for_update().get_or_create(pk=1)[0]
    return head if Installation.objects.get().key_fingerprint == key_fingerprint() else None


def to_continue_from(head: ChainHead) -> ChainHead:
    """After a head that was altered, sealing goes on from a hash that no link has, so that the break stays."""
    if head.signature == head_signature(head):
        return ChainHead(1, head.position, head.hash)
    return ChainHead(1, Link.objects.aggregate(last=Max("position"))["last"] or 0, AFTER_A_BREAK)


class ChainExtension:
    """New links, worked out before the head is locked, since in SQLite that lock holds up every call."""

    def __init__(self) -> None:
        self._found = ChainHead.objects.first() or ChainHead()
        self._head = to_continue_from(self._found)
        self._links: list[Row] = []
        self._numbers: dict[type[Model], list[Row]] = {}

    def add(self, model: type[Model], rows: Sequence[Row]) -> list[Row]:
        """Takes the rows that Skillward wrote, and returns them."""
        head, sealed, blank = self._head, [], dict.fromkeys(LINK_COLUMN.values())
        for row in rows:
            if ours := is_ours(row["id"], row["mark"]):
                head.position += 1
                head.hash = link_hash(head.hash, head.position, row)
                link = {"position": head.position, LINK_COLUMN[model]: row["id"], "hash": head.hash}
                self._links.append(blank | link)
                sealed.append(row)
            numbered = {"id": row["id"], "sequence": head.position if ours else REFUSED}
            self._numbers.setdefault(model, []).append(numbered)
        return sealed

    def save(self, locked: ChainHead) -> bool:
        """False, with nothing saved, if another job has moved the head meanwhile."""
        if (str(locked), locked.signature) != (str(self._found), self._found.signature):
            return False
        if locked.signature != head_signature(locked):
            logger.error("The head of the audit chain was altered. Run: skillward audit verify")
        insert_rows(Link, self._links)
        for model, numbers in self._numbers.items():
            update_rows(model, numbers)
        if self._links:
            self._head.signature = head_signature(self._head)
            self._head.save()
        return True
