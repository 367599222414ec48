from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from governance.admin.base import PageAdmin
from governance.admin.fields import reason_field
from governance.admin.forms import ActionForm, Done, Shown
from policies.models import Account, Detector
from policies.roles import RolePermission
from skills_app.changes.refusals import invalid
from skills_app.detection.kinds import BUILT_IN_KINDS
from skills_app.messages import msg
from skills_app.rules.actions import delete_detector, save_detector
from skills_app.rules.detectors import MAX_PATTERN_LENGTH, MAX_SAMPLE_LENGTH, rules_that_name, try_on_sample


class TrySampleForm(ActionForm):
    title, submit = _("Try on sample text"), _("Try")
    intro = _("Shows what every detector finds in a text. The text is not stored.")
    template = "admin/skillward/rules/detector_form.html"
    permission = RolePermission.TRY_RULES
    is_change = False

    sample = forms.CharField(
        label=_("Sample text"), max_length=MAX_SAMPLE_LENGTH, widget=forms.Textarea(attrs={"rows": 5})
    )

    def perform(self) -> Done | Shown:
        given = self.cleaned_data
        if not given["sample"]:
            raise invalid("sample", msg("There is no text to try it on."), msg("Paste some."))
        tried = try_on_sample(given["sample"].replace("\r\n", "\n"), given.get("pattern", ""))
        return Shown(self.template, {"tried": tried}, is_repeatable=True)


class DetectorForm(TrySampleForm):
    title, submit = _("Edit"), _("Save")
    intro = _("A detector defines a kind of data that rules can mask, or look for in found.")
    permission = RolePermission.EDIT_RULES
    field_order = ["name", "pattern", "sample"]

    name = forms.CharField(label=_("Name"), help_text=_("As rules will name the kind, such as employee_id."))
    pattern = forms.CharField(
        label=_("Pattern"),
        help_text=_("In RE2, such as EMP-[0-9]{6}. It is matched within one line, and also against full-width text."),
        max_length=MAX_PATTERN_LENGTH,
        widget=forms.TextInput(attrs={"spellcheck": "false"}),
    )
    reason = reason_field(required=False)

    def prepare(self) -> None:
        self.is_change = "try" not in self.data
        self.fields["name"].required, self.fields["sample"].required = self.is_change, False
        self.fields["sample"].help_text = _("Optional, for trying the pattern. It is not stored.")
        if self.subject:
            del self.fields["name"]
            self.initial = {"pattern": self.subject.pattern}

    def perform(self) -> Done | Shown:
        if not self.is_change:
            return super().perform()
        given = self.cleaned_data
        name = self.subject.name if self.subject else given["name"]
        saved = save_detector(
            actor=self.actor, name=name, pattern=given["pattern"], is_new=not self.subject, reason=given["reason"]
        )
        return Done(_("The detector is saved."), saved)


class NewDetectorForm(DetectorForm):
    title = _("Add a detector")


class DeleteDetectorForm(ActionForm):
    title = submit = _("Delete")
    intro = _("Its kind is no longer looked for. Records that name it stay as they are.")
    tone = "bad"
    permission = RolePermission.EDIT_RULES

    reason = reason_field(required=False)

    def perform(self) -> Done:
        delete_detector(actor=self.actor, name=self.subject.name, **self.cleaned_data)
        return Done(_("The detector is deleted."), reverse("admin:policies_detector_changelist"))


@admin.register(Detector)
class DetectorAdmin(PageAdmin):
    row_template = "admin/skillward/rules/detector.html"
    empty_hint = _("Security adds a detector for data that only your company has, such as employee numbers.")
    list_display = ["name", "pattern_as_code", "changed_by"]
    search_fields = ["name"]
    list_before_template = "admin/skillward/rules/built_in_kinds.html"
    add_form = NewDetectorForm
    list_forms = {"try": TrySampleForm}
    list_buttons = ("try",)
    forms = {"edit": DetectorForm, "delete": DeleteDetectorForm}
    buttons = ("edit", "delete")

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().changelist_view(request, {"built_in": BUILT_IN_KINDS.items()})

    @admin.display(description=_("pattern"))
    def pattern_as_code(self, detector: Detector) -> str:
        return format_html("<code>{}</code>", detector.pattern)

    def details(self, actor: Account, row: Detector) -> dict[str, Any]:
        return {"rules": rules_that_name(row.name)}
