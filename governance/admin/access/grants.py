"""The list of all grants, and the matrix that shows which agent may call which skill."""

from collections import defaultdict
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from governance.admin.access.grant_forms import RightForm
from governance.admin.base import PageAdmin, signed_in
from governance.admin.fields import some_of_field
from governance.admin.forms import Done
from policies.roles import Right, RolePermission
from skills_app.access.actions.grants import grant_right
from skills_app.access.grants import agents, call_matrix, skills_matching
from skills_app.access.toolsets import granted_toolsets_of
from skills_app.calls.runtime import current_snapshot
from skills_app.changes.lookups import find_skills
from skills_app.models import AccountGrant, Skill, Tag
from skills_app.rights import grants_on

_SKILLS_PER_PAGE, _AGENTS_PER_PAGE = 50, 12


class BulkGrantForm(RightForm):
    def prepare(self) -> None:
        self.fields["skills"] = some_of_field(Skill.objects.all(), label=_("On skills"), required=False)
        self.fields["tags"] = some_of_field(
            Tag.objects.all(),
            label=_("And on those with a tag"),
            help_text=_("The skills that have it now. Later ones are not included."),
            required=False,
        )

    def perform(self) -> Done:
        skills = find_skills(self.cleaned_data["skills"], self.cleaned_data["tags"])
        added = grant_right(actor=self.actor, skills=skills, holder=self.holder(), right=self.cleaned_data["right"])
        return Done(ngettext("%(count)s grant is added.", "%(count)s grants are added.", added) % {"count": added})


@admin.register(AccountGrant)
class GrantAdmin(PageAdmin):
    permission = RolePermission.READ_ACCOUNTS
    add_form = BulkGrantForm

    def get_urls(self) -> list[URLPattern]:
        listing, adding, *_rows = super().get_urls()
        return [listing, adding, path("matrix/", self.admin_site.admin_view(self.matrix), name="call_matrix")]

    def _page(self, request: HttpRequest, template: str, **context: Any) -> HttpResponse:
        may_edit = signed_in(request).may(RolePermission.EDIT_GRANTS)
        return self.render(request, f"admin/skillward/access/{template}.html", None, may_edit=may_edit, **context)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        matching = skills_matching(request.GET.get("q", "").strip(), or_holder=True)
        skills = Paginator(matching, _SKILLS_PER_PAGE).get_page(request.GET.get("page"))
        held = defaultdict(list)
        for grant in grants_on(*skills):
            held[grant.skill, grant.right].append(grant)
        snapshot = current_snapshot()
        rows = [
            (skill, [held[skill, right.value] for right in Right], granted_toolsets_of(snapshot, skill.name))
            for skill in skills
        ]
        return self._page(request, "grants", title=_("Grants"), skills=skills, rows=rows)

    def matrix(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        query = request.GET
        skills = Paginator(skills_matching(query.get("q", "").strip()), _SKILLS_PER_PAGE).get_page(query.get("page"))
        named = agents().filter(name__icontains=query.get("agent", "").strip()).prefetch_related("groups")
        shown = Paginator(named, _AGENTS_PER_PAGE).get_page(query.get("agents"))
        rows = call_matrix(list(skills), list(shown))
        return self._page(request, "matrix", title=_("Who may call what"), skills=skills, agents=shown, rows=rows)
