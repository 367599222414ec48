from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Count, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from governance.admin.base import PageAdmin
from skills_app.models import Tag


@admin.register(Tag)
class TagAdmin(PageAdmin):
    """Tags come from manifests, so there is nothing to edit here."""

    row_template = "admin/skillward/registry/tag.html"
    empty_hint = _("Tags come from the skills' manifests.")
    list_display = ["name", "skills"]
    search_fields = ["name"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Tag]:
        counted = Tag.objects.annotate(skill_count=Count("versions__skill", distinct=True))
        return counted.filter(skill_count__gt=0).order_by("name")

    @admin.display(description=_("skills"), ordering="skill_count")
    def skills(self, tag: Any) -> int:
        return int(tag.skill_count)

    def details_for(self, request: HttpRequest, row: Tag) -> dict[str, Any]:
        versions = Paginator(row.versions.select_related("skill", "breaker"), self.list_per_page)
        return {"versions": versions.get_page(request.GET.get("page"))}
