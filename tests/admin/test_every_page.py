"""Each role follows the admin's links to every kind of page, in both languages and both themes."""

import re
from urllib.parse import urlsplit

import pytest

from tests.harness.browser import SCREENSHOTS, snap
from tests.harness.crawling import ROLES, crawl, crawlable_showcase, kind_of
from tests.harness.inspection import axe_findings, untranslated
from tests.harness.pages import visit
from tests.harness.showcase import MARKUP

pytestmark = pytest.mark.slow

NAMES = [MARKUP, MARKUP[:20], "Skillward", "root", "ms", "English", "Slack", "Schema", "city", "zip", "first", "Quiet"]
NAMES += ["Claude Code", "Cursor (.cursor/mcp.json)", "VS Code (.vscode/mcp.json)", "Codex", "Read 1", "standard"]
# The built-in skills' own texts, and what records hold.
NAMES += ["foundation", "calculate", "Calculate", "Parse JSON", "Summarize text"]
NAMES += ["A test", "Imported from", "made on the host"]


@pytest.fixture(scope="module")
def showcase(servers, postgres, upstream):
    with servers.serving(postgres) as server:
        showcase = crawlable_showcase(server, upstream)
        yield showcase
        assert "Traceback" not in server.deployment.logs()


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
