"""The page at /me. Each of its sections has a template in templates/me/."""

from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_safe

from governance.addresses import public_url
from governance.me.approvals import waiting_section
from governance.me.base import for_people
from governance.me.connections import connections_section
from policies.models import Account
from skills_app.access.clients import clients_of
from skills_app.access.consents import live_consents
from skills_app.calls.history.visibility import recent_calls_for
from skills_app.calls.runtime import current_snapshot
from skills_app.discovery.people import skills_of

_SKILLS_IN_A_PAGE = _RECENT_CALLS = 20


@require_safe
@for_people
def me(request: HttpRequest, person: Account) -> HttpResponse:
    snapshot = current_snapshot()
    skills = Paginator(skills_of(snapshot, person), _SKILLS_IN_A_PAGE)
    context = {
        "mcp_url": f"{public_url(request)}/mcp",
        "skills": skills.get_page(request.GET.get("page")),
        "clients": clients_of(person),
        "connections": connections_section(person),
        "consents": live_consents(person.own_user_id),
        "calls": recent_calls_for(person.own_user_id, _RECENT_CALLS),
    }
    return render(request, "me/page.html", context | waiting_section(snapshot, person))
