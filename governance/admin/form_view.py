"""Serves an ActionForm: its page, its preview, and the checks between a submission and the action.

A submission passes these in order: it is the form's first, its subject is as it was shown, its entries are valid, and
the person has seen what is lost by it. If any fails, the form is shown again with its entries.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from django import forms
from django.contrib import messages
from django.db.models import Model
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render

from governance.addresses import public_url
from governance.admin.conflicts import has_changed, merged, read_state
from governance.admin.entries import as_posted
from governance.admin.forms import SEEN, ActionForm, Done, Shown
from governance.submissions import NOT_ENTRIES, SUBMISSION, changed_nothing
from governance.templatetags.skillward import page_url
from policies.models import Account
from skills_app.consequences.observing import preview, run_and_report
from skills_app.consequences.sentences import Consequence
from skills_app.errors import Code, SkillwardError
from skills_app.infra.encryption import sign
from skills_app.messages import msg, translated
from skills_app.models import Installation

_MAX_REPORTED = 8


class _ConflictError(Exception):
    pass


@dataclass
class FormPreview:
    consequences: list[Consequence] = field(default_factory=list)
    refusal: SkillwardError | None = None
    # False while the entries are too incomplete to try.
    was_tried: bool = False
    # The signature of all that the preview depends on, if it is reusable.
    basis: str = ""

    def hashes(self, *, of_all: bool = True) -> list[str]:
        chosen = (each for each in self.consequences if of_all or each.is_serious)
        return [sign("consequence", each.message, each.skills, each.names)[:12] for each in chosen]


@dataclass
class FormView:
    request: HttpRequest
    actor: Account
    form_class: type[ActionForm]
    # Reads the form's subject afresh, or returns None for a form without one.
    find_subject: Callable[[], Any]
    subject: Any
    back: str
    # Renders a template inside the admin's frame: PageAdmin.render.
    render: Callable[..., HttpResponse]

    def _form(self, subject: Any = None, **options: Any) -> ActionForm:
        form = self.form_class(self.actor, subject or self.subject, **options)
        form.server_url = public_url(self.request)
        return form

    def _posted(self) -> ActionForm:
        return self._form(data=self.request.POST, files=self.request.FILES)

    def show(self) -> HttpResponse:
        if self.form_class.inline:
            return HttpResponseRedirect(self.back)
        return self._page(self._form(initial=self.request.GET.dict()))

    def show_preview(self) -> HttpResponse:
        """Answers the script that keeps the preview up to date while a person types."""
        return render(
            self.request, "admin/skillward/parts/consequences.html", {"preview": self._preview(self._posted())}
        )

    def _preview(self, shown: ActionForm) -> FormPreview:
        if not (shown.is_change and shown.has_preview):
            return FormPreview()
        data = as_posted(shown)
        for name, value in shown.preview_defaults.items():
            data[name] = data.get(name) or value
        for name, each in shown.fields.items():
            if isinstance(each.widget, forms.PasswordInput):
                data.pop(name, None)  # Hashing a password is slow, and changes no consequence.
        # The subject is read again, because a rollback does not undo what an action did to the object in memory.
        if not (form := self._form(self.find_subject(), data=data, files=shown.files)).is_valid():
            return FormPreview()
        # This is read first, so that a change during the preview makes it out of date.
        basis = self._basis(form)
        try:
            consequences = preview(form.perform)
            return FormPreview(consequences, was_tried=True, basis=basis if form.is_preview_reusable else "")
        except SkillwardError as refusal:
            return FormPreview(refusal=refusal, was_tried=True)

    def _basis(self, form: ActionForm) -> str:
        """Signs the catalog's revision and the entries, or returns "" for a form whose preview is always run again."""
        if not form.has_slow_preview:
            return ""
        ignored = (*NOT_ENTRIES, SUBMISSION, SEEN)
        entries = {name: sorted(values) for name, values in self.request.POST.lists() if name not in ignored}
        return sign("preview", Installation.objects.get().revision, self.actor.pk, self.request.path, entries)

    def submit(self, problem: SkillwardError | None) -> HttpResponse:
        form = self._posted()
        try:
            self._check_unchanged(self.subject)
            if problem:
                raise problem
            if not form.is_valid():
                return self._page(form, 400)
            if not form.is_change:
                return self._respond(form, form.perform(), [])
            confirmed = set(self.request.POST.get("confirmed", "").split())
            if self._basis(form) not in confirmed:
                if (tried := self._preview(form)).refusal:
                    return self._refuse(tried.refusal, preview=FormPreview())
                if set(tried.hashes(of_all=form.confirms_everything)) - confirmed:
                    return self._page(form, 409, preview=tried, needs_confirmation=True)
            return self._respond(
                form, *run_and_report(form.perform, lambda: self._check_unchanged(self.find_subject()))
            )
        except _ConflictError:
            return self._conflict(problem)
        except SkillwardError as error:
            return self._refuse(error)

    def _refuse(self, error: SkillwardError, **context: Any) -> HttpResponse:
        # A fresh form, because `perform` may have used up the entries and changed the subject.
        self.subject = self.find_subject()
        (form := self._posted()).refuse(error)
        # A 5xx would say that this server failed, and some proxies then replace the page.
        return self._page(form, error.status if error.status < 500 else 400, **context)

    def _check_unchanged(self, subject: Any) -> None:
        if subject and has_changed(read_state(self.request.POST), self.form_class(self.actor, subject).state()):
            raise _ConflictError

    def _conflict(self, problem: SkillwardError | None) -> HttpResponse:
        self.subject = self.find_subject()
        form = merged(self._posted(), self._form(), read_state(self.request.POST))
        cause = msg("This was changed while the form was open, so nothing was saved.")
        form.refuse(problem or SkillwardError(Code.STALE, cause, msg("Look at it as it is now, and decide again.")))
        return self._page(form, 409, is_out_of_date=True)

    def _context(self, form: ActionForm) -> dict[str, Any]:
        return {"form": form, "title": form.title, "back": self.back}

    def _page(self, form: ActionForm, status: int = 200, **context: Any) -> HttpResponse:
        if form.is_change and "preview" not in context:
            context["preview"] = self._preview(form)
            # The form's own error already says why it was refused.
            if form.errors:
                context["preview"].refusal = None
        form.focus_first_error()
        return self.render(
            self.request, form.template, self.subject, status, **self._context(form), **context, **form.context()
        )

    def _respond(self, form: ActionForm, result: Done | Shown, consequences: list[Consequence]) -> HttpResponse:
        if isinstance(result, Done):
            for level, text in ((messages.SUCCESS, result.message), (messages.WARNING, result.warning)):
                if text:
                    messages.add_message(self.request, level, translated(text))
        self._report(consequences)
        if isinstance(result, Done):
            return HttpResponseRedirect(
                page_url(result.go_to) if isinstance(result.go_to, Model) else result.go_to or self.back
            )
        response = self.render(self.request, result.template, self.subject, **self._context(form) | result.context)
        return changed_nothing(response) if result.is_repeatable else response

    def _report(self, consequences: list[Consequence]) -> None:
        for each in consequences[:_MAX_REPORTED]:
            messages.add_message(
                self.request, messages.WARNING if each.is_serious else messages.INFO, translated(each.text)
            )
        if consequences[_MAX_REPORTED:]:
            more = msg("It has {count} more consequences.", count=len(consequences) - _MAX_REPORTED)
            messages.info(self.request, translated(more))
