from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext as _

from governance.admin.base import signed_in
from governance.admin.charts import Charts
from governance.templatetags.skillward import form_url, page_url
from policies.roles import RolePermission
from skills_app.calls.history.visibility import unknown_writes, with_payloads
from skills_app.inbox.first_steps import first_steps
from skills_app.inbox.items import (
    InboxItem,
    calls_to_approve,
    calls_to_settle,
    degraded_versions,
    inbox_items,
    recent_restores,
    recent_rollbacks,
    under_way,
    unrequested_drafts,
)

_MAX_ROWS = 20
_MAX_VERSIONS = 10
_MAX_EXPANDED = 1000


class Inbox(NamedTuple):
    items: list[InboxItem]
    held: int  # How many calls await approval.
    unsettled: int  # How many calls have an unknown outcome.


def inbox_of(request: Any) -> Inbox:
    """Returns what is waiting for the account. It is cached on the request, because the sidebar needs it too."""
    if not hasattr(request, "inbox"):
        account = signed_in(request)
        counts = (calls(account).count() for calls in (calls_to_approve, calls_to_settle))
        request.inbox = Inbox(inbox_items(account, timezone.now()), *counts)
    inbox: Inbox = request.inbox
    return inbox


class Shortlist(NamedTuple):
    rows: Sequence[Any]
    more: int  # How many rows were left out.


def _shortlist(rows: QuerySet[Any], max_rows: int) -> Shortlist:
    return Shortlist(list(rows[:max_rows]), max(rows.count() - max_rows, 0))


def _url(item: InboxItem) -> str:
    if item.batch:
        return page_url(item.batch)
    if item.page == "review":
        return form_url(item.version, "review")
    return page_url(item.version.skill.rollout if item.page == "rollout" else item.version)


def dashboard(request: HttpRequest, context: dict[str, Any]) -> dict[str, Any]:
    """Returns the context for the admin's index page. Unfold calls this as its DASHBOARD_CALLBACK."""
    account, now, inbox = signed_in(request), timezone.now(), inbox_of(request)
    rows, versions = (_MAX_EXPANDED,) * 2 if "all" in request.GET else (_MAX_ROWS, _MAX_VERSIONS)
    unsettled = unknown_writes(list(calls_to_settle(account)[:rows]))
    return context | {
        "title": _("Dashboard"),
        "waiting": Shortlist([(item, _url(item)) for item in inbox.items[:rows]], max(len(inbox.items) - rows, 0)),
        "held": Shortlist(with_payloads(calls_to_approve(account), rows), max(inbox.held - rows, 0)),
        "unsettled": Shortlist(list(unsettled.items()), max(inbox.unsettled - rows, 0)),
        "restores": recent_restores(account, now),
        "degraded": _shortlist(degraded_versions(), versions),
        "drafts": _shortlist(unrequested_drafts(account), versions),
        "under_way": _shortlist(under_way(), versions),
        "rolled_back": _shortlist(recent_rollbacks(now), versions),
        "charts": Charts(request.GET.get("range", ""), now),
        "first_steps": first_steps(),
        "may_add_agents": account.may(RolePermission.EDIT_ACCOUNTS),
    }
