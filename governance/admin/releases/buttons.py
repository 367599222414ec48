"""Chooses the buttons that move a version towards release."""

from collections.abc import Mapping
from typing import Any

from governance.admin.base import offered_forms
from governance.admin.forms import ActionForm
from governance.admin.releases import reviews, status_forms
from policies.models import Account
from skills_app.models import Version

ADVANCING_FORMS: dict[str, type[ActionForm]] = {
    "request_review": reviews.RequestReviewForm,
    "review": reviews.ReviewForm,
    "checks": reviews.ChecksForm,
    "stage": status_forms.StageForm,
    "activate": status_forms.ActivateForm,
}


def version_buttons(forms: Mapping[str, type[ActionForm]], actor: Account, version: Version) -> dict[str, Any]:
    offered = offered_forms(forms, actor, version)
    if not reviews.may_review(actor, version):
        offered.pop("review", None)
    elif reviews.awaits_review_by(actor, version):
        offered["review"]["tone"] = "primary"
    return offered


def next_button(actor: Account, version: Version) -> dict[str, Any] | None:
    """Returns the button for the version's next step towards release, or None if the actor cannot take it."""
    buttons = version_buttons(ADVANCING_FORMS, actor, version).values()
    return next((button for button in buttons if button["tone"] == "primary"), None)
