"""The editor's forms. Each builds a manifest, shows its diff and its checklist, and saves only what has been shown."""

from dataclasses import replace
from typing import Any

from django import forms
from django.conf import settings
from django.http import QueryDict
from django.urls import reverse
from django.utils.translation import gettext_lazy as _

from governance.admin.editor.basics import SettingsSection, TextsSection, UpstreamSection
from governance.admin.editor.examples import ExamplesSection
from governance.admin.editor.inputs import InputsSection
from governance.admin.editor.section import Document, Start, TextField
from governance.admin.entries import as_posted
from governance.admin.forms import ActionForm, Done, Shown
from governance.admin.releases.reviews import checklist_summary
from governance.submissions import SUBMISSION
from governance.templatetags.skillward import form_url
from policies.models import Account
from policies.roles import RolePermission
from skills_app.changes.refusals import invalid
from skills_app.errors import SkillwardError
from skills_app.infra import clock
from skills_app.manifests.documents import SourceFile, write_yaml
from skills_app.manifests.editing import has_same_behaviour
from skills_app.manifests.findings import ManifestError
from skills_app.manifests.loading import LoadedManifest, load_manifest, uploaded_schemas
from skills_app.manifests.manifest import Manifest
from skills_app.messages import joined, msg, translated
from skills_app.models import Status, Version
from skills_app.registry.actions.drafts import check_draft, save_draft
from skills_app.registry.impact import baseline_version, impact_of
from skills_app.registry.numbering import proposed_number
from skills_app.releases.actions.reviews import request_review
from skills_app.releases.actions.upstream_checks import probed_problem, with_statement_checked
from skills_app.releases.review_state import reviews_of
from skills_app.rights import may_develop, may_edit_draft, may_revise
from skills_app.schemas.exporting import copied

_FIRST_NUMBER = "1.0.0"
_MAX_NEW_INPUTS = 100


def _is_edited_in_place(actor: Account, version: Version) -> bool:
    return not version.left_dev and may_edit_draft(actor, version)


def revise_button(actor: Account, version: Version) -> dict[str, Any]:
    title = _("Edit") if _is_edited_in_place(actor, version) else _("New version")
    return {"title": title, "tone": "plain", "url": form_url(version, "revise")}


def new_skill_tabs() -> dict[str, str]:
    keys = {"form": "new", "yaml": "yaml", "package": "package"}
    urls = {tab: reverse("admin:skills_app_skill_do", args=[key]) for tab, key in keys.items()}
    return urls | {"file": reverse("admin:skills_app_skill_add")}


def _load(text: str) -> LoadedManifest:
    return load_manifest(SourceFile("YAML", text.encode()), uploaded_schemas({}), settings.LIMITS)


def _new_document() -> Document:
    schema = {"type": "object", "properties": {}, "required": []}
    return {
        "name": "",
        "version": _FIRST_NUMBER,
        "contract": {"input_schema": schema},
        "execution": {"method": "http_get"},
    }


