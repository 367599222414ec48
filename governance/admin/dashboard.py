import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple, cast

from django.db.models import QuerySet
from django.http import HttpRequest
from django.urls import reverse
from django.utils.translation import gettext as _

from governance.admin.base import signed_in
from governance.admin.charts import Charts
from governance.templatetags.skillward import form_url, page_url
from policies.models import Account
from policies.roles import RolePermission
from skills_app.access.clients import clients_to_approve
from skills_app.calls.history.visibility import unknown_writes, with_payloads
from skills_app.calls.runtime import current_snapshot
from skills_app.detection.kinds import BUILT_IN_KINDS
from skills_app.inbox.failures import failing_skills, latest_causes
from skills_app.inbox.first_steps import first_steps
from skills_app.inbox.items import (
    calls_to_approve,
    calls_to_settle,
    degraded_versions,
    for_dashboard,
    recent_restores,
    recent_rollbacks,
    switched_off_skills,
    under_way,
    unrequested_drafts,
)
from skills_app.inbox.tasks import VersionTask, VersionTasks, version_tasks
from skills_app.infra import clock
from skills_app.metrics.found_totals import FOUND_DAYS, recent_found_totals
from skills_app.models import Import, Skill, Version
from skills_app.monitoring.overview import Overview
from skills_app.registry.breakage import broken_by_dependencies

_MAX_ROWS = 20
_MAX_VERSIONS = 10
_MAX_EXPANDED = 1000
_MAX_FAILING = 100
_SECONDS_TASKS_ARE_KEPT = 60


def _tasks_of(account: Account, max_age: float) -> VersionTasks:
    """A change to the catalog begins a new snapshot, so tasks kept with one go out of date only as gates are met."""
    kept = current_snapshot().cache.setdefault(version_tasks, {})
    read_at, tasks = kept.get(account.pk, (0, None))
    if tasks is None or time.monotonic() - read_at >= max_age:
        kept[account.pk] = time.monotonic(), (tasks := version_tasks(account, clock.now()))
    return cast(VersionTasks, tasks)


def waiting_count(request: HttpRequest) -> int:
    """Returns the number for the sidebar, which every page draws. On the dashboard, this first reads the tasks anew."""
    account, is_dashboard = signed_in(request), request.path == reverse("admin:index")
    tasks = _tasks_of(account, 0 if is_dashboard else _SECONDS_TASKS_ARE_KEPT)
    others = calls_to_approve(account), calls_to_settle(account), clients_to_approve(account)
    return len(tasks.waiting) + sum(rows.count() for rows in others)


class Shortlist(NamedTuple):
    rows: Sequence[Any]
    more: int  # How many rows were left out.


def _shortlist(rows: QuerySet[Any], max_rows: int, cache_key: object = None) -> Shortlist:
    """Give a `cache_key` for rows that change only by an action. Their ids are then kept with the snapshot."""
    kept = current_snapshot().cache.setdefault(_shortlist, {}) if cache_key else {}
    if cache_key not in kept:
        # Finding the rows is what costs, so it is done without the columns and joins that the shown rows need.
        kept[cache_key] = list(rows.values_list("pk", flat=True))
    ids = kept[cache_key]
    return Shortlist(list(rows.filter(pk__in=ids[:max_rows])), len(ids[max_rows:]))


def _url(task: VersionTask, version: Version) -> str:
    if task.batch_id:
        return f"{page_url(Import(pk=task.batch_id))}?like={version.pk}"
    if task.page == "review":
        return form_url(version, "review")
    return page_url(version.skill.rollout if task.page == "rollout" else version)


def _task_rows(tasks: list[VersionTask], max_rows: int) -> Shortlist:
    shown = tasks[:max_rows]
    versions = for_dashboard(Version.objects.all()).in_bulk([task.version_id for task in shown])
    rows = [(task, version, _url(task, version)) for task in shown if (version := versions.get(task.version_id))]
    return Shortlist(rows, len(tasks) - len(shown))


def _trouble(now: datetime, max_rows: int) -> dict[str, Any]:
    failing, broken = failing_skills(now, min(max_rows, _MAX_FAILING)), broken_by_dependencies(current_snapshot())
    names = [*(each.skill_name for each in failing), *(version.manifest.name for version, _ in broken[:max_rows])]
    skills, switched_off = Skill.objects.in_bulk(names, field_name="name"), _shortlist(switched_off_skills(), max_rows)
    return {
        "failing": [
            (skills[each.skill_name], each, why) for each, why in zip(failing, latest_causes(failing), strict=True)
        ],
        "broken": [(skills[version.manifest.name], version.number, why) for version, why in broken[:max_rows]],
        "switched_off": switched_off.rows,
        "more_trouble": Shortlist([], len(broken[max_rows:]) + switched_off.more),
    }


def _found(now: datetime, max_rows: int) -> Shortlist:
    rows = list((totals := recent_found_totals(now))[:max_rows])
    more = totals.count() - max_rows if len(rows) == max_rows else 0
    return Shortlist([(row, BUILT_IN_KINDS.get(row["kind"])) for row in rows], more)


def dashboard(request: HttpRequest, context: dict[str, Any]) -> dict[str, Any]:
    """Returns the context for the admin's index page. Unfold calls this as its DASHBOARD_CALLBACK."""
    account, now = signed_in(request), clock.now()
    tasks, held, unknown = (
        _tasks_of(account, _SECONDS_TASKS_ARE_KEPT),
        calls_to_approve(account),
        calls_to_settle(account),
    )
    rows, versions = (_MAX_EXPANDED,) * 2 if "all" in request.GET else (_MAX_ROWS, _MAX_VERSIONS)
    unsettled = unknown_writes(list(unknown[:rows]))
    return context | {
        "title": _("Dashboard"),
        "now": now,
        "waiting": _task_rows(tasks.waiting, rows),
        "gated": _task_rows(tasks.gated, versions),
        **_trouble(now, versions),
        "held": Shortlist(with_payloads(held, rows), max(held.count() - rows, 0)),
        "unsettled": Shortlist(list(unsettled.items()), max(unknown.count() - rows, 0)),
        "clients": _shortlist(clients_to_approve(account), rows),
        "process_problems": Overview(current_snapshot()).urgent_problems,
        "restores": recent_restores(account, now),
        "degraded": _shortlist(degraded_versions(), versions),
        "drafts": _shortlist(unrequested_drafts(account), versions, ("drafts", account.pk)),
        "under_way": _shortlist(under_way(), versions, "under way"),
        "rolled_back": _shortlist(recent_rollbacks(now), versions),
        "charts": Charts(request.GET.get("range", ""), now),
        "found": _found(now, rows) if account.may(RolePermission.READ_PAYLOADS) else None,
        "found_days": FOUND_DAYS,
        "first_steps": first_steps(),
        "may_add_agents": account.may(RolePermission.EDIT_ACCOUNTS),
    }
