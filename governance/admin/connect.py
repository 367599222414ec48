"""The Connect page, which shows the URL for people's clients, and the settings and skills of an agent with a key."""

import json
import shlex
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, urlencode

from django import forms
from django.conf import settings
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe

from governance.addresses import public_url
from governance.admin.base import signed_in
from governance.admin.fields import NamesField
from policies.models import Account, UserSource
from policies.roles import RolePermission
from skills_app.access.grants import agents
from skills_app.calls.runtime import current_snapshot
from skills_app.calls.snapshot.toolsets import ToolsetEntry
from skills_app.discovery.cards import card
from skills_app.discovery.connecting import explain_list
from skills_app.discovery.costs import cost_of, toolset_cost
from skills_app.discovery.skills import SkillQuery
from skills_app.formats.jsontext import to_json
from skills_app.models import Status, Version

_KEY = "YOUR_API_KEY"
_MAX_CARDS = 200
# The size budget in the URL. It is about 10,000 tokens of English, which any current model has room for.
_MAX_CHARS = 40_000
# With more tools than this, some clients drop tools and models choose less well, so the page warns.
_MANY_TOOLS = 40


class ConnectForm(forms.Form):
    agent = forms.ModelChoiceField(Account.objects.none(), to_field_name="name", label=_("Agent"), required=False)
    user = forms.RegexField(r"^[^\x00-\x1f\x7f]*$", label=_("End user"), max_length=200, strip=True, required=False)
    toolset = forms.ChoiceField(label=_("Only this toolset"), required=False)
    tags = NamesField(label=_("Only these tags"), required=False, widget=forms.TextInput)
    search = forms.BooleanField(label=_("Search mode: three tools, however many skills"), required=False)

    def __init__(self, toolsets: Iterable[str], **options: Any) -> None:
        super().__init__(label_suffix="", **options)
        self.fields["agent"].queryset = agents()  # type: ignore[attr-defined]
        choices = [("", "---------"), *((name, name) for name in toolsets)]
        self.fields["toolset"].choices = choices  # type: ignore[attr-defined]


def _client_configurations(url: str, headers: dict[str, str]) -> list[tuple[Any, str]]:
    """With no headers, each client signs its user in."""

    def as_json(value: Any) -> str:
        return json.dumps(value, indent=2, ensure_ascii=False)

    entry: dict[str, Any] = {"url": url} | ({"headers": headers} if headers else {})
    flags = [part for name, value in headers.items() for part in ("--header", f"{name}: {value}")]
    bridge = ["-y", "mcp-remote", url, *(["--allow-http"] if url.startswith("http:") else []), *flags]
    in_toml = ", ".join(f"{as_json(name)} = {as_json(value)}" for name, value in headers.items())
    for_codex = f"http_headers = {{ {in_toml} }}" if headers else "# Then run: codex mcp login skillward"
    return [
        ("Claude Code", shlex.join(["claude", "mcp", "add", "--transport", "http", "skillward", url, *flags])),
        ("Cursor (.cursor/mcp.json)", as_json({"mcpServers": {"skillward": entry}})),
        (
            "VS Code (.vscode/mcp.json)",
            as_json({"servers": {"skillward": {"type": "http", **entry}}}),
        ),
        ("Codex (config.toml)", f"[mcp_servers.skillward]\nurl = {as_json(url)}\n{for_codex}"),
        (
            _("Claude Desktop, and other clients that only start commands"),
            as_json({"mcpServers": {"skillward": {"command": "npx", "args": bridge}}}),
        ),
    ]


def _configurations_with_key(server: str, url: str, user: str) -> list[tuple[Any, str]]:
    # Most clients send only ASCII in a header.
    named = {"X-User-ID": user} if user.isascii() else {"X-User-ID-Encoded": quote(user, safe="")}
    for_user = f", user={user!r}" if user else ""
    return [
        *_client_configurations(url, {"Authorization": f"Bearer {_KEY}"} | (named if user else {})),
        (
            _("Python, without MCP"),
            f"from skills_app.client import Agent\n\nagent = Agent({server!r}, {_KEY!r}{for_user})\n"
            "tools = agent.tools('openai')",
        ),
    ]


def curl_line(server: str, version: Version, key: str = _KEY) -> str:
    """Returns a curl command that calls the version. A write is sent as a dry run, so pasting it is harmless."""
    manifest = version.manifest
    url = f"{server}/skills/{manifest.name}" + ("" if version.status == Status.ACTIVE else f"/{quote(version.number)}")
    headers = {"Authorization": f"Bearer {key}", "X-Skill-Context-ID": "first-try", "Content-Type": "application/json"}
    if manifest.consents_with_connections:
        headers |= {"X-User-ID": "THE_USER", "X-User-Consent-Token": "THEIR_CONSENT_TOKEN"}
    if not manifest.execution.read_only:
        headers["X-Execution-Mode"] = "dry-run"
    header_options = [("-H", f"{name}: {value}") for name, value in headers.items()]
    lines = [("curl", "-s", url), *header_options, ("-d", to_json(manifest.example_input()))]
    return " \\\n  ".join(map(shlex.join, lines))


def _mcp_url(server: str, toolset: ToolsetEntry | None, **options: str) -> str:
    options["max_chars"] = "" if toolset and toolset.max_chars else str(_MAX_CHARS)
    query = urlencode({name: value for name, value in options.items() if value}, safe=",", quote_via=quote)
    return f"{server}/mcp{f'/{toolset.name}' if toolset else ''}{f'?{query}' if query else ''}"


@require_safe
def connect(request: HttpRequest) -> HttpResponse:
    if not signed_in(request).may(RolePermission.READ_CATALOG):
        raise PermissionDenied
    snapshot = current_snapshot()
    form = ConnectForm(snapshot.toolsets, data=request.GET)
    given = form.cleaned_data if form.is_valid() else {}
    agent, user, tags = given.get("agent"), given.get("user", ""), given.get("tags", [])
    server, toolset = public_url(request), snapshot.toolsets.get(given.get("toolset", ""))
    url = _mcp_url(server, toolset, tags=",".join(tags), mode="search" if given.get("search") else "")
    header_user = user if agent is None or agent.user_source == UserSource.HEADER else ""
    context: dict[str, Any] = {
        "form": form,
        "url": url,
        "for_people": _client_configurations(url, {}),
        "toolsets": [
            (name, _mcp_url(server, each), toolset_cost(snapshot, name)) for name, each in snapshot.toolsets.items()
        ],
        "approves_clients": settings.APPROVES_CLIENTS,
        "key": _KEY,
        "configurations": _configurations_with_key(server, url, header_user),
    }
    if agent:
        versions, reasons = explain_list(snapshot, agent, user, SkillQuery(frozenset(tags), toolset=given["toolset"]))
        cost = cost_of(versions)
        context |= {
            "agent": agent,
            "count": len(versions),
            "cost": cost,
            "cards": [(version.manifest.kind, card(version.manifest)) for version in versions[:_MAX_CARDS]],
            "reasons": reasons,
            "is_long": cost.tools > _MANY_TOOLS and not given["search"],
        }
    page = {**admin.site.each_context(request), "title": _("Connect")}
    return TemplateResponse(request, "admin/skillward/connect.html", page | context)
