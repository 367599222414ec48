"""The page of an import, where its skills are previewed, reviewed, released and granted together."""

from collections import Counter
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Count, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import URLPattern, path
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe

from governance.admin.base import PageAdmin, signed_in, time_column
from governance.admin.forms import ActionForm
from governance.admin.imports import forms as import_forms
from governance.admin.imports.jobs import ResumeForm, shown_jobs
from governance.admin.imports.source_forms import McpServerForm, OpenApiForm
from governance.admin.releases.reviews import review_summary
from skills_app.imports.items import (
    ItemSummary,
    is_chosen_by_default,
    item_summaries,
    saved_imports,
    setup_needed,
    variables_needed,
)
from skills_app.manifests.manifest import Manifest
from skills_app.models import PLANNED, Import, ItemState, JobState, Status


def _applicable_steps(entries: list[ItemSummary]) -> set[str]:
    """Returns the keys of the forms that apply to at least one of the entries."""
    steps = {"apply"} if any(entry.item.state in PLANNED for entry in entries) else set()
    for version, reviews in ((entry.item.version, entry.reviews) for entry in entries if entry.is_open):
        if version is None:
            continue
        steps |= {"grant", "revoke"} | ({"share"} if version.status == Status.ACTIVE else set())
        if version.status in (Status.DEV, Status.STAGING):
            steps |= {"review", "force"} | ({"activate"} if version.status == Status.STAGING else set())
        if version.status == Status.DEV and (reviews.security or not version.review_requested_at):
            steps.add("stage" if reviews.security else "ask")
    return steps


def _default_ticks(request: HttpRequest, batch: Import, entries: list[ItemSummary]) -> set[str]:
    """Returns the names of the skills that are ticked when the page opens."""
    offered = [entry for entry in entries if entry.is_open and is_chosen_by_default(entry.item)]
    # A row of the inbox stands for the skills that have come as far as the one that it names.
    like = [entry.progress for entry in entries if str(entry.item.version_id) == request.GET.get("like")]
    if like:
        return {entry.item.name for entry in offered if entry.progress == like[0]}
    if remembered := request.session.get("ticks", {}).get(str(batch.pk)):
        return {entry.item.name for entry in entries if entry.is_open} & set(remembered)
    asked = [entry for entry in offered if entry.progress.is_asked]
    return {entry.item.name for entry in asked or offered}


@admin.register(Import)
class ImportAdmin(PageAdmin):
    row_template = import_forms.IMPORT_PAGE
    empty_hint = _("An author turns an OpenAPI document or an MCP server into skills here, many at once.")
    list_display = ["title", "kind", "prefix", "imported", "skipped", "author", time_column("created_at", _("time"))]
    search_fields = ["title", "prefix"]
    list_forms = {"openapi": OpenApiForm, "mcp": McpServerForm}
    list_buttons = ("openapi", "mcp")
    forms = {
        "apply": import_forms.ApplyForm,
        "ask": import_forms.RequestImportReviewForm,
        "review": import_forms.ReviewImportForm,
        "stage": import_forms.StageImportForm,
        "activate": import_forms.ActivateImportForm,
        "share": import_forms.ShareImportForm,
        "grant": import_forms.GrantAllForm,
        "revoke": import_forms.RevokeAllForm,
        "resume": ResumeForm,
    }

    def get_queryset(self, request: HttpRequest) -> QuerySet[Import]:
        counts = {f"{state}_count": Count("items", filter=Q(items__state=state)) for state in ("imported", "skipped")}
        return saved_imports().annotate(**counts).order_by("-id")

    @admin.display(description=_("imported"))
    def imported(self, batch: Any) -> int:
        return int(batch.imported_count)

    @admin.display(description=_("skipped"))
    def skipped(self, batch: Any) -> int:
        return int(batch.skipped_count)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(require_safe(self.item_details))
        return [
            path("<int:pk>/items/<int:item>/", view, name="import_item"),
            path("<int:pk>/jobs/", self.admin_site.admin_view(require_safe(self.progress)), name="import_jobs"),
            *super().get_urls(),
        ]

    def form_page(self, request: HttpRequest, pk: str, form: str) -> HttpResponse:
        """Remembers the ticked skills, so that a skill left out of a review is not granted later by mistake."""
        if ticks := request.POST.getlist("chosen"):
            request.session["ticks"] = {pk: [tick.partition(":")[0] for tick in ticks]}
        return super().form_page(request, pk, form)

    def state_of(self, row: Import) -> Any:
        return list(row.items.exclude(version=None).values_list("name", "version__status", "version__traffic_ratio"))

    def render(self, request: HttpRequest, template: str, row: Any, status: int = 200, **context: Any) -> HttpResponse:
        if template == self.row_template:
            context |= self._page_context(request, row, context.get("form"))
        return super().render(request, template, row, status, **context)

    def _page_context(self, request: HttpRequest, batch: Import, posted: ActionForm | None) -> dict[str, Any]:
        """`posted` is a form that is shown again, with an error or to be confirmed."""
        actor = signed_in(request)
        jobs = shown_jobs(actor, batch)
        if not posted and any(each.job.state == JobState.RUNNING for each in jobs):
            # The list would be out of date before it was drawn.
            return {"title": str(batch), "jobs": jobs, "is_running": True}
        entries = item_summaries(batch)
        applicable = _applicable_steps(entries)
        applicable |= {"activate"} if "force" in applicable and actor.is_admin else set()
        steps = {}
        for name, button in self.offered(actor, batch).items():
            if type(posted) is self.forms[name]:
                steps[name] = button | {"form": posted}
            elif name in applicable:
                steps[name] = button
        ticked = {tick.partition(":")[0] for tick in request.POST.getlist("chosen")}
        ticked = ticked if posted else _default_ticks(request, batch, entries)
        return {
            "title": str(batch),
            "entries": [(entry, entry.item.name in ticked) for entry in entries],
            "steps": steps,
            "jobs": jobs,
            # Each of the forms that can have a conflict relies on the same state.
            "compared": next((step["form"] for step in steps.values() if step["form"].is_change), None),
            "skipped": batch.items.filter(state=ItemState.SKIPPED),
            "removed": batch.items.filter(state=ItemState.REMOVED).select_related("version__skill", "version__breaker"),
            "setup": dict.fromkeys(setup_needed(entries)),
            "variables": variables_needed(entries),
            "writes": sum(not entry.execution.read_only for entry in entries),
            "states": Counter(entry.item.get_state_display() for entry in entries).items(),
        }

    def progress(self, request: HttpRequest, pk: int) -> HttpResponse:
        """Answers the script that follows the running jobs. When none is left, it has the page reloaded."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        batch = get_object_or_404(saved_imports(), pk=pk)
        jobs = shown_jobs(signed_in(request), batch)
        response = render(request, "admin/skillward/imports/jobs.html", {"row": batch, "jobs": jobs})
        if not any(each.job.state == JobState.RUNNING for each in jobs):
            response["HX-Refresh"] = "true"
        return response

    def item_details(self, request: HttpRequest, pk: int, item: int) -> HttpResponse:
        found = get_object_or_404(self.find(request, str(pk)).items.exclude(state=ItemState.SKIPPED), pk=item)
        if found.version:
            context = review_summary(found.version) | {"row": found.version}
        else:
            context = {"manifest": Manifest({"name": found.name, "version": "", **found.document})}
        return render(request, "admin/skillward/imports/import_item.html", context)
