"""Each role follows the admin's links to every kind of page, in both languages and both themes."""

import re
from collections import defaultdict
from urllib.parse import urlsplit

import pytest

from tests.conftest import serving
from tests.harness.browser import snap
from tests.harness.forms import Session
from tests.harness.inspection import axe_findings, untranslated
from tests.harness.showcase import MARKUP, Showcase

pytestmark = pytest.mark.same_when_scaled

ROLES = ["admin", "security", "owner", "author", "auditor"]
NAMES = [MARKUP, MARKUP[:20], "Skillward", "root", "ms", "English", "Slack", "Schema", "city", "zip", "first", "Quiet"]
NAMES += ["Claude Code", "Cursor (.cursor/mcp.json)", "VS Code (.vscode/mcp.json)", "Codex", "Read 1", "standard"]
# The built-in skills' own texts, and what records hold.
NAMES += ["foundation", "calculate", "Calculate", "Parse JSON", "Summarize text"]
NAMES += ["A test", "Imported from", "made on the host"]
_LINKS = "[...document.querySelectorAll('a[href]')].map((link) => link.pathname + link.search)"
# What decides axe's verdict on each element: its kind, its ancestors', and whether it has a name.
_SHAPES = """() => {
  const shape = (at) => at.id !== "main" ? `${shape(at.parentElement)} ${at.tagName}.${at.getAttribute("class")}` : "";
  const parts = (at) => [shape(at), at.getAttributeNames(), at.getAttribute("name"), !at.textContent.trim()];
  return [...new Set([...document.querySelectorAll("#main *")].map((at) => parts(at).join()))];
}"""


@pytest.fixture(scope="module")
def showcase(tmp_path_factory, postgres, upstream):
    with serving(tmp_path_factory.mktemp("showcase"), postgres, upstream) as server:
        admin = Session(server.admin)
        channel = {"name": MARKUP, "kind": "slack", "url": upstream.route().url, "language": "en", "enabled": "on"}
        admin.post("skills_app/channel/add/", channel | {"alert_kinds": ["breaker", "review"]})
        showcase = Showcase(server, upstream)
        rows = [admin.row("skills_app/version", version.name, str(version)) for version in showcase.versions]
        rows += [admin.row("skills_app/rollout", name) for name in ("weather_1", "ramping_1", "mcp_1_tool_1")]
        rows += [admin.row("skills_app/skill", name) for name in ("weather_1", "flow_1", "refusing_1", "stopped_1")]
        rows += [admin.row("policies/rule", name) for name in (showcase.rule, showcase.observing)]
        rows += [f"skills_app/call/{call_id}/" for call_id in showcase.calls.values()]
        rows += [f"skills_app/import/{batch}/" for batch in showcase.imports]
        # Those that the first link of their kind would not lead to.
        showcase.pages = [f"/admin/{row}change/" for row in rows]
        showcase.inspected = defaultdict(set)
        yield showcase
        assert "Traceback" not in server.deployment.logs()


def kind_of(path):
    return re.sub(r"/(\d+|[0-9a-f-]{36})/", "/*/", urlsplit(path).path)


def inspect(page, language, showcase):
    """Axe takes a second, so it is spared a page all of whose elements it has seen on that kind of page."""
    problems = ["markup"] if page.locator("img[src=x]").count() else []
    shapes, inspected = set(page.evaluate(_SHAPES)), showcase.inspected[kind_of(page.url)]
    is_new = not shapes <= inspected
    inspected |= shapes
    # The sidebar is the same on every page.
    part = "html" if page.url.endswith("/admin/") else "#main"
    for theme in ("light", "dark"):
        page.evaluate("(theme) => document.documentElement.className = theme", theme)
        if is_new:
            problems += axe_findings(page, "color-contrast" if theme == "dark" else None, part)
        snap(page, "-".join([language, theme, *re.findall(r"\w+", urlsplit(page.url).path)])[:80])
    if language == "zh-CN":
        problems += untranslated(page, NAMES)
    return problems


@pytest.mark.parametrize("language", ["en-US", "zh-CN"])
@pytest.mark.parametrize("role", ROLES)
def test_every_page_is_accessible_translated_and_shows_markup_as_text(showcase, browse, role, language):
    server = showcase.server
    account = server.account(role, signs_in=True) if role == "auditor" else getattr(server, role)
    page = browse(account, locale=language, reduced_motion="reduce")
    queue, problems = [*(showcase.pages if role == "admin" else showcase.pages[:4]), "/admin/"], {}
    seen = set(map(kind_of, queue))
    for path in queue:
        assert page.goto(path).status == 200, path
        for problem in inspect(page, language, showcase):
            problems.setdefault(problem, path)
        for link in page.evaluate(_LINKS):
            if kind_of(link) not in seen and not re.search("/download/|/manifest/|^/api/", link):
                seen.add(kind_of(link))
                queue.append(link)
    assert problems == {}, "\n".join(f"{path} {problem}" for problem, path in problems.items())
    if role == "admin":
        assert set(server.deployment.inside("forms_with_pages")) - seen == set()
