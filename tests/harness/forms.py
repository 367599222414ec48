"""Sends plain HTTP requests to the admin, for tests that submit what its pages would not let a person submit."""

import re
import secrets

import lxml.html
import requests

from tests.harness.clients import PASSWORD


def hidden_inputs(source):
    """Returns the inputs of the page's last form that say what the form showed, and what has been confirmed."""
    inputs = lxml.html.document_fromstring(source).cssselect("#main [name=seen], #main [name=confirmed]")
    return {each.name: each.value for each in inputs}


class Session:
    def __init__(self, account):
        self.url, self.http = account.url, requests.Session()
        self.http.trust_env = False
        self.get("login/")
        self.post("login/", {"username": account.name, "password": PASSWORD})

    def get(self, path, query=None):
        return self.http.get(f"{self.url}/admin/{path}", params=query, allow_redirects=False, timeout=90)

    def post(self, path, fields, files=None):
        """Sends the fields, and sends them again if the reply only asks for that, as a person would."""
        hidden = {}
        for _ in range(3):
            response = self.post_once(path, hidden | fields, files)
            if response.status_code != 409 or "data-send-again" not in response.text:
                break
            hidden = hidden_inputs(response.text)
        return response

    def post_once(self, path, fields, files=None):
        fields = {
            "submission": secrets.token_urlsafe(24),
            **fields,
            "csrfmiddlewaretoken": self.http.cookies["csrftoken"],
        }
        return self.http.post(f"{self.url}/admin/{path}", data=fields, files=files, allow_redirects=False, timeout=90)

    def row(self, list_path, search, label=None):
        """Searches an admin list, and returns the path that the matching row's pages and forms start with."""
        link = rf'href="/admin/({list_path}/[^/]+/)change/[^>]*>\s*{re.escape(label or search)}\s*<'
        return re.search(link, self.get(f"{list_path}/", {"q": search}).text)[1]
