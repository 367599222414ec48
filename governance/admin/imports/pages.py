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
from django.views.decorators.http import require_POST, require_safe

from governance.admin.base import PageAdmin, signed_in, time_column
from governance.admin.forms import ActionForm
from governance.admin.imports import forms as import_forms
from governance.admin.imports.entries import default_ticks, entries_context, posted_ticks
from governance.admin.imports.jobs import ResumeForm, shown_jobs
from governance.admin.imports.source_forms import McpServerForm, OpenApiForm
from governance.admin.releases.reviews import review_summary
from policies.models import Account
from skills_app.imports.items import saved_imports, setup_needed, variables_needed
from skills_app.imports.outlines import ItemOutline, item_outlines
from skills_app.manifests.manifest import Manifest
from skills_app.models import PLANNED, Import, ItemState, JobState, Status


def _applicable_steps(outlines: list[ItemOutline]) -> set[str]:
    """Returns the keys of the forms that apply to at least one of the items."""
    steps = {"apply"} if any(each.state in PLANNED for each in outlines) else set()
    for progress, is_requested in {(e.progress, e.is_requested) for e in outlines if e.is_open and e.version_id}:
        status, is_approved = progress.status, progress.has_security_approval
        steps |= {"grant", "revoke"} | ({"share"} if status == Status.ACTIVE else set())
        if status in (Status.DEV, Status.STAGING):
            steps |= {"review", "force"} | ({"activate"} if status == Status.STAGING else set())
        if status == Status.DEV and (is_approved or not is_requested):
            steps.add("stage" if is_approved else "ask")
    return steps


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
            path("<int:pk>/entries/", self.admin_site.admin_view(require_POST(self.entries)), name="import_entries"),
            path("<int:pk>/jobs/", self.admin_site.admin_view(require_safe(self.progress)), name="import_jobs"),
            *super().get_urls(),
        ]

    def form_page(self, request: HttpRequest, pk: str, form: str) -> HttpResponse:
        """Remembers the ticked skills, so that a skill left out of a review is not granted later by mistake."""
        if ticks := posted_ticks(request):
            request.session["ticks"] = {pk: list(ticks)}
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
        outlines = item_outlines(batch)
        steps, executions = self._steps(actor, batch, outlines, posted), [each.execution for each in outlines]
        removed = batch.items.filter(state=ItemState.REMOVED).select_related("version__skill", "version__breaker")
        ticks = posted_ticks(request) if posted else default_ticks(request, batch, outlines)
        return {
            "title": str(batch),
            **entries_context(batch, outlines, ticks),
            "steps": steps,
            "jobs": jobs,
            # Each of the forms that can have a conflict relies on the same state.
            "compared": next((step["form"] for step in steps.values() if step["form"].is_change), None),
            "skipped": batch.items.filter(state=ItemState.SKIPPED),
            "removed": removed.defer("version__document", "version__findings"),
            "setup": dict.fromkeys(setup_needed(executions)),
            "variables": variables_needed(executions),
            "writes": sum(not execution.read_only for execution in executions),
            "states": [(ItemState(state).label, n) for state, n in Counter(each.state for each in outlines).items()],
        }

    def _steps(
        self, actor: Account, batch: Import, outlines: list[ItemOutline], posted: ActionForm | None = None
    ) -> dict[str, dict[str, Any]]:
        applicable = _applicable_steps(outlines)
        applicable |= {"activate"} if "force" in applicable and actor.is_admin else set()
        steps = {}
        for name, button in self.offered(actor, batch).items():
            if type(posted) is self.forms[name]:
                steps[name] = button | {"form": posted}
            elif name in applicable:
                steps[name] = button
        return steps

    def entries(self, request: HttpRequest, pk: int) -> HttpResponse:
        """Answers the script that turns the list's pages. It changes nothing, and is a POST only to carry the ticks."""
        outlines, ticks = item_outlines(batch := self.find(request, str(pk))), posted_ticks(request)
        context = entries_context(batch, outlines, ticks, request.GET.get("page"))
        context |= {"row": batch, "steps": self._steps(signed_in(request), batch, outlines)}
        return render(request, "admin/skillward/imports/entries.html", context)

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
