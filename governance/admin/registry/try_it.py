"""The "Try it" form, which calls a version as the signed-in account."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from governance.admin.forms import ActionForm, Shown
from governance.admin.registry.results import shown_result
from governance.admin.schema_form import inputs_for, required_objects
from policies.roles import Right, RolePermission
from skills_app.calls.admission.direct import call_as
from skills_app.calls.requests import CallRequest
from skills_app.calls.runtime import current_runtime, current_snapshot
from skills_app.calls.snapshot.entries import find_caller
from skills_app.errors import Code
from skills_app.formats.jsontext import to_json
from skills_app.models import Status, Version
from skills_app.rights import holds

# A reply's own suggestions are written for a program, and name headers.
_SUGGESTIONS: dict[str, Any] = {
    Code.CONSENT_REQUIRED: _("Have the end user give your account the consent, and paste it under “Consent token”."),
    Code.CONNECTION_REQUIRED: _("The end user must connect their account. Then call it again."),
    Code.OUTCOME_UNKNOWN: _("Find out at the upstream whether it took effect, before you call again."),
}


class TryForm(ActionForm):
    title = _("Try it")
    template = "admin/skillward/registry/try.html"
    permission = RolePermission.READ_CATALOG
    is_change = False

    user = forms.CharField(label=_("For end user"), help_text=_("Their id. Optional."), max_length=200, required=False)
    consent_token = forms.CharField(
        label=_("Consent token"), help_text=_("Of a consent that was given to your account."), required=False
    )
    dry_run = forms.BooleanField(label=_("Dry run: make every check, and contact no upstream"), required=False)
    whole_input = forms.CharField(
        label=_("The whole input"),
        help_text=_("If this is filled in, the boxes above are ignored."),
        required=False,
        widget=forms.Textarea(attrs={"rows": 4}),
    )

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return subject.status != Status.INACTIVE

    def prepare(self) -> None:
        manifest = self.subject.manifest
        example = manifest.example_input()
        self._inputs = {f"input_{index}": each for index, each in enumerate(inputs_for(manifest.input_schema))}
        self.fields |= {name: each.form_field(example) for name, each in self._inputs.items()}
        self.initial = {"dry_run": not manifest.execution.read_only}
        if manifest.connections:
            self.initial["user"] = self.actor.own_user_id

    def inputs(self) -> list[forms.BoundField]:
        return [self[name] for name in self._inputs]

    def _may_call(self) -> bool:
        snapshot, name = current_snapshot(), self.subject.skill.name
        caller, version = find_caller(snapshot, self.actor.pk), snapshot.version(name, self.subject.number)
        return bool(caller and version and snapshot.skills[name].grants_call(caller, version))

    def warnings(self) -> list[Any]:
        version, warnings = self.subject, []
        if not holds(self.actor, Right.DEVELOP, version.skill):
            if version.status == Status.DEV:
                warnings.append(_("A dev version answers only its developers. Security can grant you develop."))
            elif not self._may_call():
                warnings.append(_("You hold no right to call this skill, so it will refuse. Security can grant one."))
            elif version.status == Status.STAGING:
                warnings.append(_("A staging version answers only for its testers. Name one as the end user."))
        if not version.manifest.execution.read_only:
            warnings.append(_("This skill writes. Unless it is a dry run, the call really takes effect."))
        return warnings

    def perform(self) -> Shown:
        typed, given = self.cleaned_data, required_objects(self.subject.manifest.input_schema)
        for name, each in self._inputs.items():
            each.add_value(typed[name], given)
        request = CallRequest(
            self.subject.skill.name,
            self.subject.number,
            (typed["whole_input"] or to_json(given)).encode(),
            context_id=f"try-it:{self.actor.name}",
            user_id=typed["user"],
            consent_token=typed["consent_token"],
            dry_run=typed["dry_run"],
        )
        runtime = current_runtime()
        reply = runtime.submit(call_as(runtime, self.actor.pk, request)).result()
        code = (reply.get("error") or {}).get("code", "")
        suggestion = _SUGGESTIONS.get(code, reply.get("suggestion"))
        if "X-User-ID" in str(reply.get("suggestion")):
            suggestion = _("Type the user's id under “For end user”.")
        shown = {"reply": reply, "suggestion": suggestion, **shown_result(reply.get("data"))}
        if code == Code.CONNECTION_REQUIRED:
            shown["connection_links"] = [each for each in reply["error"]["details"] if "provider" in each]
        return Shown(self.template, shown)
