"""Checks the audit chain against the rows that it covers. It changes nothing, so the server may keep running."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Exists, Model, OuterRef, Q, Subquery

from policies.models import AuditEvent
from skills_app.audit.chain import BREAK_HASH, HASHED_COLUMNS, LINK_COLUMN, head_signature, is_authentic, link_hash
from skills_app.infra.encryption import is_signed
from skills_app.infra.rows import Row
from skills_app.messages import msg
from skills_app.models import Call, ChainHead, Link, Settlement

_LINKS_AT_ONCE = 200
_EXTRA_COLUMNS: dict[type[Model], tuple[str, ...]] = {
    AuditEvent: ("sequence",),
    Call: ("sequence", "settlement", "payload__input", "payload__outcome"),
}


class BrokenChainError(Exception):
    """The audit chain does not verify. The message names the first row at fault."""


@dataclass(frozen=True)
class Head:
    position: int
    hash: str

    def __str__(self) -> str:
        return f"{self.position}:{self.hash}"


def verify_chain(kept: Head | None = None) -> Head:
    """Returns the verified head, or raises BrokenChainError. The chain must contain `kept`, an earlier run's head."""
    stored = ChainHead.objects.first() or ChainHead()
    is_trusted = stored.signature == head_signature(stored)
    reached, last = Head(0, ""), "the start"
    for link, row in _links(stored.position if is_trusted else None):
        if link.position != reached.position + 1:
            raise _missing_link_error(reached.position + 1, last)
        _check_link(link, row, reached.hash)
        reached, last = Head(link.position, link.hash), str(link)
        if kept and kept.position == reached.position and kept != reached:
            problem = msg("Rewritten: link {n}, {row}, is not the head that was kept.", n=link.position, row=link)
            raise BrokenChainError(problem)
    if reached.position < max(stored.position, kept.position if kept else 0):
        raise _missing_link_error(reached.position + 1, last)
    if not is_trusted or stored.hash != reached.hash:
        raise BrokenChainError(msg("Altered: the chain's head. Whatever followed {row} may be missing.", row=last))
    for model in HASHED_COLUMNS:
        _check_for_inserted_rows(model)
    return reached


def _links(until: int | None) -> Iterator[tuple[Link, Row | None]]:
    links, after = Link.objects.order_by("position"), 0
    links = links if until is None else links.filter(position__lte=until)
    while batch := list(links.filter(position__gt=after)[:_LINKS_AT_ONCE]):
        rows: dict[Any, Row] = {}
        for model, column in LINK_COLUMN.items():
            found = model._default_manager.filter(pk__in=[getattr(link, column) for link in batch]).order_by()
            rows |= {row["id"]: row for row in found.values(*HASHED_COLUMNS[model], *_EXTRA_COLUMNS[model])}
        yield from ((link, rows.get(link.call_id or link.event_id)) for link in batch)
        after = batch[-1].position


def _row_label(model: type[Model], row_id: Any) -> Link:
    """Returns an unsaved link, whose str() names the row in a message."""
    return Link(**{LINK_COLUMN[model]: row_id})


def _missing_link_error(position: int, last: str) -> BrokenChainError:
    for model in HASHED_COLUMNS:
        if row_id := model._default_manager.filter(sequence=position).values_list("pk", flat=True).first():
            return BrokenChainError(msg("Missing: link {n}, of {row}.", n=position, row=_row_label(model, row_id)))
    return BrokenChainError(msg("Missing: link {n} and its row, which followed {last}.", n=position, last=last))


def _check_link(link: Link, row: Row | None, previous: str) -> None:
    facts = {"row": link, "n": link.position}
    if row is None:
        raise BrokenChainError(msg("Missing: {row}, chained as link {n}.", **facts))
    model = Call if link.call_id else AuditEvent
    hashed = {name: row[name] for name in HASHED_COLUMNS[model]}
    matches = link_hash(previous, link.position, hashed) == link.hash
    if not matches and link_hash(BREAK_HASH, link.position, hashed) == link.hash:
        raise BrokenChainError(msg("Altered: the chain's head, before link {n}. Rows may be missing there.", **facts))
    if not matches or row["sequence"] != link.position:
        raise BrokenChainError(msg("Altered: {row}, chained as link {n}.", **facts))
    if model is Call and not _payloads_match(row):
        raise BrokenChainError(msg("Altered: the input or outcome of {row}, chained as link {n}.", **facts))
    if model is Call and not _settlement_matches(row):
        raise BrokenChainError(msg("Altered: the settlement of {row}, chained as link {n}.", **facts))


def _payloads_match(call: Row) -> bool:
    """Returns whether the stored input and outcome match their hashes. An erased payload counts as a match."""
    pairs = ((call[f"payload__{part}"], call[f"{part}_hash"]) for part in ("input", "outcome"))
    return all(is_signed(signature, "payload", text) for text, signature in pairs if text)


def _settlement_matches(call: Row) -> bool:
    if call["error_code"] != "OUTCOME_UNKNOWN":
        return not call["settlement"]
    # The call and its audit event are read in one statement, since a person may be settling the call meanwhile.
    event = AuditEvent.objects.filter(action="call.settled", target=str(call["id"])).values("after")[:1]
    rows = Call.objects.filter(pk=call["id"]).annotate(logged=Subquery(event))
    settlement, ran, logged = rows.values_list("settlement", "ran", "logged").get()
    return settlement == (logged["outcome"] if logged else "") and ran == (settlement != Settlement.NO_EFFECT)


def _check_for_inserted_rows(model: type[Model]) -> None:
    up_to_head = Q(position__lte=Subquery(ChainHead.objects.values("position")))
    own_link = Link.objects.filter(up_to_head, position=OuterRef("sequence"), **{LINK_COLUMN[model]: OuterRef("pk")})
    unlinked = model._default_manager.filter(~Exists(own_link)).order_by("pk")
    for row_id, mark, sequence in unlinked.values_list("pk", "mark", "sequence").iterator():
        if sequence is not None or not is_authentic(row_id, mark):
            raise BrokenChainError(msg("Inserted: {row} was not written by Skillward.", row=_row_label(model, row_id)))
