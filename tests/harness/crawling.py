"""Follows the admin's links to one page of every kind."""

import re
from urllib.parse import urljoin, urlsplit

from tests.harness.forms import Session
from tests.harness.pages import visit
from tests.harness.showcase import MARKUP, Showcase

ROLES = ["admin", "security", "owner", "author", "auditor"]


def crawlable_showcase(server, upstream):
    admin, slack = Session(server.admin), upstream.route()
    channel = {"name": MARKUP, "kind": "slack", "url": slack.url, "language": "en", "enabled": "on"}
    admin.post("skills_app/channel/add/", channel | {"alert_kinds": ["breaker", "review"]})
    showcase = Showcase(server, upstream)
    showcase.channel = slack
    rows = [admin.row("skills_app/version", version.name, str(version)) for version in showcase.versions]
    rows += [admin.row("skills_app/rollout", name) for name in ("weather_1", "ramping_1", "mcp_1_tool_1", "package-1")]
    skills = ("weather_1", "flow_1", "refusing_1", "stopped_1", "loose_1", "failing_1", "broken_1", "package-1")
    rows += [admin.row("skills_app/skill", name) for name in skills]
    rows += [admin.row("policies/rule", name) for name in (showcase.rule, showcase.observing, *showcase.result_rules)]
    rows.append(admin.row("policies/detector", "kind_1"))
    rows += [admin.row("policies/account", each.name) for each in (server.agent, showcase.person)]
    rows += [admin.row("policies/provider", name) for name in showcase.providers]
    rows.append(admin.row("policies/destination", upstream.origin))
    rows += [f"policies/oauthclient/{client}/" for client in showcase.clients]
    rows += [f"skills_app/call/{call_id}/" for call_id in showcase.calls.values()]
    rows += [f"skills_app/import/{batch}/" for batch in showcase.imports]
    # Those that the first link of their kind would not lead to.
    showcase.pages = [f"/admin/{row}change/" for row in rows]
    # The editor's form has a button in place of a link to this tab.
    showcase.pages += [f"/admin/{rows[0]}yaml/"]
    showcase.people = {role: getattr(server, role) for role in ROLES[:-1]}
    showcase.people["auditor"] = server.account("auditor", signs_in=True)
    return showcase


def kind_of(path):
    path = re.sub(r"(?<=^/me/connections/)[^/]+", "*", urlsplit(path).path)
    return re.sub(r"/(\d+|[0-9a-f-]{36})/", "/*/", path)


def crawl(showcase, role, language):
    """Signs in, and gives one page of each kind that links lead to."""
    page = visit(showcase.people[role], language=language)
    return follow_links(page, [*(showcase.pages if role == "admin" else showcase.pages[:4]), "/admin/"])


def follow_links(page, queue):
    """Opens the paths in the queue, and then one page of each other kind that links lead to."""
    seen = set(map(kind_of, queue))
    for path in queue:
        assert page.goto(path).status == 200, path
        yield path, page
        for link in page.root.xpath("//a/@href"):
            link = urlsplit(urljoin(page.url, link))._replace(scheme="", netloc="", fragment="").geturl()
            if kind_of(link) not in seen and not re.search("/download/|/manifest/|/api/|/oidc/", link):
                seen.add(kind_of(link))
                queue.append(link)


def every_page(showcase):
    """Returns the path of one page of each kind, and of the parts that the rollout page asks for."""
    paths = [path for path, _ in crawl(showcase, "admin", "en-US")]
    rollout = next(path for path in paths if kind_of(path).endswith("/rollout/*/change/")).removesuffix("change/")
    return [*paths, f"{rollout}live/", f"{rollout}route/?user=user_1"]
