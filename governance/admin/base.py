from collections.abc import Iterable, Mapping
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.views.decorators.http import require_safe
from unfold.admin import ModelAdmin

from governance.addresses import public_url
from governance.admin.forms import ActionForm, Done, Shown
from governance.templatetags.skillward import form_url, page_url, word
from policies.models import Account
from policies.roles import RolePermission
from skills_app.errors import SkillwardError
from skills_app.messages import translated


def signed_in(request: HttpRequest) -> Account:
    assert isinstance(request.user, Account)
    return request.user


def offered_forms(forms: Mapping[str, type[ActionForm]], actor: Account, row: Any) -> dict[str, dict[str, Any]]:
    """Returns a button for each form that applies to the row and that the actor may use, under the form's key."""
    return {
        name: {"title": form.title, "tone": form.tone, "url": form_url(row, name), "inline": form.inline}
        for name, form in forms.items()
        if form.applies_to(row) and form.is_allowed(actor, row)
    }


def value_filter(lookup: str, label: Any, values: Iterable[str]) -> type[admin.SimpleListFilter]:
    """Returns a list filter for a column without `choices`. Each value is translated to make its label."""

    class Filter(admin.SimpleListFilter):
        title, parameter_name = label, lookup

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return [(value, word(value)) for value in values]

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            return queryset.filter(**{lookup: self.value()}) if self.value() else queryset

    return Filter


