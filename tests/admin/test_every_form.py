"""Every form of the admin acts once for each time that it is shown, keeps its entries, and notices a conflict."""

import json
from urllib.parse import urljoin, urlsplit

import lxml.html
import pytest

from tests.access.actions import ACTIONS, TICKED
from tests.access.scenes import CHANNEL, SECTIONS, Cast, Scene
from tests.harness.pages import text_of
from tests.packages.samples import new_name, package, zipped

pytestmark = pytest.mark.slow

_RULE = {"name": "{new}", "skills": "{name}"}
_SKILL = {"name": "{new}", "description": "A skill.", "endpoint": "{url}", "effect": "reads", "step": "save"}
# The scene and the entries of each form. Those of ACTIONS have a route in the API too.
FORMS = {action.form: (action.scene, action.fields or action.body) for action in ACTIONS.values() if action.form}
FORMS |= {
    "account/do/agent": ("nothing", {"name": "{new}"}),
    "channel/add": ("unsaved_channel", CHANNEL),
    "channel/edit": ("channel", {"name": "{new} again", "url": "{url}/again"}),
    "channel/test": ("channel", {}),
    "channel/delete": ("channel", {}),
    "import/do/mcp": ("mcp_server", {"url": "{url}", "name_prefix": "{new}"}),
    "import/activate": ("imported", {"force": "on", "reason": "Urgent.", **TICKED}),
    "provider/do/mcp": ("protected_server", {"name": "{new}", "mcp_url": "{url}"}),
    "provider/register": ("discovered_provider", {}),
    "rule/observe": ("enforced_rule", {}),
    "rule/do/working-hours": ("dev", _RULE),
    "rule/do/forbidden-values": ("dev", _RULE | {"field": "country", "forbidden": "KP"}),
    "rule/do/consented-recipients": ("dev", _RULE),
    "rule/do/daily-spend": ("dev", _RULE | {"field": "price", "max": 5}),
    "rule/do/premium-only": ("dev", _RULE),
    "rule/do/proven-user": ("dev", _RULE),
    "rule/do/approval-above": ("dev", _RULE | {"field": "price", "threshold": 5}),
    "rule/do/no-write-after-read": ("dev", _RULE | {"sensitive_skills": "{name}"}),
    "rule/do/mask-personal-data": ("dev", _RULE),
    "rule/do/mask-fields": ("dev", _RULE | {"masked_fields": "salary"}),
    "rule/do/withhold-hidden-text": ("dev", _RULE),
    "rule/do/no-write-after-personal-data": ("dev", _RULE),
    "skill/do/new": ("unsaved_channel", _SKILL),
    "skill/do/yaml": ("typed_skill", {"text": "{yaml}", "step": "save"}),
    "skill/do/package": ("nothing", {"version": "2.0.0"}),
    "version/revise": ("active", {"title": "Another title", "step": "save"}),
    "version/yaml": ("typed_version", {"text": "{yaml}", "step": "save"}),
    "version/try": ("active", {"user": "{id}"}),
}
# These only look something up, so they may be sent any number of times.
_LOOKUPS = {"rule/do/simulate", "rule/replay", "detector/do/try"}
# These store nothing that depends on how their subject was shown.
_WITHOUT_CONFLICTS = {"version/try", "version/checks", "channel/test", "import/apply", *_LOOKUPS}
# A scheduled job may raise the other kinds of alert at any moment.
_TABLES = ("policies_auditevent", "skills_app_call", "skills_app_import", "skills_app_alert WHERE kind = 'test'")


@pytest.fixture(scope="module")
def shared_server(servers, postgres):
    with servers.serving(postgres, job_speedup=1) as started:
        yield started


@pytest.fixture(scope="module")
def cast(shared_server):
    return Cast(shared_server)


def rows_stored(server):
    return [server.deployment.sql(f"SELECT COUNT(*) FROM {table}") for table in _TABLES]


class OpenForm:
    """A form as a browser has it: the values on the page, with the person's entries in place of some."""

    def __init__(self, scene, name):
        self.http, self.url = scene.cast.sessions["admin"].http, f"{scene.server.url}/admin/{scene.page(name)}"
        self.read(self.http.get(self.url))
        given = {key: "on" if value is True else value for key, value in scene.fill(FORMS[name][1]).items()}
        entries = {key: value if isinstance(value, list) else [str(value)] for key, value in given.items() if value}
        self.pressed = {key: value for key, value in entries.items() if self.form.xpath(f".//button[@name='{key}']")}
        self.entries = {key: value for key, value in entries.items() if key in self.form.inputs.keys()}  # noqa: SIM118
        self.values |= self.entries
        uploads = self.form.xpath(".//input[@type='file']/@name")[:1]
        content = zipped(package(new_name())) if uploads == ["archive"] else json.dumps(scene.manifest)
        self.files = dict.fromkeys(uploads, ("upload.json", content))

    def read(self, response):
        def posts_here(form):
            targets = [form.get("action", ""), *form.xpath(".//@formaction")]
            return urlsplit(self.url).path in [urlsplit(urljoin(response.url, target)).path for target in targets]

        forms = lxml.html.document_fromstring(response.text).cssselect("#main form[method=post]")
        (self.form,) = filter(posts_here, forms)
        self.values, self.files = {}, {}
        for key, value in self.form.form_values():
            # A browser drops the line break with which Django begins a textarea.
            self.values.setdefault(key, []).append((value or "").removeprefix("\n"))

    def send(self):
        return self.http.post(self.url, self.values | self.pressed, files=self.files, allow_redirects=False)

    def lost_entries(self):
        return {key: self.values.get(key) for key, value in self.entries.items() if self.values.get(key) != value}


