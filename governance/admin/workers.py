"""The Workers page, which shows the processes, the queues and the scheduler's last tick."""

from django.conf import settings
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_safe

from governance.admin.base import signed_in
from policies.roles import RolePermission
from skills_app.calls.runtime import current_snapshot
from skills_app.monitoring.overview import Overview
from skills_app.processes.problems import ONE_PROCESS


@require_safe
def workers(request: HttpRequest) -> HttpResponse:
    if not signed_in(request).may(RolePermission.READ_CATALOG):
        raise PermissionDenied
    context = {"overview": Overview(current_snapshot()), "one_process": "" if settings.REDIS_URL else ONE_PROCESS}
    # The page polls for its own content, which needs no sidebar.
    if "HX-Request" in request.headers:
        return TemplateResponse(request, "admin/skillward/parts/workers.html", context)
    page = {**admin.site.each_context(request), "title": _("Workers")}
    return TemplateResponse(request, "admin/skillward/workers.html", page | context)
