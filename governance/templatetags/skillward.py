"""The template filters that format values for the admin's pages."""

import json
import re
from collections import defaultdict
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from django import template
from django.conf import settings
from django.db.models import Model
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _
from django.utils.translation import pgettext

from policies.models import (
    BREAKER,
    DRIFT,
    HOST,
    OAUTH,
    PROVIDER,
    RAMP,
    SINGLE_SIGN_ON,
    Account,
    ApiKey,
    ClientState,
    Connection,
    Consent,
    OAuthClient,
)
from policies.rules import OBSERVED, Verdict
from skills_app.formats.durations import duration_in_words, rough_duration
from skills_app.formats.exact_numbers import dumps
from skills_app.infra import clock
from skills_app.manifests.manifest import Manifest
from skills_app.messages import phrase, translated
from skills_app.models import Call, DeliveryState, Skill, Status, Version
from skills_app.registry.reach import Reached
from skills_app.rights import Grant, ToolsetGrant
from skills_app.rules.simulation import NOT_ASKED, NOT_COVERED, NOT_MET
from skills_app.schemas.fields import fields_of, labelled_values
from skills_app.stats.comparison import Estimate, Measure

_LONG_VALUE = 300

register = template.Library()
register.filter("fields", fields_of)
register.filter("duration", duration_in_words)
register.filter("rough_duration", rough_duration)
register.filter("labelled_values", labelled_values)

_STATUS_TONES = {Status.DEV: "plain", Status.STAGING: "info", Status.ACTIVE: "good", Status.DEPRECATED: "warn"}
# Nothing reads this. It puts the values that `word` translates, and some of Unfold's text, in the translation catalog.
_WORDS = (
    *(phrase("error"), phrase("blocker"), phrase("advice"), phrase("pending"), phrase("passed")),
    *(phrase("breaking"), phrase("privilege"), phrase("other"), phrase("older"), phrase("newer"), phrase("live")),
    *(phrase("loss"), phrase("warning"), phrase("gain"), phrase("change")),
    *(phrase("call"), phrase("develop"), phrase("release")),
    *(phrase("foundation"), phrase("domain"), phrase("composite")),
    *(phrase("author"), phrase("security"), phrase("owner"), phrase("auditor"), phrase("issuer"), phrase("agent")),
    *(phrase("metrics"), phrase("directory"), phrase("admin")),
    *(phrase("True"), phrase("False"), phrase("Choose file to upload")),
)
_TONES = {
    **dict.fromkeys(("error", "breaking", "blocker", "worse", "loss"), "bad"),
    **dict.fromkeys(("privilege", "pending", "warning"), "warn"),
    **dict.fromkeys(("passed", "better", "gain"), "good"),
    "advice": "info",
}


@register.filter
def with_prefix(path: str) -> str:
    """Makes a link of a stored path. Paths are stored without the URL prefix, so that the prefix can change."""
    return f"{settings.URL_PREFIX}{path}"


@register.filter
def page_url(row: Model) -> str:
    return reverse(f"admin:{row._meta.app_label}_{row._meta.model_name}_change", args=[row.pk])


@register.filter
def form_url(row: Model, name: str) -> str:
    return reverse(f"admin:{row._meta.app_label}_{row._meta.model_name}_act", args=[row.pk, name])


@register.filter
def revoke_url(grant: Grant | ToolsetGrant) -> str:
    return (
        f"{form_url(grant.skill if isinstance(grant, Grant) else grant.toolset, 'revoke')}?{urlencode(grant.as_dict())}"
    )


@register.filter
def link(row: Model, text: str = "") -> str:
    return format_html('<a class="sw-link" href="{}">{}</a>', page_url(row), text or row)


@register.filter
def pretty(value: Any) -> str:
    return dumps(value, indent=2, ensure_ascii=False)


@register.filter
def long_values_last(value: Any) -> Any:
    """Reorders an object's members, so that a long one cannot push the others out of an approver's sight."""
    if not isinstance(value, dict):
        return value
    return dict(sorted(value.items(), key=lambda member: max(len(pretty(member)), _LONG_VALUE)))


@register.filter
def pairs(mapping: dict[str, Any]) -> list[tuple[str, Any]]:
    """Returns the mapping's items. In a template, `mapping.items` would find a key named "items" first."""
    return list(mapping.items())


@register.filter
def escape_invisible(text: str) -> str:
    """Escapes invisible and text-reversing characters, so that a reviewer sees exactly what they approve."""
    return "".join(char if char.isprintable() or char == "\n" else json.dumps(char)[1:-1] for char in text)


