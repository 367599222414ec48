"""Drives the admin in Chromium. If SCREENSHOTS names a folder, `snap` saves screenshots there."""

import os

from playwright.sync_api import expect

from tests.harness.clients import PASSWORD

SCREENSHOTS = os.environ.get("SCREENSHOTS")
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True}

expect.set_options(timeout=30_000)


class Browser:
    def __init__(self, chromium):
        self._chromium, self._contexts, self._problems = chromium, [], []
        # The origins of other servers that the test has started, and that a page may send its person to.
        self.may_visit = ()

    def open(self, url, **options):
        options = {"viewport": {"width": 1360, "height": 860}} | options
        self._contexts.append(self._chromium.new_context(base_url=url, **options))
        page = self._contexts[-1].new_page()
        page.on("pageerror", lambda error: self._problems.append(str(error)))
        page.on("dialog", lambda dialog: (self._problems.append("A script ran."), dialog.dismiss()))
        page.on("request", lambda request: self._check_request(request, url))
        page.on("response", self._check_response)
        page.on("console", self._check_console)
        return page

    def __call__(self, account, password=PASSWORD, at="/", **options):
        page = self.open(account.url, **options)
        page.goto(at)
        page.fill("[name=username]", account.name)
        page.fill("[name=password]", password)
        with page.expect_navigation():
            page.click("button[type=submit]")
        return page

    def _check_console(self, message):
        # Chromium also logs each 4xx response as an error, and tests cause those on purpose.
        if message.type == "error" and "responded with a status of 4" not in message.text:
            self._problems.append(f"{message.text} at {message.location['url']}")

    def _check_request(self, request, origin):
        if not request.url.startswith((origin, "data:", *self.may_visit)):
            self._problems.append(f"An outside request: {request.url}")

    def _check_response(self, response):
        if response.status >= 500 or (response.status >= 400 and "/static/" in response.url):
            self._problems.append(f"{response.status} {response.url}")

    def close(self):
        for context in self._contexts:
            context.close()
        return self._problems


def press(page, name):
    """Follows the link or presses the button with this name, and waits for the next page."""
    main = page.locator("#main")
    with page.expect_navigation():
        main.get_by_role("button", name=name, exact=True).or_(
            main.get_by_role("link", name=name, exact=True)
        ).first.click()


def open_row(page, model, search, link=None):
    """Searches the admin list of a skills_app model, and opens the matching row's page."""
    page.goto(f"/admin/skills_app/{model}/?q={search}")
    press(page, link or search)


def shows(page, *texts):
    for text in texts:
        expect(page.locator("#main")).to_contain_text(text, use_inner_text=True)


def snap(page, name):
    if SCREENSHOTS:
        page.screenshot(path=f"{SCREENSHOTS}/{name}.png", full_page=True)


def tab_to(page, selector):
    for _ in range(120):
        page.keyboard.press("Tab")
        if page.evaluate("(selector) => document.activeElement.matches(selector)", selector):
            return
    raise AssertionError(f"The keyboard does not reach {selector}.")


def enter(page, selector):
    tab_to(page, selector)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")
