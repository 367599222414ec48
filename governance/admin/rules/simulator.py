from typing import Any

from django import forms
from django.conf import settings
from django.utils.translation import gettext_lazy as _

from governance.admin.fields import AccountField, KindsField, one_of_field
from governance.admin.forms import ActionForm, Shown
from governance.admin.rules.forms import names_field
from policies.models import Account
from policies.roles import RolePermission
from skills_app.calls.runtime import current_runtime, current_snapshot
from skills_app.changes.refusals import invalid
from skills_app.formats.jsontext import JsonError, as_floats, parse_json
from skills_app.messages import msg
from skills_app.models import Skill
from skills_app.rules.simulated_calls import build_simulated_call, refusal_before_rules
from skills_app.rules.simulation import simulate


def _json_field(label: Any, help_text: Any = "") -> forms.CharField:
    return forms.CharField(label=label, help_text=help_text, required=False, widget=forms.Textarea(attrs={"rows": 3}))


class SimulatorForm(ActionForm):
    title, submit = _("Simulator"), _("Simulate")
    template = "admin/skillward/rules/simulator.html"
    permission = RolePermission.TRY_RULES
    is_change = False

    agent = AccountField(Account.objects.filter(is_active=True), label=_("Agent"))
    input = _json_field(_("Input"), _("JSON. Empty for the skill's first example."))
    output = _json_field(_("Result"), _("JSON, for the rules on results. Empty for the example's."))
    user = forms.CharField(label=_("End user"), help_text=_("Their profile is read."), max_length=200, required=False)
    has_user_token = forms.BooleanField(label=_("X-User-Token names the end user"), required=False)
    client = forms.CharField(
        label=_("Client"),
        help_text=_("For a person's own client, its name. Choose the person as the agent."),
        max_length=200,
        required=False,
    )
    at = forms.DateTimeField(
        label=_("Time"),
        help_text=_("In your time zone. Empty for now."),
        required=False,
        widget=forms.DateTimeInput(attrs={"type": "datetime-local"}),
    )
    scopes = names_field(_("The consent's scopes"), required=False)
    constraints = _json_field(_("The consent's constraints"), _("JSON."))
    history = names_field(_("Skills already called in this context"), required=False)
    history_found = KindsField(label=_("What their results held"), required=False)

    def prepare(self) -> None:
        self.fields = {"skill": one_of_field(Skill.objects.all(), label=_("Skill")), **self.fields}

    def _json(self, name: str) -> Any:
        try:
            return as_floats(parse_json(self.cleaned_data[name] or "{}", settings.LIMITS.nesting))
        except JsonError as error:
            raise invalid(name, msg("It is not JSON: {why}.", why=error.message), msg("Correct that.")) from None

    def _object(self, name: str) -> dict[str, Any]:
        if not isinstance(value := self._json(name), dict):
            raise invalid(name, msg("It is not a JSON object."), msg('Write {{"name": "value"}}.'))
        return value

    def perform(self) -> Shown:
        given, snapshot = self.cleaned_data, current_snapshot()
        has_consent = given["scopes"] or given["constraints"]
        call = build_simulated_call(
            snapshot,
            skill=given["skill"],
            agent=given["agent"].name,
            input=self._object("input") if given["input"] else None,
            output=self._json("output") if given["output"] else None,
            consent={"scopes": given["scopes"], "constraints": self._object("constraints")} if has_consent else None,
            **{name: given[name] for name in ("user", "has_user_token", "client", "history", "history_found", "at")},
        )
        found = {"simulation": simulate(current_runtime(), snapshot, call, self.actor), "call": call}
        return Shown(self.template, found | {"refusal": refusal_before_rules(snapshot, call)}, is_repeatable=True)