class PageAdmin(ModelAdmin):
    """A ModelAdmin whose pages only read, and whose changes are all made by ActionForms.

    Django's change and delete views and its bulk actions are off, because they would save rows without the checks
    and the audit event of an action. The changelist works as usual. Each row has a read-only page, rendered from
    `row_template` with the context from `details`, and each entry of `forms` is served at `<pk>/<key>/`.
    Access depends on the account's roles (`permission`), and not on Django's model permissions.
    """

    permission = RolePermission.READ_CATALOG
    row_template: str
    # The forms that act on one row, by URL slug. `buttons` lists the slugs to show at the top of the row's page.
    forms: Mapping[str, type[ActionForm]] = {}
    buttons: tuple[str, ...] = ()
    add_form: type[ActionForm] | None = None
    # The same for forms that need no row, with buttons above the list. `downloads` maps a file format to its label.
    list_forms: Mapping[str, type[ActionForm]] = {}
    list_buttons: tuple[str, ...] = ()
    downloads: Mapping[str, Any] = {}
    download_permission = RolePermission.READ_CATALOG
    list_before_template = "admin/skillward/parts/list_buttons.html"
    change_list_template = "admin/skillward/list.html"
    # The text that an empty list shows, to say how rows get there.
    empty_hint: Any = ""
    # Lookups that links from other pages may put in the query string, besides those in `list_filter`.
    linked_filters: tuple[str, ...] = ()

    actions = None
    show_full_result_count = False
    show_facets = admin.ShowFacets.NEVER
    list_per_page = 50

    def details(self, actor: Account, row: Any) -> dict[str, Any]:
        return {}

    def details_for(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """Returns extra context for a row's page. Override `details` instead, unless the request is needed."""
        return self.details(signed_in(request), row)

    def forms_for(self, row: Any) -> Mapping[str, type[ActionForm]]:
        return self.forms

    def download(self, request: HttpRequest, file_format: str) -> HttpResponseBase:
        raise NotImplementedError

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return isinstance(request.user, Account) and request.user.may(self.permission)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return bool(
            self.add_form and self.has_view_permission(request) and self.add_form.is_allowed(signed_in(request), None)
        )

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest | None = None) -> bool:
        # Django allows any lookup on any column, so `?password__startswith=` would reveal a hash piece by piece.
        listed = (*self.linked_filters, *(getattr(each, "parameter_name", each) for each in self.list_filter))
        return any(lookup in (name, *(f"{name}__{how}" for how in ("exact", "gte", "lt"))) for name in listed)

    def get_urls(self) -> list[URLPattern]:
        name, view = f"{self.opts.app_label}_{self.opts.model_name}", self.admin_site.admin_view
        return [
            path("", view(self.changelist_view), name=f"{name}_changelist"),
            path("add/", view(self.add_page), name=f"{name}_add"),
            path("do/<slug:form>/", view(self.list_form_page), name=f"{name}_do"),
            path("download/<slug:file_format>/", view(require_safe(self.download_page)), name=f"{name}_download"),
            path("<str:pk>/change/", view(require_safe(self.row_page)), name=f"{name}_change"),
            path("<str:pk>/<slug:form>/", view(self.form_page), name=f"{name}_act"),
        ]

    def find(self, request: HttpRequest, pk: str) -> Any:
        if not self.has_view_permission(request):
            raise PermissionDenied
        if (row := self.get_object(request, pk)) is None:
            raise Http404
        return row

    def render(self, request: HttpRequest, template: str, row: Any, status: int = 200, **context: Any) -> HttpResponse:
        page = {**self.admin_site.each_context(request), "opts": self.opts, "original": row, "title": str(row)}
        return TemplateResponse(request, template, {**page, "row": row, **context}, status=status)

    def offered(self, actor: Account, row: Any) -> dict[str, dict[str, Any]]:
        return offered_forms(self.forms_for(row), actor, row)

    def row_page(self, request: HttpRequest, pk: str, status: int = 200) -> HttpResponse:
        row, actor = self.find(request, pk), signed_in(request)
        offered = self.offered(actor, row)
        context = {"offered": offered, "buttons": [offered[name] for name in self.buttons if name in offered]}
        return self.render(request, self.row_template, row, status, **context, **self.details_for(request, row))

    def add_page(self, request: HttpRequest) -> HttpResponse:
        if self.add_form is None:
            raise PermissionDenied
        return self._serve_form(request, self.add_form, None)

    def form_page(self, request: HttpRequest, pk: str, form: str) -> HttpResponse:
        row = self.find(request, pk)
        if form not in (forms := self.forms_for(row)):
            raise Http404
        return self._serve_form(request, forms[form], row)

    def list_form_url(self, form: str, route: str = "do") -> str:
        return reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_{route}", args=[form])

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        actor, forms = signed_in(request), {name: self.list_forms[name] for name in self.list_buttons}
        buttons = [
            {"title": form.title, "tone": form.tone, "url": self.list_form_url(name)}
            for name, form in forms.items()
            if form.is_allowed(actor, None)
        ]
        if self.add_form and self.has_add_permission(request):
            title = _("Add %(name)s") % {"name": self.opts.verbose_name}
            url = reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_add")
            buttons.insert(0, {"title": title, "tone": "primary", "url": url})
        if actor.may(self.download_permission):
            buttons += [
                {"title": title, "url": self.list_form_url(form, "download")} for form, title in self.downloads.items()
            ]
        context = {"title": capfirst(self.opts.verbose_name_plural), "list_buttons": buttons, **(extra_context or {})}
        try:
            return super().changelist_view(request, context)
        except OverflowError:  # A date filter overflowed the year 9999. Django redirects for other bad filters too.
            return HttpResponseRedirect(request.path)

    def list_form_page(self, request: HttpRequest, form: str) -> HttpResponse:
        if form not in self.list_forms:
            raise Http404
        return self._serve_form(request, self.list_forms[form], None)

    def download_page(self, request: HttpRequest, file_format: str) -> HttpResponseBase:
        if file_format not in self.downloads:
            raise Http404
        if not self.has_view_permission(request) or not signed_in(request).may(self.download_permission):
            raise PermissionDenied
        return self.download(request, file_format)

    def _serve_form(self, request: HttpRequest, form_class: type[ActionForm], row: Any) -> HttpResponse:
        actor, status = signed_in(request), 200
        if not form_class.is_allowed(actor, row):
            raise PermissionDenied
        back = self._back_url(request, row)
        if request.method != "POST":
            if form_class.inline:
                return HttpResponseRedirect(back)
            form = form_class(actor, row, initial=request.GET.dict())
        else:
            form, status = form_class(actor, row, data=request.POST, files=request.FILES), 400
            try:
                if form.is_valid():
                    form.server_url = public_url(request)
                    return self._respond(request, form, form.perform(), back)
            except SkillwardError as error:
                form.refuse(error)
                status = error.status
        if form_class.inline:
            messages.error(request, " ".join(str(error) for errors in form.errors.values() for error in errors))
            return self.row_page(request, str(row.pk), status)
        context = {"form": form, "title": form.title, "back": back, **form.context()}
        return self.render(request, form.template, row, status, **context)

    def _back_url(self, request: HttpRequest, row: Any) -> str:
        """Returns the admin page that `?next=` names, or else the row's page, or else the list."""
        if (given := request.GET.get("next", "")).startswith(reverse("admin:index")) and given.isprintable():
            return given
        return page_url(row) if row else reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_changelist")

    def _respond(self, request: HttpRequest, form: ActionForm, result: Done | Shown, back: str) -> HttpResponse:
        if isinstance(result, Shown):
            context = {"form": form, "title": form.title, "back": back, **result.context}
            return self.render(request, result.template, form.subject, **context)
        messages.success(request, translated(result.message))
        if result.warning:
            messages.warning(request, translated(result.warning))
        return HttpResponseRedirect(page_url(result.go_to) if isinstance(result.go_to, Model) else result.go_to or back)
