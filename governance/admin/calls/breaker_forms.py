from django.utils.translation import gettext_lazy as _

from governance.admin.fields import reason_field
from governance.admin.forms import ActionForm, Done
from policies.models import Account
from skills_app.calls.actions import switch_breaker
from skills_app.models import Status, Version
from skills_app.rights import may_stop


class OpenBreakerForm(ActionForm):
    title = submit = _("Hold the breaker open")
    intro = _("Calls to this version get its fallback, or are told to try later, until a person closes the breaker.")
    tone = "bad"
    opens = True

    reason = reason_field(required=False)

    @classmethod
    def is_allowed(cls, actor: Account, subject: Version) -> bool:
        return may_stop(actor, subject.skill)

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return subject.status != Status.INACTIVE and not (subject.health == "degraded" and subject.breaker.held)

    def perform(self) -> Done:
        name, number = self.subject.skill.name, self.subject.number
        switch_breaker(actor=self.actor, name=name, number=number, is_open=self.opens, **self.cleaned_data)
        return Done(_("The breaker is held open.") if self.opens else _("The breaker is closed."))


class CloseBreakerForm(OpenBreakerForm):
    title = submit = _("Close the breaker")
    intro = _("Calls go to the upstream again. If it is still failing, the breaker opens again by itself.")
    tone = "plain"
    opens = False

    @classmethod
    def applies_to(cls, subject: Version) -> bool:
        return subject.health == "degraded"
