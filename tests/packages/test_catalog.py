"""Packages in an exported catalog."""

import pytest

from tests.harness.commands import done
from tests.packages.samples import contents_of, drafted, package, published


@pytest.mark.slow
def test_packages_reach_another_installation_whole(own_server, tmp_path):
    source, target = own_server(), own_server(MAX_DOCUMENT_BYTES=50_000)
    files = {"rules.yaml": b"[", ".gitignore": b"x\r\n", "inner/SKILL.md": b"", "large": bytes(30_000)}
    files["inner/.gitattributes"] = b"* text=auto\n"
    first = published(source, source.agent, contents := package("report", files=files))

    def promote():
        done(source.cli(source.admin, "export", tmp_path))
        assert target.cli(target.admin, "plan", tmp_path).returncode == 2
        return done(target.cli(target.admin, "apply", tmp_path))

    assert "scripts/run.sh" in promote()
    warnings = source.cli(source.admin, "export", tmp_path).stderr
    assert "git add --force" in warnings
    assert ".git/info/attributes" in warnings
    assert contents_of(tmp_path / "skills/report/1.0.0") == contents
    assert target.admin.get(first.path)["digest"] == first.digest

    # Two versions are past the target's limit, so this passes only if the first is not sent again.
    drafted(source, package("report", None, files | {"draft.md": b"1"}), version="1.1.0")
    promote()
    second = drafted(source, package("report", None, files | {"new.py": b""}), version="1.1.0")
    assert "It has a new script: new.py." in promote()
    assert not (tmp_path / "skills/report/1.1.0/draft.md").exists()
    assert target.admin.get(second.path)["digest"] == second.digest
    assert "No changes" in done(target.cli(target.admin, "plan", tmp_path))

    second.review(source.security, "security", "reject", comment="No.")
    done(source.cli(source.admin, "export", tmp_path))
    assert not (tmp_path / "skills/report/1.1.0").exists()
