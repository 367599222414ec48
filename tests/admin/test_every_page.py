"""Each role follows the admin's links to every kind of page, in both languages and both themes."""

import re
from urllib.parse import urljoin, urlsplit

import pytest

from tests.harness.browser import SCREENSHOTS, snap
from tests.harness.forms import Session
from tests.harness.inspection import axe_findings, untranslated
from tests.harness.pages import visit
from tests.harness.showcase import MARKUP, Showcase

pytestmark = pytest.mark.slow

ROLES = ["admin", "security", "owner", "author", "auditor"]
NAMES = [MARKUP, MARKUP[:20], "Skillward", "root", "ms", "English", "Slack", "Schema", "city", "zip", "first", "Quiet"]
NAMES += ["Claude Code", "Cursor (.cursor/mcp.json)", "VS Code (.vscode/mcp.json)", "Codex", "Read 1", "standard"]
# The built-in skills' own texts, and what records hold.
NAMES += ["foundation", "calculate", "Calculate", "Parse JSON", "Summarize text"]
NAMES += ["A test", "Imported from", "made on the host"]


@pytest.fixture(scope="module")
def showcase(servers, postgres, upstream):
    with servers.serving(postgres) as server:
        admin = Session(server.admin)
        channel = {"name": MARKUP, "kind": "slack", "url": upstream.route().url, "language": "en", "enabled": "on"}
        admin.post("skills_app/channel/add/", channel | {"alert_kinds": ["breaker", "review"]})
        showcase = Showcase(server, upstream)
        rows = [admin.row("skills_app/version", version.name, str(version)) for version in showcase.versions]
        rows += [admin.row("skills_app/rollout", name) for name in ("weather_1", "ramping_1", "mcp_1_tool_1")]
        skills = ("weather_1", "flow_1", "refusing_1", "stopped_1", "loose_1")
        rows += [admin.row("skills_app/skill", name) for name in skills]
        rows += [admin.row("policies/rule", name) for name in (showcase.rule, showcase.observing)]
        rows += [f"skills_app/call/{call_id}/" for call_id in showcase.calls.values()]
        rows += [f"skills_app/import/{batch}/" for batch in showcase.imports]
        # Those that the first link of their kind would not lead to.
        showcase.pages = [f"/admin/{row}change/" for row in rows]
        showcase.people = {role: getattr(server, role) for role in ROLES[:-1]}
        showcase.people["auditor"] = server.account("auditor", signs_in=True)
        yield showcase
        assert "Traceback" not in server.deployment.logs()


def kind_of(path):
    return re.sub(r"/(\d+|[0-9a-f-]{36})/", "/*/", urlsplit(path).path)


def crawl(showcase, role, language):
    """Signs in, and gives one page of each kind that links lead to."""
    page = visit(showcase.people[role], language=language)
    queue = [*(showcase.pages if role == "admin" else showcase.pages[:4]), "/admin/"]
    seen = set(map(kind_of, queue))
    for path in queue:
        assert page.goto(path).status == 200, path
        yield path, page
        for link in page.root.xpath("//a/@href"):
            link = urlsplit(urljoin(page.url, link))._replace(scheme="", netloc="", fragment="").geturl()
            if kind_of(link) not in seen and not re.search("/download/|/manifest/|^/api/", link):
                seen.add(kind_of(link))
                queue.append(link)


def shapes_in(page):
    """What decides axe's verdict on each element: its kind, its ancestors', and whether it has a name."""

    def below(element, ancestors):
        for child in element.iterchildren("*"):
            shape = f"{ancestors} {child.tag}.{child.get('class')}"
            yield shape, *child.attrib, child.get("name"), bool(child.text_content().strip())
            yield from below(child, shape)

    return set(below(page.one("#main"), ""))


def read_in_chinese(showcase, role):
    """Returns the kinds of page that the role came to."""
    problems, kinds = {}, set()
    for path, page in crawl(showcase, role, "zh-CN"):
        kinds.add(kind_of(path))
        for problem in ["markup"] * len(page.all("img[src=x]")) + untranslated(page.root, NAMES):
            problems.setdefault(problem, path)
    assert problems == {}
    return kinds


@pytest.mark.both_modes
def test_an_admin_reaches_every_page_and_each_is_translated_and_shows_markup_as_text(showcase):
    pages = set(showcase.server.deployment.inside("forms_with_pages"))
    assert pages - read_in_chinese(showcase, "admin") == set()
    page = visit(showcase.server.admin)
    assert {page.goto(f"{path}?q=1").status for path in pages if path.count("/") == 4} == {200}


@pytest.mark.parametrize("role", ROLES[1:])
def test_each_link_that_another_role_is_offered_opens_and_is_translated(showcase, role):
    assert "/admin/skills_app/version/*/change/" in read_in_chinese(showcase, role)


@pytest.mark.parametrize("language", ["en-US", "zh-CN"] if SCREENSHOTS else ["en-US"])
def test_every_page_is_accessible_in_both_themes(showcase, browse, language):
    """Chromium opens each kind of page. Axe takes a second, so it is spared a page with no new kind of element."""
    problems, opened, inspected = {}, set(), set()
    for role in ROLES:
        tab = browse(showcase.people[role], locale=language, reduced_motion="reduce")
        for path, page in crawl(showcase, role, language):
            assert page.all("img[src=x]") == [], path
            new = shapes_in(page) - inspected
            if kind_of(path) in opened and not new:
                continue
            opened.add(kind_of(path))
            inspected |= new
            tab.goto(path)
            # The sidebar is the same on every page.
            part = "html" if path == "/admin/" else "#main"
            for theme, only in (("light", None), ("dark", "color-contrast")):
                tab.evaluate("(theme) => document.documentElement.className = theme", theme)
                for problem in axe_findings(tab, only, part) if new else ():
                    problems.setdefault(problem, path)
                snap(tab, "-".join([language, theme, role, *re.findall(r"\w+", urlsplit(path).path)])[:80])
    assert problems == {}
