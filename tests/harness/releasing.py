"""Takes versions through reviews and statuses with the API, without forcing a release."""

from dataclasses import dataclass

from tests.harness.clients import manifest, reading


@dataclass
class ReleaseHelper:
    server: object
    name: str
    number: str
    digest: str

    def __str__(self):
        return f"{self.name}@{self.number}"

    @property
    def path(self):
        return f"/skills/{self.name}/versions/{self.number}"

    def read(self, part="", **query):
        return self.server.admin.get(self.path + part, **query)

    def findings(self, severity=None):
        return [finding["code"] for finding in self.read()["findings"] if severity in (None, finding["severity"])]

    def review(self, account, role, decision="approve", **fields):
        body = {"role": role, "decision": decision, "digest": self.digest, **fields}
        return account.api("POST", f"{self.path}/reviews", body)

    def move(self, account, status, **fields):
        return account.api("POST", f"{self.path}/status", {"status": status, **fields})

    def _done(self, response):
        assert response.ok, response.text
        return self

    def secured(self):
        return self._done(self.review(self.server.security, "security"))

    def staged(self):
        return self._done(self.secured().move(self.server.author, "staging"))

    def approved(self):
        return self._done(self.staged().review(self.server.owner, "owner"))

    def active(self, **fields):
        return self._done(
            self.approved().move(self.server.owner, "active", waive_traffic=True, reason="Quiet.", **fields)
        )

    def rollout(self, **change):
        return self.server.owner.do("PATCH" if change else "GET", f"/skills/{self.name}/rollout", change or None)

    def events(self):
        """Returns the version's audit events, oldest first."""
        return self.server.admin.get("/events", target=str(self))["results"][::-1]


def releasable(url, name=None, **fields):
    """Returns a manifest that has no blocker."""
    return manifest(name, **{"security_requirements": [], "execution": reading(url), **fields})


def two_active(server, upstream, *replies, **fields):
    """Releases two versions of one skill, and returns the newer version, which no user gets yet."""
    older = draft(server, upstream.route().url).active()
    return draft(server, upstream.route(*replies).url, older.name, version="1.1.0", **fields).active()


def draft(server, url, name=None, author=None, **fields):
    registered = (author or server.author).do("POST", "/skills", releasable(url, name, **fields))
    server.grant(registered["name"])
    return ReleaseHelper(server, registered["name"], registered["version"], registered["digest"])
