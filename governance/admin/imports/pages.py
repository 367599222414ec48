"""The page of an import, where its skills are previewed, reviewed, released and granted together."""

from collections import Counter
from typing import Any

from django.contrib import admin
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import URLPattern, path
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe

from governance.admin.base import PageAdmin, signed_in
from governance.admin.imports import forms as import_forms
from governance.admin.imports.source_forms import McpServerForm, OpenApiForm
from governance.admin.releases.reviews import review_summary
from skills_app.imports.items import ItemSummary, item_summaries, setup_needed, variables_needed
from skills_app.manifests.manifest import Manifest
from skills_app.models import PLANNED, Import, ItemState, Status


def _applicable_steps(entries: list[ItemSummary]) -> set[str]:
    """Returns the keys of the forms that apply to at least one of the entries."""
    steps = {"apply"} if any(entry.item.state in PLANNED for entry in entries) else set()
    for version, reviews in ((entry.item.version, entry.reviews) for entry in entries if entry.is_open):
        if version is None:
            continue
        steps.add("grant")
        if version.status in (Status.DEV, Status.STAGING):
            steps |= {"review", "force"} | ({"activate"} if version.status == Status.STAGING else set())
        if version.status == Status.DEV and (reviews.security or not version.review_requested_at):
            steps.add("stage" if reviews.security else "ask")
    return steps


@admin.register(Import)
class ImportAdmin(PageAdmin):
    empty_hint = _("An author turns an OpenAPI document or an MCP server into skills here, many at once.")
    list_display = ["title", "kind", "prefix", "imported", "skipped", "author", "created_at"]
    search_fields = ["title", "prefix"]
    list_forms = {"openapi": OpenApiForm, "mcp": McpServerForm}
    list_buttons = ("openapi", "mcp")
    forms = {
        "apply": import_forms.ApplyForm,
        "ask": import_forms.RequestImportReviewForm,
        "review": import_forms.ReviewImportForm,
        "stage": import_forms.StageImportForm,
        "activate": import_forms.ActivateImportForm,
        "grant": import_forms.GrantAllForm,
    }

    def get_queryset(self, request: HttpRequest) -> QuerySet[Import]:
        counts = {f"{state}_count": Count("items", filter=Q(items__state=state)) for state in ("imported", "skipped")}
        return Import.objects.annotate(**counts).order_by("-id")

    @admin.display(description=_("imported"))
    def imported(self, batch: Any) -> int:
        return int(batch.imported_count)

    @admin.display(description=_("skipped"))
    def skipped(self, batch: Any) -> int:
        return int(batch.skipped_count)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_safe(self.item_details))
        return [path("<int:pk>/items/<int:item>/", view, name="import_item"), *super().get_urls()]

    def form_page(self, request: HttpRequest, pk: str, form: str) -> HttpResponse:
        """Remembers the ticked skills, so that a skill left out of a review is not granted later by mistake."""
        if ticks := request.POST.getlist("chosen"):
            request.session["ticks"] = {pk: [tick.partition(":")[0] for tick in ticks]}
        return super().form_page(request, pk, form)

    def row_page(self, request: HttpRequest, pk: str, status: int = 200) -> HttpResponse:
        batch, actor = self.find(request, pk), signed_in(request)
        entries, offered, typed = item_summaries(batch), self.offered(actor, batch), request.POST.dict()
        steps = _applicable_steps(entries)
        steps |= {"activate"} if "force" in steps and actor.is_admin else set()
        open_forms = {
            name: button | {"form": self.forms[name](actor, batch, initial=dict(typed))}
            for name, button in offered.items()
            if name in steps
        }
        ticks = set(request.session.get("ticks", {}).get(pk, ()))
        context = {
            "entries": [(entry, entry.is_open and (not ticks or entry.item.name in ticks)) for entry in entries],
            "steps": open_forms,
            "skipped": batch.items.filter(state=ItemState.SKIPPED),
            "setup": dict.fromkeys(setup_needed(entries)),
            "variables": variables_needed(entries),
            "writes": sum(not entry.execution.read_only for entry in entries),
            "states": Counter(entry.item.get_state_display() for entry in entries).items(),
        }
        return self.render(request, "admin/skillward/imports/import.html", batch, status, **context)

    def item_details(self, request: HttpRequest, pk: int, item: int) -> HttpResponse:
        found = get_object_or_404(self.find(request, str(pk)).items.exclude(state=ItemState.SKIPPED), pk=item)
        if found.version:
            context = review_summary(found.version) | {"row": found.version}
        else:
            context = {"manifest": Manifest({"name": found.name, "version": "", **found.document})}
        return render(request, "admin/skillward/imports/import_item.html", context)
