from typing import Any

from django.utils.translation import gettext_lazy as _

from governance.admin.fields import reason_field
from governance.admin.forms import ActionForm, Done
from governance.templatetags.skillward import why_switched_off
from policies.models import Account
from skills_app.models import Skill
from skills_app.releases.actions.statuses import set_enabled
from skills_app.rights import may_stop


class SwitchOffForm(ActionForm):
    title = submit = _("Switch off")
    intro = _("Every version stops answering at once, for every user, until the skill is switched on again.")
    tone = "bad"
    enables = False

    reason = reason_field(required=False)

    @classmethod
    def is_allowed(cls, actor: Account, subject: Skill) -> bool:
        return may_stop(actor, subject)

    @classmethod
    def applies_to(cls, subject: Skill) -> bool:
        return subject.enabled != cls.enables

    def perform(self) -> Done:
        set_enabled(actor=self.actor, name=self.subject.name, enabled=self.enables, **self.cleaned_data)
        message = _("%(skill)s is switched on.") if self.enables else _("%(skill)s is switched off.")
        return Done(message % {"skill": self.subject})


class SwitchOnForm(SwitchOffForm):
    title = submit = _("Switch on")
    intro = _("Its versions answer again, each for the users that it had.")
    tone = "primary"
    enables = True

    def warnings(self) -> list[Any]:
        return [why_switched_off(self.subject)] if not self.subject.enabled else []
