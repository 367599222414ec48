"""Uses the admin over HTTP as a person would, by following the links and submitting the forms on each page.

It runs no JavaScript and reads no CSS. Whatever depends on those is tested in Chromium, with `browser.py`.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urljoin

import lxml.html
import requests

from tests.harness.clients import PASSWORD

_INLINE = {"a", "b", "code", "em", "i", "small", "span", "strong", "time"}


def text_of(element):
    """Returns the element's visible text, on one line."""

    def parts(node):
        if isinstance(node.tag, str) and node.tag not in ("script", "style") and node.get("hidden") is None:
            gap = "" if node.tag in _INLINE else " "
            yield gap + (node.text or "")
            for child in node:
                yield from parts(child)
                yield child.tail or ""
            yield gap

    return " ".join("".join(parts(element)).split())


def _name_of(element):
    """Returns the name that a screen reader gives a link or a button."""
    icons = {text_of(icon) for icon in element.cssselect(".material-symbols-outlined, [aria-hidden=true]")}
    return element.get("aria-label") or " ".join(word for word in text_of(element).split() if word not in icons)


class Page:
    """One person's browser tab. A reply of 500 or more fails the test."""

    def __init__(self, url, language="en-US"):
        self.url, self.http = url, requests.Session()
        self.http.trust_env = False
        self.http.headers["Accept-Language"] = language

    def _load(self, response):
        assert response.status_code < 500, f"{response.status_code} {response.url}"
        self.url, self.status, self.source, self._files = response.url, response.status_code, response.text, {}
        self.root = lxml.html.document_fromstring(self.source)
        return self

    def fetch(self, path):
        """Returns the response to a GET, such as a download or a page fragment, without leaving the current page."""
        return self.http.get(urljoin(self.url, path), timeout=90)

    def goto(self, path):
        return self._load(self.fetch(path))

    def reload(self):
        return self.goto(self.url)

    def all(self, selector):
        return self.root.cssselect(selector)

    def one(self, selector):
        found = self.all(selector)
        assert found, f"Nothing on {self.url} matches {selector}."
        return found[0]

    def text(self, selector="#main"):
        return text_of(self.one(selector))

    def shows(self, *texts):
        shown = self.text()
        assert [text for text in texts if text not in shown] == [], shown

    def field(self, name_or_label):
        """Returns the control with this name, the checkbox with this value, or the control whose label starts so."""
        named = "//*[@id='main']//*[@name=$it or @aria-label=$it or (@type='checkbox' and @value=$it)]"
        if found := self.root.xpath(named, it=name_or_label):
            return found[0]
        labels = [label for label in self.all("#main label") if text_of(label).startswith(name_or_label)]
        assert labels, f"{self.url} has no field {name_or_label}."
        label = min(labels, key=lambda each: len(text_of(each)))
        return label.for_element if label.get("for") else label.cssselect("input")[0]

    def fill(self, /, **values):
        """Fills in fields by name or label. For a <select>, give the option's text or its value."""
        for name, value in values.items():
            field = self.field(name)
            if field.tag == "select":
                value = {text_of(option): option.get("value") for option in field.iter("option")}.get(value, value)
            field.value = value

    def check(self, label, checked=True):
        field = self.field(label)
        if field.type == "radio":
            for other in self.root.xpath("//input[@name=$name]", name=field.name):
                other.checked = False
        field.checked = checked

    def attach(self, name, filename, content):
        assert self.field(name).type == "file"
        self._files[name] = filename, content

    def controls(self, name, within="#main"):
        """Returns the links and buttons with this name."""
        return [each for each in self.one(within).cssselect("a[href], button") if _name_of(each) == name]

    def press(self, name, within="#main", times=1):
        found = self.controls(name, within)
        assert found, f"{self.url} offers no {name!r}. It says: {self.text(within)}"
        self.click(found[0], times)

    def confirm(self, name, *consequences):
        """Presses the button, reads that nothing has changed yet and what would, and presses it again."""
        self.press(name)
        self.shows("Nothing has been changed yet.", *consequences)
        self.press(name)

    def click(self, control, times=1):
        control = self.one(control) if isinstance(control, str) else control
        if control.tag == "a":
            return self.goto(control.get("href"))
        assert control.get("disabled") is None
        form = self.one(f"#{control.get('form')}") if control.get("form") else next(control.iterancestors("form"))
        values = form.form_values() + ([(control.get("name"), control.get("value"))] if control.get("name") else [])
        url = urljoin(self.url, control.get("formaction") or form.get("action"))
        if form.method == "GET":
            return self._load(self.http.get(url.partition("?")[0], params=values, timeout=90))
        assert not self._files or form.get("enctype") == "multipart/form-data"
        # Browsers send each line break in a text as CRLF.
        values = [(name, re.sub(r"\r?\n", "\r\n", value or "")) for name, value in values]
        self._send = partial(self.http.post, url, values, files=self._files, timeout=90)
        with ThreadPoolExecutor(times) as pool:
            responses = list(pool.map(lambda _: self._send(), range(times)))
        return self._load(responses[-1])

    def send_again(self):
        """Repeats the last POST, as a reload of its result does."""
        return self._load(self._send())

    def download(self, name):
        (link,) = self.controls(name)
        response = self.fetch(link.get("href"))
        assert response.headers["Content-Disposition"].startswith("attachment")
        return response.content

    def open_row(self, model, search, link=None):
        self.open_in(f"skills_app/{model}", search, link)

    def open_version(self, name, number="1.0.0"):
        self.open_row("version", name, f"{name}@{number}")

    def open_call(self, call_id):
        return self.goto(f"/admin/skills_app/call/{call_id}/change/")

    def open_in(self, section, search, link=None):
        """Searches an admin list, such as policies/rule, and opens the matching row's page."""
        self.goto(f"/admin/{section}/?q={search}").press(link or search)

    def listed(self):
        """Returns the text of each row of the list that the page shows."""
        return [text_of(row) for row in self.all("#result_list tbody tr")]

    def upload(self, text, **schemas):
        self.attach("yaml", "skill.yaml", text.encode())
        for part, path in schemas.items():
            self.attach(part, path.name, path.read_bytes())
        self.press("Register")


def visit(account, at="/", language="en-US", password=PASSWORD):
    """Signs the account in, and returns the page that it lands on."""
    page = Page(account.url, language).goto(at)
    page.fill(username=account.name, password=password)
    return page.click("#main button[type=submit]")
