"""The scripts in the guide to promoting a change do what it says."""

import os
import re
from pathlib import Path

import pytest

from tests.harness.clients import expect
from tests.harness.commands import ROOT, SKILLWARD, done, run


@pytest.mark.slow
def test_the_guides_scripts_promote_a_change(own_server, tmp_path):
    guide = (ROOT / "docs/guides/promoting.md").read_text(encoding="utf-8")
    start, plan, check, apply, promote = re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)
    test, production, repository = own_server(), own_server(), tmp_path / "repository"
    reader = production.account("auditor")
    done(run("git", "init", repository))

    def shell(script, account, **more):
        env = {"PATH": f"{Path(SKILLWARD[0]).parent}:{os.environ['PATH']}", "SKILLWARD_URL": account.url}
        env |= {f"GIT_{who}_{what}": "ci" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        return run("sh", "-ec", script, env=env | more | {"SKILLWARD_KEY": account.key}, cwd=repository)

    production.allow("https://orders.example.com")
    done(shell(start, production.admin))
    (repository / "ci").mkdir()
    (repository / "ci/plan.sh").write_text(plan)
    rule = test.rule(name := test.publish())
    done(shell(promote, reader, TEST_URL=test.url, TEST_KEY=test.author.key))
    reviewed = done(run("git", "show", "HEAD:plan.diff", cwd=repository))
    assert {f"+ version {name}@1.0.0", f"+ rule {rule}"} < set(reviewed.splitlines())
    done(shell(check, reader))

    urgent = production.rule("calculate")
    assert shell(check, reader).returncode == 1
    done(run("git", "checkout", "plan.diff", cwd=repository))
    assert "has changed since the plan" in shell(apply, production.admin).stderr
    expect(production.admin.api("GET", f"/skills/{name}"), 404)
    done(shell(plan, reader))
    assert f"- rule {urgent}\n" in (repository / "plan.diff").read_text()
    done(shell(apply, production.admin))
    assert name in done(production.cli(production.security, "review"))
    assert "https://orders.example.com" in [each["origin"] for each in production.admin.get("/destinations")["results"]]
    assert "No changes" in done(shell(apply, production.admin))

    (repository / "catalog/rules.yaml").write_text("rules: [")
    assert shell(plan, reader).returncode == 1
