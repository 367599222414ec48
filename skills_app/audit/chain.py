"""The keyed hash chain over audit events and ended calls: what a link covers, and how links are added."""

import hashlib
import logging
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Max, Model, QuerySet
from msgspec.msgpack import Encoder

from policies.models import AuditEvent
from skills_app.infra.encryption import is_signed, key_fingerprint, retired_keys, short_hash, sign
from skills_app.infra.rows import Row, update_rows
from skills_app.models import ArchiveFile, Call, ChainHead, Installation, Link, Segment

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
        *("invalid_fields", "trace", "mismatched_fields", "authorization_id", "client_name", "user_proof"),
        *("token_groups", "holds", "waiting_for", "found"),
    ),
}
# The `sequence` given to a row that Skillward did not write, which gets no link.
FORGED_SEQUENCE = 0
BREAK_HASH = "broken"
_ID_BYTES, _LINK_BYTES = 16, 32
_LINKS_IN_A_PAGE = 500

StoredLinks = Segment | Link

# MessagePack is hashed rather than JSON, because a number or a time has only one shortest form in it.
_pack = Encoder(order="sorted", uuid_format="bytes").encode


class ChainLink(NamedTuple):
    position: int
    row_id: UUID | int
    # It is empty for a `Link`, whose one hash also covers the link before.
    row_hash: bytes = b""

    @property
    def model(self) -> type[Model]:
        return Call if isinstance(self.row_id, UUID) else AuditEvent

    def __str__(self) -> str:
        return f"{'call' if self.model is Call else 'event'} {self.row_id}"


def is_authentic(row_id: Any, mark: str) -> bool:
    """Returns whether Skillward wrote the row. It stores a signature of each row's id in the `mark` column."""
    return is_signed(mark, "mark", row_id)


def _key_at(position: int) -> str:
    """Returns the retired key that was in use at this position, or "" for the current key."""
    return next((key.secret for key in retired_keys if position <= key.last_link), "")


def _hashed_values(row: Row) -> Row:
    values = {name: value for name, value in row.items() if value or value == 0}
    if values.get("error_code") == "OUTCOME_UNKNOWN":
        values.pop("ran", None)  # A later settlement changes this column, and has its own audit event.
    return values


def row_hash(row: Row, position: int | None = None) -> bytes:
    """Returns the hash that a segment holds for the row. Without a position, the current key is used."""
    values, key = _hashed_values(row), "" if position is None else _key_at(position)
    try:
        packed = _pack(values)
    except (OverflowError, UnicodeError):  # MessagePack has no integer over 64 bits, and no lone surrogate.
        packed = sign("row", values, key=key).encode()
    return short_hash("row", packed, key)


def segment_hash(previous: str, segment: Segment) -> str:
    links = hashlib.sha256(segment.links).hexdigest()
    return sign("segment", previous, segment.position, segment.of_calls, links, key=_key_at(segment.position))


def links_of(stored: StoredLinks) -> list[ChainLink]:
    if isinstance(stored, Link):
        return [ChainLink(stored.position, stored.call_id or stored.event_id or 0)]
    packed, found = bytes(stored.links), []
    starts = range(0, len(packed) - _LINK_BYTES + 1, _LINK_BYTES)
    for position, start in enumerate(starts, stored.position - len(starts) + 1):
        number = int.from_bytes(packed[start : start + _ID_BYTES])
        row_id = UUID(int=number) if stored.of_calls else number
        found.append(ChainLink(position, row_id, packed[start + _ID_BYTES : start + _LINK_BYTES]))
    return found


def call_ids_of(stored: StoredLinks) -> list[UUID]:
    return [link.row_id for link in links_of(stored) if isinstance(link.row_id, UUID)]


def links_after(position: int) -> list[StoredLinks]:
    """Returns the next few hundred links that are in the database, in order."""
    later = [model.objects.filter(position__gt=position).order_by("position") for model in (Link, Segment)]
    if not (firsts := [first for rows in later for first in rows.values_list("position", flat=True)[:1]]):
        return []
    end = max(min(firsts), position + _LINKS_IN_A_PAGE)
    return sorted((stored for rows in later for stored in rows.filter(position__lte=end)), key=attrgetter("position"))


def settlement_event(call_id: UUID) -> QuerySet[AuditEvent]:
    """A call is settled after its link was made, so only this event shows how."""
    return AuditEvent.objects.filter(action="call.settled", target=str(call_id))[:1]


def link_hash(previous: str, position: int, row: Row) -> str:
    """Returns the hash that a `Link` of an earlier release has."""
    return sign("link", previous, position, _hashed_values(row), key=_key_at(position))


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
    logger.error("The head of the audit chain was altered. Run: skillward audit verify")
    ends = [rows.aggregate(last=Max("position")) for rows in (Link.objects, Segment.objects)]
    ends.append(ArchiveFile.objects.aggregate(last=Max("last_position")))
    return ChainHead(1, max(end["last"] or 0 for end in ends), BREAK_HASH)


class NewLinks:
    """Links for rows of one model. They depend on no other link, so they are made before the head is locked."""

    def __init__(self, model: type[Model], rows: Sequence[Row]) -> None:
        self._model = model
        # The rows that Skillward wrote. The others get no link, and are flagged as forged.
        self.rows: list[Row] = []
        self._forged: list[Row] = []
        for row in rows:
            (self.rows if is_authentic(row["id"], row["mark"]) else self._forged).append(row)
        self._links = b"".join(int(row["id"]).to_bytes(_ID_BYTES) + row_hash(row) for row in self.rows)

    def append_to(self, locked: ChainHead) -> None:
        """Adds the links to the chain as one segment, and gives each row its position."""
        update_rows(self._model, [{"id": row["id"], "sequence": FORGED_SEQUENCE} for row in self._forged])
        if not self.rows:
            return
        head = head_to_append_to(locked)
        numbered = enumerate(self.rows, head.position + 1)
        update_rows(self._model, [{"id": row["id"], "sequence": position} for position, row in numbered])
        segment = Segment(head.position + len(self.rows), self._model is Call, self._links)
        segment.hash = segment_hash(head.hash, segment)
        segment.save(force_insert=True)
        head.position, head.hash = segment.position, segment.hash
        head.signature = head_signature(head)
        head.save()
