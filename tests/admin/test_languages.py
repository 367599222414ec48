"""The Chinese catalog, and whose language each text follows."""

import gettext
import re
import shutil
import sys
from pathlib import Path

import pytest

from skills_app.messages import CATALOGS
from tests.harness import unique
from tests.harness.clients import expect, reading
from tests.harness.commands import ROOT, run
from tests.harness.forms import Session
from tests.harness.tooling import call_tool
from tests.harness.upstream import UpstreamReply

CHINESE = re.compile("[一-鿿]")


def catalog_in(folder):
    return gettext.translation("django", folder, ["zh_Hans"])._catalog


def test_the_compiled_catalog_has_every_message_of_the_source_and_no_other(tmp_path):
    if not shutil.which("xgettext"):
        pytest.skip("It needs GNU gettext.")
    for name in ("governance", "policies", "skills_app", "templates"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__", "*.mo"))
    for name in ("Makefile", "manage.py"):
        shutil.copy(ROOT / name, tmp_path)
    command = ["make", "-o", ".venv/installed-dev", "messages", f"BIN={Path(sys.executable).parent}"]
    made = run(*command, cwd=tmp_path)
    assert re.fullmatch(r"\d+ translated messages.\n", made.stderr), made.stderr
    assert catalog_in(tmp_path / "skills_app/locale") == catalog_in(CATALOGS), "Run: make messages"


def test_a_translation_has_only_the_placeholders_of_its_message():
    blanks = re.compile(r"\{\{|\}\}|\{[^{}]*\}|%\(\w+\)s|%%|<\w*code>")
    for message, words in catalog_in(CATALOGS).items():
        if isinstance(message, str) and message:
            assert set(blanks.findall(words)) == set(blanks.findall(message)), message


@pytest.mark.both_modes
def test_suggestions_follow_the_end_users_language_and_nothing_else_does(gateway, upstream):
    schema = {"required": ["city"], "properties": {"city": {"type": "string", "minLength": 2}}}
    name = gateway.publish(
        input_schema=schema, execution=reading(upstream.route(UpstreamReply(status=500)).url, max_retries=0)
    )
    gateway.admin.do("PUT", f"/users/{(user := unique('user'))}", {"language": "zh-CN"})
    asking = {"Accept-Language": "zh-CN"}
    for given, status in (({"city": "a"}, 400), ({"city": "ab"}, 502)):
        theirs, others = (expect(gateway.agent.call(name, given, user=u, headers=asking), status) for u in (user, "x"))
        assert [bool(CHINESE.search(reply["suggestion"])) for reply in (theirs, others)] == [True, False]
        assert theirs["error_message"] == others["error_message"]
    later = gateway.agent.collect(gateway.agent.call_async(name, {"city": "ab"}, user=user)).json()
    assert CHINESE.search(later["suggestion"])
    assert CHINESE.search(call_tool(gateway.agent, name, {}, headers={"X-User-ID": user})["content"][0]["text"])
    assert not CHINESE.search(gateway.admin.api("POST", "/accounts", {}, headers=asking).text)


def test_a_ready_made_rules_own_suggestion_follows_the_end_user_and_not_its_writer(server):
    name, session = server.publish(), Session(server.security)
    server.admin.do("PUT", f"/users/{(user := unique('user'))}", {"language": "zh"})
    session.http.headers["Accept-Language"] = "zh-CN"
    given = {"name": unique("rule"), "skills": name, "mode": "enforce", "levels": "premium"}
    assert session.post("policies/rule/do/premium-only/", given).status_code == 302
    replies = [expect(server.agent.call(name, user=each), 403) for each in (user, "someone")]
    assert [bool(CHINESE.search(reply["suggestion"])) for reply in replies] == [True, False]
    assert not CHINESE.search(replies[1]["error_message"])