class EditorForm(ActionForm):
    """The subject is the version to start from, or None for a new skill. The button `step` says what to do."""

    title = _("New skill")
    template = "admin/skillward/editor/page.html"
    has_preview = False
    use_required_attribute = False
    tab: str

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version | None) -> bool:
        return may_revise(actor, subject.skill) if subject else actor.may(RolePermission.REGISTER)

    def prepare(self) -> None:
        base = self.subject
        self.is_in_place = bool(base) and _is_edited_in_place(self.actor, base)
        self.is_developer = base is None or may_develop(self.actor, base.skill)
        if base:
            self.title = revise_button(self.actor, base)["title"]
            self.tab_urls = {"form": form_url(base, "revise"), "yaml": form_url(base, "yaml")}
        else:
            self.tab_urls = new_skill_tabs()

    def _later_drafts(self) -> list[Version]:
        base, statuses = self.subject, (Status.DEV, Status.STAGING)
        return list(base.skill.versions.filter(pk__gt=base.pk, status__in=statuses)) if base else []

    def warnings(self) -> list[Any]:
        base = self.subject
        if self.is_in_place and (reviews_of(base).all or base.review_requested_at):
            return [_("A change to this version cancels its reviews, so you must ask for review again.")]
        text = _("This starts from %(base)s, so it lacks the changes in %(later)s, which is on its way to release.")
        return [text % {"base": base.number, "later": version.number} for version in self._later_drafts()[:3]]

    def load(self) -> LoadedManifest:
        raise NotImplementedError

    def proposal(self, manifest: Manifest) -> tuple[str, str]:
        """Returns the number to propose, and the reason for it."""
        if self.subject is None or self.is_in_place:
            return self.subject.number if self.subject else _FIRST_NUMBER, ""
        return proposed_number(list(self.subject.skill.versions.all()), self.subject.manifest, manifest)

    def perform(self) -> Done | Shown:
        loaded, base, step = self.load(), self.subject, self.data.get("step")
        for other in [base, *self._later_drafts()] if base else ():
            if loaded.manifest.document | {"version": other.number} == other.manifest.document:
                cause = msg("Nothing differs from {number}.", number=other.number)
                raise invalid("", cause, msg("Change something, or cancel."))
        if not (self.is_developer or has_same_behaviour(base.manifest, loaded.manifest)):
            cause = msg("An owner can change only texts, examples, tags, retention and settings such as the timeout.")
            raise invalid("", cause, msg("Ask one of the skill's developers for the rest."))
        if step not in ("save", "ask") or self.data.get("checked") != loaded.manifest.digest:
            return self._check(loaded, was_changed=step in ("save", "ask"))
        version = save_draft(actor=self.actor, loaded=loaded, base=base)
        if step == "ask":
            request_review(actor=self.actor, name=version.skill.name, number=version.number)
            return Done(_("%(version)s is in security's inbox.") % {"version": version}, version)
        with_statement_checked(self.actor, version)
        return Done(_("%(version)s is saved in dev, where no agent is routed to it.") % {"version": version}, version)

    def _check(self, loaded: LoadedManifest, *, was_changed: bool) -> Shown:
        execution = loaded.manifest.execution
        problem = probed_problem(self.actor, execution) if execution.method == "sql" else None
        version, checks = check_draft(actor=self.actor, loaded=loaded, base=self.subject, probe_problem=problem)
        if self.tab == "form":
            for check in checks:
                check.findings[:] = [replace(finding, file=None, line=None) for finding in check.findings]
        number, reason = self.proposal(loaded.manifest)
        context = {"draft": version, "proposed": number, "reason": reason, "was_changed": was_changed}
        if self.subject and (against := baseline_version(version) or self.subject):
            context["impact"] = impact_of(version, against, clock.now())
        return Shown(self.template, context | checklist_summary(checks), is_repeatable=True)


class YamlForm(EditorForm):
    tab = "yaml"

    text = TextField(rows=28, label=_("Manifest"), strip=False)
    # What the form held when the person came from it, as a query string. Its tab sends that back.
    entries = forms.CharField(required=False, widget=forms.HiddenInput)

    def prepare(self) -> None:
        super().prepare()
        self.fields["text"].widget.attrs["spellcheck"] = "false"
        document = self.subject.manifest.document if self.subject else _new_document()
        if self.subject:
            document = document | {"version": self.proposal(self.subject.manifest)[0]}
        self.fields["text"].initial = write_yaml(document)

    def form_entries(self) -> list[tuple[str, str]]:
        return [(name, value) for name, values in QueryDict(self["entries"].value()).lists() for value in values]

    def load(self) -> LoadedManifest:
        return _load(self.cleaned_data["text"])


