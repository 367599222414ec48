"""The list of skills on an import's page. It draws one page of them, and keeps the ticks of all the others."""

from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest
from django.utils.html import format_html_join

from skills_app.imports.items import item_summaries, listed_items
from skills_app.imports.outlines import ItemOutline, items_with_warnings
from skills_app.models import Import

_PER_PAGE = 50
_HIDDEN_CHECKBOX = '<input type="checkbox" name="chosen" value="{}:{}" hidden{}>'


def posted_ticks(request: HttpRequest) -> dict[str, str]:
    """Returns the digest that the page had for each ticked skill, by name."""
    return dict(tick.partition(":")[::2] for tick in request.POST.getlist("chosen"))


def default_ticks(request: HttpRequest, batch: Import, outlines: list[ItemOutline]) -> dict[str, str]:
    """Returns the same for the skills that are ticked when the page opens."""
    offered = [each for each in outlines if each.is_open and each.is_chosen_by_default]
    # A row of the inbox stands for the skills that have come as far as the one that it names.
    named = request.GET.get("like")
    if like := [each.progress for each in outlines if str(each.version_id) == named]:
        ticked = [each for each in offered if each.progress == like[0]]
    elif remembered := set(request.session.get("ticks", {}).get(str(batch.pk), ())):
        ticked = [each for each in outlines if each.is_open and each.name in remembered]
    else:
        ticked = [each for each in offered if each.progress.is_asked] or offered
    return {each.name: each.digest for each in ticked}


def entries_context(
    batch: Import, outlines: list[ItemOutline], ticks: dict[str, str], number: str | None = None
) -> dict[str, Any]:
    warned = items_with_warnings(batch, outlines) if len(outlines) > _PER_PAGE else None
    if warned is not None:
        # Few people turn every page, so what needs reading comes first.
        outlines = sorted(outlines, key=lambda each: (each.id not in warned, not each.has_notes))
    page = Paginator(outlines, _PER_PAGE).get_page(number)
    places = {each.id: place for place, each in enumerate(page)}
    entries = sorted(item_summaries(listed_items(batch).filter(pk__in=places)), key=lambda each: places[each.item.pk])
    # A tick on another page keeps its digest, so that turning a page never approves content which has changed since.
    others = (
        (each.name, ticks.get(each.name, each.digest), _attributes(each, ticks))
        for each in outlines
        if each.id not in places
    )
    return {
        "entries": [(entry, entry.item.name in ticks) for entry in entries],
        "skills": page,
        "page_numbers": list(page.paginator.get_elided_page_range(page.number, on_each_side=2, on_ends=1)),
        "other_checkboxes": format_html_join("", _HIDDEN_CHECKBOX, others),
        "ticked_count": sum(each.name in ticks for each in outlines),
        "warned_count": len(warned or ()),
        "noted_count": sum(each.has_notes and each.id not in warned for each in outlines) if warned is not None else 0,
    }


def _attributes(outline: ItemOutline, ticks: dict[str, str]) -> str:
    return (" checked" if outline.name in ticks else "") + (" data-reads" if outline.execution.read_only else "")
