"""Checks the audit chain against the rows that it covers. It changes nothing, so the server may keep running."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db.models import Model, Subquery

from policies.models import AuditEvent
from skills_app.audit.archive_files import ArchiveError, file_after, read_pages
from skills_app.audit.chain import (
    BREAK_HASH,
    HASHED_COLUMNS,
    ChainLink,
    StoredLinks,
    head_signature,
    is_authentic,
    link_hash,
    links_after,
    links_of,
    row_hash,
    segment_hash,
    settlement_event,
)
from skills_app.infra.encryption import is_signed
from skills_app.infra.rows import Row
from skills_app.messages import msg
from skills_app.models import Call, ChainHead, Segment, Settlement

_ROWS_AT_ONCE = 2000
_MAX_LINKS_IN_MEMORY = 100_000
_EXTRA_COLUMNS: dict[type[Model], tuple[str, ...]] = {
    AuditEvent: ("sequence",),
    Call: ("sequence", "settlement", "payload__input", "payload__outcome"),
}


class BrokenChainError(Exception):
    """The audit chain does not verify. The message names the first row or archive file at fault."""


@dataclass(frozen=True)
class Head:
    position: int
    hash: str

    def __str__(self) -> str:
        return f"{self.position}:{self.hash}"


class _LinkedRows(NamedTuple):
    """The rows that some links name, by id. A call that is archived may also still be in the database."""

    stored: dict[Any, Row]
    archived: dict[Any, Row]


def verify_chain(kept: Head | None = None) -> Head:
    """Returns the verified head, or raises BrokenChainError. The chain must contain `kept`, an earlier run's head."""
    try:
        reached = _check_links(kept)
        for model in HASHED_COLUMNS:
            _check_for_inserted_rows(model)
    except ArchiveError as error:
        raise BrokenChainError(*error.args) from None
    return reached


def _check_links(kept: Head | None) -> Head:
    head = ChainHead.objects.first() or ChainHead()
    is_trusted = head.signature == head_signature(head)
    reached, last = Head(0, ""), "the start"
    for stored, rows in _whole_chain():
        if is_trusted and stored.position > head.position:
            break
        links = links_of(stored)
        if not links or links[0].position != reached.position + 1:
            raise _missing_link_error(reached.position + 1, last)
        for link in links:
            _check_rows(stored, link, rows, reached.hash)
        if isinstance(stored, Segment):
            _check_segment(stored, links[0].position, reached.hash)
        reached, last = Head(stored.position, stored.hash), str(links[-1])
        if kept and links[0].position <= kept.position <= reached.position and kept != reached:
            facts = {"n": kept.position, "row": links[kept.position - links[0].position]}
            raise BrokenChainError(msg("Rewritten: link {n}, {row}, is not the head that was kept.", **facts))
    if reached.position < max(head.position, kept.position if kept else 0):
        raise _missing_link_error(reached.position + 1, last)
    if not is_trusted or head.hash != reached.hash:
        raise BrokenChainError(msg("Altered: the chain's head. Whatever followed {row} may be missing.", row=last))
    return reached


def _whole_chain() -> Iterator[tuple[StoredLinks, _LinkedRows]]:
    position = 0
    while True:
        # The database is read first. If no file has these links after that, the archiver had deleted none of them.
        page = links_after(position)
        rows = _LinkedRows(_stored_rows(page), {})
        if file := file_after(position):
            for links, calls in read_pages(file):
                rows = _LinkedRows(_stored_rows(links), calls)
                yield from ((stored, rows) for stored in links if stored.position > position)
            position = file.last_position
        elif page:
            yield from ((stored, rows) for stored in page)
            position = page[-1].position
        else:
            return


def _stored_rows(page: list[StoredLinks]) -> dict[Any, Row]:
    links = [link for stored in page for link in links_of(stored)]
    rows: dict[Any, Row] = {}
    for model, columns in HASHED_COLUMNS.items():
        found = model._default_manager.filter(pk__in=[link.row_id for link in links if link.model is model])
        rows |= {row["id"]: row for row in found.order_by().values(*columns, *_EXTRA_COLUMNS[model])}
    return rows


def _missing_link_error(position: int, last: str) -> BrokenChainError:
    for model in HASHED_COLUMNS:
        if row_id := model._default_manager.filter(sequence=position).values_list("pk", flat=True).first():
            return BrokenChainError(msg("Missing: link {n}, of {row}.", n=position, row=ChainLink(position, row_id)))
    return BrokenChainError(msg("Missing: link {n} and its row, which followed {last}.", n=position, last=last))