@register.filter
def percent(ratio: float | None) -> str:
    return "–" if ratio is None else f"{round(ratio * 100, 2):g}%"


@register.filter
def in_percent(ratio: float) -> str:
    return percent(ratio).removesuffix("%")


@register.filter
def measure_name(measure: Measure) -> str:
    names = {
        "success_rate": _("Success rate"),
        "invalid_rate": _("Invalid arguments"),
        "denied_rate": _("Denied or throttled"),
        "p50_ms": _("Median latency"),
        "p95_ms": _("p95 latency"),
    }
    return names[measure.name]


@register.filter
def estimate(found: Estimate | None, measure: Measure) -> str:
    if found is None:
        return "–"
    value, low, high = (
        "?" if number is None else f"{number:,} ms" if measure.name.endswith("_ms") else f"{number:.1%}"
        for number in (found.value, found.low, found.high)
    )
    interval = _("at least %(low)s") if found.high is None else _("%(low)s to %(high)s")
    return format_html('{} <span class="sw-quiet">({})</span>', value, interval % {"low": low, "high": high})


@register.filter
def word(value: str) -> str:
    return _(value)


@register.filter
def role_names(account: Account) -> str:
    return ", ".join(map(word, account.roles))


@register.filter
def value_badge(value: str) -> str:
    """Returns a badge with the translated value, coloured by its meaning: "error" is red and "passed" is green."""
    return badge(word(value), _TONES.get(value, "plain"))


@register.filter
def badge(text: object, tone: str = "plain") -> str:
    return format_html('<span class="sw-badge sw-{}">{}</span>', tone, text)


@register.filter
def file_url(version: Version, path: str) -> str:
    return f"{reverse('admin:skills_app_version_file', args=[version.pk])}?{urlencode({'path': path})}"


@register.filter
def status_badge(version: Version) -> str:
    share = f" {percent(version.traffic_ratio)}" if version.status == Status.ACTIVE else ""
    status = badge(f"{version.get_status_display()}{share}", _STATUS_TONES.get(Status(version.status), "bad"))
    if version.forced:
        status = format_html("{} {}", status, badge(_("forced"), "warn"))
    if version.health == "degraded" and version.status != Status.INACTIVE:
        status = format_html("{} {}", status, badge(_("degraded"), "bad"))
    return status


@register.filter
def result_badge(call: Call) -> str:
    if call.status_code is None:
        return badge(call.get_state_display(), "info")
    if call.degraded and not call.error_code:
        return badge(f"{call.status_code} {_('degraded')}", "warn")
    tone = "good" if call.status_code < 400 else "warn" if call.status_code < 500 else "bad"
    return badge(f"{call.status_code} {call.error_code or call.get_state_display()}", tone)


@register.filter
def child_badge(call: Call) -> str:
    """Marks a call that another call made."""
    if call.parent_id is None:
        return ""
    return badge(_("step %(number)s") % {"number": call.step} if call.step else _("fallback"), "info")


@register.filter
def rule_badge(recorded: str) -> str:
    verdicts = {
        Verdict.DENIED: (_("denied"), "bad"),
        Verdict.FAILED: (_("could not be evaluated"), "bad"),
        Verdict.THROTTLED: (_("throttled"), "bad"),
        Verdict.OVER_BUDGET: (_("over budget"), "bad"),
        Verdict.HELD: (_("held for approval"), "warn"),
        Verdict.COUNTED: (_("within its rate"), "good"),
        Verdict.CHARGED: (_("within budget"), "good"),
        Verdict.PROVIDED: (_("provided values"), "good"),
        Verdict.MASKED: (_("masked"), "warn"),
        Verdict.WITHHELD: (_("withheld"), "bad"),
        Verdict.CHECKED: (_("passed its checker"), "good"),
        NOT_ASKED: (_("would ask its checker"), "info"),
        NOT_MET: (_("does not apply"), "plain"),
        NOT_COVERED: (_("not covered"), "plain"),
    }
    verdict = badge(*verdicts[recorded.removeprefix(OBSERVED)])
    return format_html("{} {}", verdict, badge(_("observed"), "info")) if recorded.startswith(OBSERVED) else verdict


@register.filter
def validity_badge(row: ApiKey | Consent) -> str:
    states = {"valid": (_("valid"), "good"), "expired": (_("expired"), "warn"), "revoked": (_("revoked"), "bad")}
    state, account = row.state_at(clock.now()), row.account if isinstance(row, ApiKey) else row.agent
    return (
        badge(_("account deactivated"), "bad") if state == "valid" and not account.is_active else badge(*states[state])
    )


