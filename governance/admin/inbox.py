"""The admin's first page."""

from typing import Any

from django.http import HttpRequest
from django.utils import timezone

from governance.admin.screen import signed_in
from governance.templatetags.skillward import form_url, page_url
from skills_app.discovery.records import visible_payload
from skills_app.insights.inbox import (
    Item,
    calls_to_approve,
    calls_to_settle,
    degraded_versions,
    rolled_back_lately,
    under_way,
    unrequested_drafts,
    waiting_for,
)
from skills_app.models import Skill

_MOST_DRAFTS = 10
_MOST_CALLS = 20


def _url(item: Item) -> str:
    if item.batch:
        return page_url(item.batch)
    if item.page == "review":
        return form_url(item.version, "review")
    return page_url(item.version.skill.rollout if item.page == "rollout" else item.version)


def inbox(request: HttpRequest, context: dict[str, Any]) -> dict[str, Any]:
    account, now = signed_in(request), timezone.now()
    unsettled, held = calls_to_settle(account), calls_to_approve(account)
    return context | {
        "held": [(call, visible_payload(account, call)) for call in held[:_MOST_CALLS]],
        "more_held": max(held.count() - _MOST_CALLS, 0),
        "unsettled": unsettled[:_MOST_CALLS],
        "more_unsettled": max(unsettled.count() - _MOST_CALLS, 0),
        "degraded": degraded_versions(),
        "waiting": [(item, _url(item)) for item in waiting_for(account, now)],
        "drafts": unrequested_drafts(account, _MOST_DRAFTS),
        "under_way": under_way(),
        "rolled_back": rolled_back_lately(now),
        "is_empty": not Skill.objects.exists(),
    }