def _altered_head_error(position: int) -> BrokenChainError:
    return BrokenChainError(msg("Altered: the chain's head, before link {n}. Rows may be missing there.", n=position))


def _check_segment(segment: Segment, first: int, previous: str) -> None:
    if segment_hash(previous, segment) != segment.hash:
        if segment_hash(BREAK_HASH, segment) == segment.hash:
            raise _altered_head_error(first)
        raise BrokenChainError(msg("Altered: links {first} to {last}.", first=first, last=segment.position))


def _check_rows(stored: StoredLinks, link: ChainLink, rows: _LinkedRows, previous: str) -> None:
    facts = {"row": link, "n": link.position}
    row, archived = rows.stored.get(link.row_id), rows.archived.get(link.row_id)
    if row is None and (archived is None or _waits_for_settlement(archived)):
        raise BrokenChainError(msg("Missing: {row}, chained as link {n}.", **facts))
    for copy in filter(None, (archived, row)):
        hashed = {name: copy[name] for name in HASHED_COLUMNS[link.model]}
        if isinstance(stored, Segment):
            matches = row_hash(hashed, link.position) == link.row_hash
        else:
            matches = link_hash(previous, link.position, hashed) == stored.hash
            if not matches and link_hash(BREAK_HASH, link.position, hashed) == stored.hash:
                raise _altered_head_error(link.position)
        if not matches or copy["sequence"] != link.position:
            raise BrokenChainError(msg("Altered: {row}, chained as link {n}.", **facts))
    if row and link.model is Call and not _payloads_match(row):
        raise BrokenChainError(msg("Altered: the input or outcome of {row}, chained as link {n}.", **facts))
    if row and link.model is Call and not _settlement_matches(row):
        raise BrokenChainError(msg("Altered: the settlement of {row}, chained as link {n}.", **facts))


def _payloads_match(call: Row) -> bool:
    """Returns whether the stored input and outcome match their hashes. An erased payload counts as a match."""
    pairs = ((call[f"payload__{part}"], call[f"{part}_hash"]) for part in ("input", "outcome"))
    return all(is_signed(signature, "payload", text) for text, signature in pairs if text)


def _waits_for_settlement(call: Row) -> bool:
    """Such a call must stay in the database, or it would leave the inbox without anyone having looked at it."""
    return call["error_code"] == "OUTCOME_UNKNOWN" and not settlement_event(call["id"]).exists()


def _settlement_matches(call: Row) -> bool:
    if call["error_code"] != "OUTCOME_UNKNOWN":
        return not call["settlement"]
    # The call and its audit event are read in one statement, since a person may be settling the call meanwhile.
    rows = Call.objects.filter(pk=call["id"]).annotate(logged=Subquery(settlement_event(call["id"]).values("after")))
    return all(
        settlement == (logged["outcome"] if logged else "") and ran == (settlement != Settlement.NO_EFFECT)
        for settlement, ran, logged in rows.values_list("settlement", "ran", "logged")
    )


def _check_for_inserted_rows(model: type[Model]) -> None:
    rows, row_ids = model._default_manager.order_by("pk").values_list("pk", "mark", "sequence"), _RowIds()
    page = list(rows[:_ROWS_AT_ONCE])
    while page:
        for row_id, mark, sequence in page:
            if not (is_authentic(row_id, mark) if sequence is None else row_ids[sequence] == row_id):
                raise BrokenChainError(msg("Inserted: {row} was not written by Skillward.", row=ChainLink(0, row_id)))
        page = list(rows.filter(pk__gt=page[-1][0])[:_ROWS_AT_ONCE])


class _RowIds(dict[int, Any]):
    """The id of the row that is chained at each position, or None. Links are read when they are first asked for."""

    def __missing__(self, position: int) -> Any:
        if not 0 < position <= ChainHead.objects.get().position:
            return None
        if len(self) > _MAX_LINKS_IN_MEMORY:
            self.clear()
        found = links_after(position - 1)
        if file := file_after(position - 1):
            found = [stored for page in read_pages(file, only_ids=True) for stored in page.links]
        self.update((link.position, link.row_id) for stored in found for link in links_of(stored))
        return self.get(position)