@register.filter
def client_badge(client: OAuthClient) -> str:
    tones = {ClientState.APPROVED: "good", ClientState.WAITING: "warn", ClientState.BLOCKED: "bad"}
    return badge(client.state.label, tones.get(client.state, "plain"))


@register.filter
def connection_badge(connection: Connection) -> str:
    if connection.state_at(clock.now()) == "valid":
        return badge(pgettext("state", "connected"), "good")
    return badge(_("must be connected again"), "warn")


@register.filter
def own_accounts(manifest: Manifest) -> str:
    """Says at which providers a version acts as its user, and with which scopes."""
    with_scopes, without = (
        _("Each user's own at %(name)s, with the scopes %(scopes)s"),
        _("Each user's own at %(name)s"),
    )
    lines = (
        [(with_scopes if scopes else without) % {"name": name, "scopes": ", ".join(scopes)}]
        for name, scopes in manifest.connections.items()
    )
    return format_html_join("", "<div>{}</div>", lines)


@register.filter
def actor_name(name: str) -> str:
    """Returns an account's name as it is, and words for the parts of Skillward that act by themselves."""
    own = {
        OAUTH.name: _("the OAuth server"),
        PROVIDER.name: _("a provider"),
        BREAKER.name: _("the circuit breaker"),
        RAMP.name: _("the ramp"),
        DRIFT.name: _("the drift check"),
        HOST.name: _("a command on the server"),
        SINGLE_SIGN_ON.name: _("single sign-on"),
    }
    return own.get(name, name)


@register.filter
def why_switched_off(skill: Skill) -> str:
    facts = {"name": actor_name(skill.switched_off_by), "time": local_time(skill.switched_off_at), "skill": skill.name}
    reason = translated(skill.switched_off_reason) or _("No reason was given.")
    return _("%(skill)s was switched off by %(name)s at %(time)s.") % facts + f" {reason}"


@register.filter
def origins_in(reach: list[Reached]) -> list[str]:
    return sorted({origin for each in reach for origin in each.origins})


@register.filter
def credentials_in(reach: list[Reached]) -> list[str]:
    return sorted({name for each in reach for name in each.credentials})


@register.filter
def values_in_words(value: Any) -> list[tuple[str, str]]:
    """Works like `labelled_values`, but puts a list's items on one line and leaves out their indexes."""
    lines = defaultdict(list)
    for name, text in labelled_values(value):
        lines[re.sub(r"\[\d+\]", "", name)].append(text)
    return [(name, ", ".join(texts)) for name, texts in lines.items()]


@register.filter
def local_time(at: datetime | None) -> str:
    return timezone.localtime(at).strftime("%Y-%m-%d %H:%M:%S %Z") if at else "–"


@register.filter
def signed_seconds(count: float) -> str:
    return f"{count:+,.1f} s" if round(count, 1) else "0 s"


@register.filter
def milliseconds(count: float | None) -> str:
    if count is None:
        return "–"
    return f"{count:,.0f} ms" if count < 10_000 else f"{count / 1000:,.1f} s"


@register.filter
def css_percent(percentage: float) -> str:
    """Formats a number from 0 to 100 as a CSS percentage."""
    return f"{percentage:.2f}%"


@register.filter
def data_point_title(point: Any) -> str:
    totals, since = point.column.totals, timezone.localtime(point.column.since)
    facts = {"calls": f"{totals.calls:,}", "rate": percent(totals.success_rate), "p95": milliseconds(totals.p95_ms)}
    return f"{since:%m-%d %H:%M} · " + _("Calls: %(calls)s. Success rate: %(rate)s. p95: %(p95)s.") % facts


@register.filter
def filter_menus(changelist: Any) -> list[tuple[Any, str, list[Any]]]:
    """Returns each list filter, with its selected choice ("" for All) and its choices."""
    menus = [(spec, list(spec.choices(changelist))) for spec in changelist.filter_specs]
    return [(spec, next((c["display"] for c in choices[1:] if c["selected"]), ""), choices) for spec, choices in menus]


@register.filter
def current_page(changelist: Any) -> Any:
    return changelist.paginator.get_page(changelist.page_num)


@register.filter
def delivery_badge(state: str) -> str:
    tones = {DeliveryState.SENT: "good", DeliveryState.PENDING: "info", DeliveryState.FAILED: "bad"}
    return badge(DeliveryState(state).label, tones[DeliveryState(state)])


def current_versions(skill: Skill) -> str:
    current = [v for v in skill.versions.all() if v.status in (Status.DEV, Status.STAGING, Status.ACTIVE)]
    rows = ((version.number, status_badge(version)) for version in current or [skill.leading_version])
    return format_html_join("", '<div class="sw-line">{} {}</div>', rows)
