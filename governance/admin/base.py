from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.forms import model_to_dict
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.functional import SimpleLazyObject
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.views.decorators.http import require_safe
from unfold.admin import ModelAdmin

from governance.admin.conflicts import entries_to_copy
from governance.admin.form_view import FormView
from governance.admin.forms import ActionForm
from governance.submissions import SUBMISSION, submit_once
from governance.templatetags.skillward import form_url, local_time, page_url
from policies.models import Account
from policies.roles import RolePermission


def signed_in(request: HttpRequest) -> Account:
    assert isinstance(request.user, Account)
    return request.user


def offered_forms(forms: Mapping[str, type[ActionForm]], actor: Account, row: Any) -> dict[str, dict[str, Any]]:
    """Returns a button for each form that applies to the row and that the actor may use, under the form's key."""
    return {
        name: {"title": form.title, "tone": form.tone, "url": form_url(row, name)}
        # An inline form is drawn on the page, and is built only if the template uses it.
        | ({"form": SimpleLazyObject(partial(form, actor, row)), "inline": True} if form.inline else {})
        for name, form in forms.items()
        if form.applies_to(row) and form.is_allowed(actor, row)
    }


def time_column(name: str, label: Any) -> Callable[[Any], str]:
    """Returns a list column that writes a time as every page does. Django's own would use another format."""

    @admin.display(description=label, ordering=name)
    def time(row: Any) -> str:
        return local_time(getattr(row, name))

    return time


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
    has_add_button = True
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

    def state_of(self, row: Any) -> Any:
        """Returns what must stay the same while a form for the row is open. Leave out whatever changes by itself."""
        return model_to_dict(row)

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

    def row_page(self, request: HttpRequest, pk: str) -> HttpResponse:
        row, actor = self.find(request, pk), signed_in(request)
        offered = self.offered(actor, row)
        buttons = [offered[name] for name in self.buttons if name in offered]
        return self.render(
            request, self.row_template, row, offered=offered, buttons=buttons, **self.details_for(request, row)
        )

    def add_page(self, request: HttpRequest) -> HttpResponse:
        if (form_class := self.add_form) is None:
            raise PermissionDenied
        return self._serve_form(request, lambda: (form_class, None))

    def form_page(self, request: HttpRequest, pk: str, form: str) -> HttpResponse:
        def find() -> tuple[type[ActionForm], Any]:
            if form not in (forms := self.forms_for(row := self.find(request, pk))):
                raise Http404
            return forms[form], row

        try:
            return self._serve_form(request, find)
        except Http404:
            if SUBMISSION not in request.POST or self.get_object(request, pk) is not None:
                raise
            entries = entries_to_copy(request.POST, self.forms.get(form, ActionForm).base_fields)
            title = _("This was deleted while the form was open")
            return self.render(request, "admin/skillward/deleted.html", None, 404, title=title, entries=entries)

    def list_form_url(self, form: str, route: str = "do") -> str:
        return reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_{route}", args=[form])

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        actor, forms = signed_in(request), {name: self.list_forms[name] for name in self.list_buttons}
        buttons = [
            {"title": form.title, "tone": form.tone, "url": self.list_form_url(name)}
            for name, form in forms.items()
            if form.is_allowed(actor, None)
        ]
        if self.has_add_button and self.has_add_permission(request):
            title = _("Add %(name)s") % {"name": self.opts.verbose_name}
            url = reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_add")
            buttons.insert(0, {"title": title, "tone": "primary", "url": url})
        if actor.may(self.download_permission):
            query = f"?{request.GET.urlencode()}" if request.GET else ""
            urls = {title: self.list_form_url(form, "download") + query for form, title in self.downloads.items()}
            buttons += [{"title": title, "url": url} for title, url in urls.items()]
        context = {"title": capfirst(self.opts.verbose_name_plural), "list_buttons": buttons, **(extra_context or {})}
        try:
            return super().changelist_view(request, context)
        except OverflowError:  # A date filter overflowed the year 9999. Django redirects for other bad filters too.
            return HttpResponseRedirect(request.path)

    def list_form_page(self, request: HttpRequest, form: str) -> HttpResponse:
        if form not in self.list_forms:
            raise Http404
        return self._serve_form(request, lambda: (self.list_forms[form], None))

    def download_page(self, request: HttpRequest, file_format: str) -> HttpResponseBase:
        if file_format not in self.downloads:
            raise Http404
        if not self.has_view_permission(request) or not signed_in(request).may(self.download_permission):
            raise PermissionDenied
        return self.download(request, file_format)

    def _serve_form(self, request: HttpRequest, find: Callable[[], tuple[type[ActionForm], Any]]) -> HttpResponse:
        """`find` returns the form's class and its subject. It runs late, as a repeated deletion has no subject left."""

        def view() -> FormView:
            actor, (form_class, row) = signed_in(request), find()
            if not form_class.is_allowed(actor, row):
                raise PermissionDenied
            return FormView(
                request, actor, form_class, lambda: find()[1], row, self._back_url(request, row), self.render
            )

        if request.method != "POST":
            return view().show()
        if "HX-Request" in request.headers:
            return view().show_preview()
        return submit_once(request, lambda problem: view().submit(problem))

    def _back_url(self, request: HttpRequest, row: Any) -> str:
        """Returns the admin page that `?next=` names, or else the row's page, or else the list."""
        if (given := request.GET.get("next", "")).startswith(reverse("admin:index")) and given.isprintable():
            return given
        return page_url(row) if row else reverse(f"admin:{self.opts.app_label}_{self.opts.model_name}_changelist")
