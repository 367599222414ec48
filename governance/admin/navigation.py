"""The sidebar, which lists only the pages that the signed-in account may open."""

from typing import Any

from django.apps import apps
from django.contrib import admin
from django.http import HttpRequest
from django.urls import reverse
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from governance.admin.dashboard import waiting_count
from policies.models import Account

_GROUPS = [
    (
        _("Catalog"),
        {
            "skills_app.skill": "extension",
            "skills_app.version": "layers",
            "skills_app.rollout": "tune",
            "skills_app.import": "download",
            "skills_app.tag": "sell",
        },
    ),
    (
        _("Records"),
        {
            "skills_app.call": "swap_horiz",
            "policies.auditevent": "history",
            "skills_app.alert": "notifications",
            "skills_app.channel": "campaign",
        },
    ),
    (
        _("Access"),
        {
            "skills_app.accountgrant": "verified_user",
            "skills_app.toolset": "home_repair_service",
            "policies.rule": "gavel",
            "policies.detector": "manage_search",
            "policies.destination": "public",
            "policies.provider": "hub",
            "policies.account": "person",
            "auth.group": "group",
            "policies.apikey": "key",
            "policies.oauthclient": "devices",
            "policies.enduser": "face",
            "policies.consent": "handshake",
            "policies.connection": "link",
        },
    ),
]


def sidebar(request: HttpRequest) -> list[dict[str, Any]]:
    home: dict[str, Any] = {"title": _("Dashboard"), "icon": "dashboard", "link": reverse("admin:index")}
    if isinstance(request.user, Account) and request.user.is_staff:
        home["badge"] = waiting_count(request)
    groups = [{"title": title, "items": _pages(request, icons)} for title, icons in _GROUPS]
    connect = {"title": _("Connect"), "icon": "cable", "link": reverse("connect")}
    workers = {"title": _("Workers"), "icon": "dns", "link": reverse("workers")}
    return [{"items": [home, connect, workers]}, *groups]


def _pages(request: HttpRequest, icons: dict[str, str]) -> list[dict[str, Any]]:
    models = {label: apps.get_model(label) for label in icons}
    return [
        {
            "title": capfirst(model._meta.verbose_name_plural),
            "icon": icons[label],
            "link": reverse(f"admin:{label.replace('.', '_')}_changelist"),
        }
        for label, model in models.items()
        if admin.site.get_model_admin(model).has_view_permission(request)
    ]
