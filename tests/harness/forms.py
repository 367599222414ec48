"""Sends plain HTTP requests to the admin, for tests that submit what its pages would not let a person submit."""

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

    def row(self, list_path, search, label=None):
        """Searches an admin list, and returns the path that the matching row's pages and forms start with."""
        link = rf'href="/admin/({list_path}/[^/]+/)change/[^>]*>\s*{re.escape(label or search)}\s*<'
        return re.search(link, self.get(f"{list_path}/", {"q": search}).text)[1]