def test_the_table_has_every_form(server):
    paths = set()
    for section, _, part in (name.partition("/") for name in FORMS):
        paths.add(f"/admin/{SECTIONS[section]}/{'' if part == 'add' or '/' in part else '*/'}{part}/")
    assert {path for path in server.deployment.inside("forms_with_pages", True) if path.count("/") > 4} == paths


@pytest.mark.parametrize("name", FORMS)
def test_a_form_keeps_its_entries_when_it_is_refused_and_then_acts_once(server, cast, upstream, name):
    form = OpenForm(Scene(cast, upstream, FORMS[name][0]), name)
    before = rows_stored(server)
    del form.values["submission"]
    form.read(refused := form.send())
    if name == "destination/secret":  # No page shows a secret, so it is typed again.
        assert form.lost_entries() == {"value": None}
        form.values |= form.entries
    assert (refused.status_code, form.lost_entries(), rows_stored(server)) == (409, {}, before)

    response = form.send()
    if "data-send-again" in response.text or 'id="checked"' in response.text:
        form.read(response)
        assert (form.lost_entries(), rows_stored(server)) == ({}, before)
        response = form.send()
    assert response.status_code in (200, 302), text_of(lxml.html.fromstring(response.text))
    if name not in _LOOKUPS:
        after, again = rows_stored(server), form.send()
        assert after != before or name == "version/checks"
        assert (again.headers.get("Location"), again.text) == (response.headers.get("Location"), response.text)
        assert rows_stored(server) == after


def change_meanwhile(scene, name):
    server, facts, section = scene.server, scene.facts, name.partition("/")[0]
    if section in ("version", "import"):
        server.force(facts["name"], facts["version"], "active" if FORMS[name][0] == "deprecated" else "deprecated")
    elif section == "rollout":
        server.publish(facts["name"], version="9.0.0")
    elif section == "channel":
        scene.cast.sessions["admin"].post(scene.page("channel/edit"), scene.fill(CHANNEL | {"language": "zh-hans"}))
    else:
        method, path, body = {
            "skill": ("PATCH", "/skills/{name}", {"enabled": name == "skill/revive"}),
            "account": ("PATCH", "/accounts/{name}", {"active": False}),
            "key": ("DELETE", "/accounts/{name}/keys/{id}", None),
            "client": ("PATCH", "/clients/{id}", {"state": "blocked" if name == "client/approve" else "approved"}),
            "group": ("PATCH", "/groups/{name}", {"members": [server.agent.name]}),
            "destination": ("PATCH", "/destinations/{id}", {"max_concurrency": 3}),
            "provider": ("PATCH", "/providers/{name}", {"instructions": "Changed."}),
            "connection": ("PUT", "/users/{id}/connections/{provider}", {"access_token": "another"}),
            "user": ("PUT", "/users/{id}", {"internal": True}),
            "consent": ("DELETE", "/consents/{id}", None),
            "rule": ("PUT", "/policies/{name}", {"name": "{name}", "skills": ["{name}"], "effect": "require_approval"}),
            "detector": ("PATCH", "/detectors/{name}", {"pattern": "K-3"}),
            "toolset": ("PATCH", "/toolsets/{name}", {"tags": ["more"]}),
            "call/settle": ("POST", "/calls/{id}/settlement", {"outcome": "took_effect"}),
            "call/example": ("POST", "/calls/{id}/settlement", {"outcome": "took_effect"}),
            "call/decide": ("POST", "/calls/{id}/decision", {"decision": "reject"}),
        }[name if section == "call" else section]
        server.admin.do(method, scene.fill(path), scene.fill(body))


def has_subject(name):
    return not name.endswith("/add") and "/do/" not in name


@pytest.mark.parametrize("name", [name for name in FORMS if has_subject(name) and name not in _WITHOUT_CONFLICTS])
def test_a_form_whose_subject_has_changed_changes_nothing(server, cast, upstream, name):
    scene = Scene(cast, upstream, FORMS[name][0])
    form = OpenForm(scene, name)
    change_meanwhile(scene, name)
    before, response = cast.last_event(), form.send()
    assert (response.status_code, cast.last_event()) == (409, before)
    assert "This was changed while the form was open" in response.text