class ReviseForm(EditorForm):
    tab = "form"
    error_fields = {"version": "number"}

    def prepare(self) -> None:
        super().prepare()
        base, typed = self.subject, self.data.get("new_inputs", "")
        rows = int(typed) if typed.isascii() and typed.isdecimal() and len(typed) < 4 else 1
        rows = min(rows + (self.data.get("step") == "more"), _MAX_NEW_INPUTS) if self.is_developer else 0
        self.start = Start(base.manifest.document if base else _new_document(), base, self.is_developer, rows)
        kinds = (TextsSection, UpstreamSection, InputsSection, ExamplesSection, SettingsSection)
        self.sections = {kind: kind(self.start) for kind in kinds}
        for section in self.sections.values():
            for row in section.rows:
                self.fields |= row.fields
        self.fields["number"] = forms.CharField(
            label=_("Version number"), help_text=_("Optional. One is proposed from what you change."), required=False
        )
        # This lets a conflict over a draft keep the other person's changes.
        self.initial = {name: each.initial for name, each in self.fields.items()}

    def layout(self) -> list[tuple[Any, list[dict[str, Any]]]]:
        """Returns each section that has fields, with its rows of bound fields."""

        def bound(row: Any) -> dict[str, Any]:
            fields = [self[name] for name in row.fields]
            is_used = any(each.errors or (each.data and each.widget_type != "select") for each in fields)
            return {"legend": row.legend, "fields": fields, "is_folded": row.is_folded and not is_used}

        return [(section, list(map(bound, section.rows))) for section in self.sections.values() if section.rows]

    def clean(self) -> None:
        if self.data.get("step") == "more":
            self.errors.clear()
        elif not self.errors:
            self.document = copied(self.start.document)
            # The inputs come last, since adding or removing one also changes the examples.
            for section in sorted(self.sections.values(), key=lambda each: isinstance(each, InputsSection)):
                section.write(self.document, self.cleaned_data)

    def load(self) -> LoadedManifest:
        loaded = _load(write_yaml(self.document))
        return _load(
            write_yaml(self.document | {"version": self.cleaned_data["number"] or self.proposal(loaded.manifest)[0]})
        )

    def perform(self) -> Done | Shown:
        if (step := self.data.get("step")) == "more":
            if last := self.fields.get(f"new_{self.start.new_inputs - 1}_name"):
                last.widget.attrs["autofocus"] = True
            return Shown(self.template, is_repeatable=True)
        if step == "form":
            return Shown(self.template, is_repeatable=True)
        if step == "yaml":
            return Shown(self.template, {"form": self._as_yaml()}, is_repeatable=True)
        return super().perform()

    def _as_yaml(self) -> YamlForm:
        form = YamlForm(self.actor, self.subject)
        try:
            document = self.load().manifest.document
        except ManifestError:
            document = self.document  # Its errors can be corrected in the YAML.
        entries = as_posted(self)
        for name in ("step", "checked", "csrfmiddlewaretoken", SUBMISSION):
            entries.pop(name, None)
        form.initial.update(text=write_yaml(document), entries=entries.urlencode())
        return form

    def refuse(self, error: SkillwardError) -> None:
        if not isinstance(error, ManifestError):
            return super().refuse(error)
        self.full_clean()
        fields = {path: name for each in self.sections.values() for path, name in each.fields_by_path().items()}
        fields["/version"] = "number"
        for finding in error.findings:
            paths = (
                path for path in sorted(fields, key=len, reverse=True) if f"{finding.path}/".startswith(f"{path}/")
            )
            name = next((fields[path] for path in paths if fields[path] in self.fields), None)
            is_empty = (
                name in ("name", "description", "endpoint", "statement", "fallback_skill") and not self[name].data
            )
            text = _("Fill this in.") if is_empty else translated(joined((finding.message, finding.fix)))
            if text not in self.errors.get(name or "", ()):
                self.add_error(name, text)
        return None


class NewSkillForm(ReviseForm):
    tone = "primary"
