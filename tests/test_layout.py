"""What keeps the tree easy to find one's way in. import-linter checks the order of its imports."""

import ast
import re
from collections import Counter, defaultdict

import pytest

from tests.harness.commands import ROOT

SOURCE = ("governance", "policies", "skills_app")
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def files_in(*folders):
    found = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return [path for path in found if path.is_file() and "__pycache__" not in path.parts]


def test_no_folder_has_over_25_files():
    files = files_in(*SOURCE, "templates", "tests", "benchmarks", "docs")
    counts = Counter(path.parent for path in files if path.parent.name != "migrations")
    assert {folder: count for folder, count in counts.items() if count > 25} == {}


def test_no_two_classes_share_a_name():
    places = defaultdict(list)
    for path in files_in(*SOURCE, "tests", "benchmarks"):
        for node in ast.parse(path.read_text()).body if path.suffix == ".py" else ():
            if isinstance(node, ast.ClassDef) and not node.name.startswith("Test"):
                places[node.name.lstrip("_")].append(path)
    # Django finds these two by their names.
    assert {name for name, paths in places.items() if len(paths) > 1} == {"Command", "Migration"}


def prose_of(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text())


def anchors_in(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_each_link_between_the_docs_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", prose_of(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_in(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("page", ["architecture.md", "development.md"])
def test_each_path_and_identifier_in_the_developers_pages_exists(page):
    named = set(re.findall(r"`((?:\w+/)+[\w.]*)`", (ROOT / "docs" / page).read_text()))
    starts = [ROOT, ROOT / "skills_app", ROOT / "skills_app/calls"]
    in_test_data = {"bfcl/", "openapi/"}
    assert {path for path in named - in_test_data if not any((start / path).exists() for start in starts)} == set()

    code = [path for path in files_in(*SOURCE, "tests", "benchmarks") if path.suffix == ".py"]
    words = set(re.findall(r"\w+", " ".join(path.read_text() for path in [*code, ROOT / "Makefile"])))
    assert set(re.findall(r"`(\w+)`", prose_of(ROOT / "docs" / page))) - words == set()
