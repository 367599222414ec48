"""Finds accessibility problems and untranslated English on an admin page."""

import gettext
import re
from functools import cache
from importlib.resources import files

from skills_app.messages import CATALOGS

_AXE = (files("axe_playwright_python") / "axe.min.js").read_text(encoding="utf-8")
_FINDINGS = """async ([only, part]) => {
  const options = {resultTypes: ["violations"], preload: false, ...(only && {runOnly: [only]})};
  return (await axe.run(part, options)).violations
    .filter(({impact}) => ["serious", "critical"].includes(impact))
    .map(({id, nodes}) => `${id}: ${nodes[0].html.slice(0, 200)} ${nodes[0].any[0]?.message ?? ""}`);
}"""
# These elements are never translated: code, icons, and text that is shown as it was recorded.
_NOT_PROSE = "code, pre, script, style, textarea, body [lang=en], [data-recorded], .material-symbols-outlined"
_WORDS = re.compile(r"(?<![\w@/.:=-])[A-Za-z][a-z']+(?: [a-z']+)*(?![\w@/:=-]|\.\w)", re.ASCII)


def axe_findings(page, only=None, part="html"):
    if not page.evaluate("'axe' in window"):
        page.evaluate(_AXE)
    return page.evaluate(_FINDINGS, [only, part])


@cache
def _kept_in_chinese():
    return " ".join(gettext.translation("django", CATALOGS, ["zh_Hans"])._catalog.values())


def _texts(root):
    skipped = {part for element in root.cssselect(_NOT_PROSE) for part in element.iter()}
    texts = root.xpath("//title/text() | //@title | //@aria-label | //@alt | //@data-label")
    for element in root.body.iter("*"):
        # A template's content is not on the page.
        if element not in skipped and not element.xpath("ancestor-or-self::template"):
            texts += element.xpath("text()")
    return {text.strip() for text in texts}


def untranslated(root, data):
    """Returns the texts with English words, except words in `data` and words that the Chinese translations keep."""
    found, known = [], re.compile(rf"(?<![A-Za-z])({'|'.join(map(re.escape, data))})(?![A-Za-z])")
    for text in _texts(root):
        text = known.sub("", text)
        is_chinese = re.search("[一-鿿]", text)
        if any(not is_chinese or words not in _kept_in_chinese() for words in _WORDS.findall(text)):
            found.append(text)
    return found
