"""The admin over plain HTTP, for tests that send what its pages do not offer."""

import re

import requests

from tests.harness.clients import PASSWORD


class Session:
    def __init__(self, account):
        self.url, self.http = account.url, requests.Session()
        self.http.trust_env = False
        self.get("login/")
        self.post("login/", {"username": account.name, "password": PASSWORD})

    def get(self, path, query=None):
        return self.http.get(f"{self.url}/admin/{path}", params=query, allow_redirects=False, timeout=90)

    def post(self, path, fields, files=None):
        fields = {**fields, "csrfmiddlewaretoken": self.http.cookies["csrftoken"]}
        return self.http.post(f"{self.url}/admin/{path}", data=fields, files=files, allow_redirects=False, timeout=90)

    def row(self, screen, search, label=None):
        """The path under which the pages and forms of a listed row are."""
        link = rf'href="/admin/({screen}/[^/]+/)change/[^>]*>\s*{re.escape(label or search)}\s*<'
        return re.search(link, self.get(f"{screen}/", {"q": search}).text)[1]
