"""Folders and archives, as people make them and as they must not be."""

import codecs
import io
import os
import stat
import struct
import tarfile
import unicodedata
import zipfile

import pytest
import skills_ref

from tests.harness.clients import expect, manifest
from tests.harness.commands import done, refused, skillward
from tests.packages.samples import SCRIPT, drafted, new_name, package, skill_md, upload, write_folder, zipped

MIB = 1024 * 1024


def unmarked(path, encoding, system):
    """Returns an entry whose name is not marked as UTF-8."""

    class Entry(zipfile.ZipInfo):
        def _encodeFilenameFlags(self):  # noqa: N802
            return self.filename.encode(encoding), self.flag_bits

    entry = Entry(path)
    entry.create_system = system
    return entry


def from_windows(contents):
    return {
        path: codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n") if path in ("SKILL.md", "scripts/run.sh") else content
        for path, content in contents.items()
    }


def test_every_usual_form_of_a_package_is_the_same_version(server, tmp_path):
    contents = package(name := new_name())
    digest = drafted(server, contents).digest
    macos = {f"周报/{unicodedata.normalize('NFD', path)}": content for path, content in contents.items()}
    macos |= {"周报/": b"", "周报/.DS_Store": b"\0", "__MACOSX/周报/._SKILL.md": b"\0", "周报/.git/HEAD": b"x"}
    windows = {path.replace("/", "\\"): content for path, content in from_windows(contents).items()}
    windows |= {"assets\\Thumbs.db": b"\0", "assets\\": b""}
    for archive in (
        zipped(contents, "download/main/"),
        zipped(contents, "./"),
        zipped({path.replace("SKILL.md", "skill.md"): content for path, content in contents.items()}),
        zipped({unmarked(path, "utf-8", 3): content for path, content in macos.items()}),
        zipped({unmarked(path, "gbk", 0): content for path, content in windows.items()}),
    ):
        assert expect(upload(server.author, archive), 200)["digest"] == digest
    folder = write_folder(tmp_path / "周报 copy", from_windows(contents) | {"scripts/__pycache__/a.pyc": b"\0"})
    (tmp_path / "a.ZIP").write_bytes(zipped(contents, "a/"))
    (tmp_path / "a.skill").write_bytes(zipped(contents, "a/"))
    for path in (folder, folder / "SKILL.md", tmp_path, tmp_path / "a.ZIP", tmp_path / "a.skill"):
        assert f"Unchanged: {name}@1.0.0" in done(server.cli(server.author, "register", path))


def test_gbk_names_that_are_also_valid_utf8_are_read_as_chinese(server):
    contents = {"SKILL.md": skill_md(new_name()), "目录.md": b"x"}
    archive = zipped({unmarked(path, "gbk", 0): content for path, content in contents.items()})
    assert [file["path"] for file in expect(upload(server.author, archive), 201)["package"]["files"]] == list(contents)


def test_the_digest_covers_every_byte_and_a_released_version_cannot_change(server):
    first = drafted(server, package(name := new_name(), files={"a.csv": b"a\n"}))
    second = drafted(server, package(name, files={"a.csv": b"a\r\n"}))
    assert first.digest != second.digest
    server.force(name)
    expect(upload(server.author, zipped(package(name))), 409, "VERSION_EXISTS")
    expect(upload(server.account("author"), zipped(package(name, "2.0.0"))), 403, "FORBIDDEN")
    expect(server.author.api("POST", "/skills", manifest(name, version="2.0.0")), 409, "VERSION_EXISTS")


def test_the_version_is_the_given_one_or_else_that_of_the_metadata(server, tmp_path):
    name = new_name()
    assert drafted(server, {"SKILL.md": skill_md(name, None, more="metadata:\n  version: 1.10\n")}).number == "1.10.0"
    assert drafted(server, package(name), version="2.0.0").number == "2.0.0"
    assert "three-part" in expect(upload(server.author, zipped(package(name)), version="new"), 400)["error_message"]
    folder = write_folder(tmp_path, package(name, None))
    assert "has no version" in server.cli(server.author, "register", folder).stdout
    assert f"Registered {name}@3.0.0" in done(server.cli(server.author, "register", folder, "--version", "3.0.0"))
    assert name in done(server.cli(server.author, "list", name, "--kind", "package"))
    assert server.author.get("/skills", name_prefix=name, kind="tool")["results"] == []


def link_entry():
    entry = zipfile.ZipInfo("notes.md")
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return entry


def understated(contents):
    """Returns an archive whose last file expands to far more than the archive says."""
    archive = bytearray(zipped(contents | {"big": bytes(20 * MIB)}))
    struct.pack_into("<I", archive, archive.rindex(b"PK\x01\x02") + 24, 10)
    return bytes(archive)


@pytest.mark.parametrize(
    ("spoil", "status", "cause"),
    [
        (lambda files: zipped(files | {"../outside": b""}), 400, "leads out of the folder"),
        (lambda files: zipped(files | {"a\\..\\..\\outside": b""}), 400, "leads out of the folder"),
        (lambda files: zipped(files | {"/outside": b""}), 400, "leads out of the folder"),
        (lambda files: zipped(files | {"C:\\outside": b""}), 400, "leads out of the folder"),
        (lambda files: zipped(files | {link_entry(): b"SKILL.md"}), 400, "is a link"),
        (lambda files: zipped(files | {"Scripts/other.sh": b""}), 400, "the same name"),
        (lambda files: zipped(files | {"scripts": b""}), 400, "the same name"),
        (lambda files: zipped(files | {"skill.md": b""}), 400, "the same name"),
        (lambda files: zipped(files | {"a\u202etxt.sh": b""}), 400, "cannot be written"),
        (lambda files: zipped(files | {"what?.md": b""}), 400, "cannot be written"),
        (lambda files: zipped(files | {"notes/AUX.md": b""}), 400, "cannot be written"),
        (lambda files: zipped(files | {f"{n}": b"" for n in range(509)}), 413, "more than 512 files"),
        (lambda files: zipped(files | {"big": bytes(16 * MIB)}), 413, "16,777,216 bytes"),
        (lambda files: bytes(20 * MIB + 1), 413, "20,971,520 bytes"),
        (understated, 400, "cannot be unpacked"),
        (lambda files: zipped(files)[:-30], 400, "cannot be unpacked"),
        (lambda files: zipped({"README.md": b""}), 400, "There is no SKILL.md"),
        (lambda files: zipped({"a/SKILL.md": b"", "b/SKILL.md": b""}), 400, "outside 'a/'"),
        (lambda files: zipped({"SKILL.md": b"# Reports"}), 400, "does not begin with frontmatter"),
        (lambda files: zipped({"SKILL.md": files["SKILL.md"].decode().encode("gbk")}), 400, "not plain UTF-8"),
        (lambda files: zipped({"SKILL.md": skill_md("Weekly_Report")}), 400, "SKILL.md:2: 'Weekly_Report' cannot"),
        (
            lambda files: zipped({"SKILL.md": b"---\nname: a\ndescription: Use: it\n---"}),
            400,
            "SKILL.md:3: This is not",
        ),
    ],
)
def test_a_bad_archive_is_refused_and_nothing_is_stored(server, spoil, status, cause):
    response = upload(server.author, spoil(package(name := new_name())))
    assert cause in expect(response, status)["error_message"]
    expect(server.author.api("GET", f"/skills/{name}"), 404)


def test_a_folder_with_a_link_or_a_pipe_is_refused(tmp_path):
    folder = write_folder(tmp_path / "a", package("a"))
    assert "a@1.0.0 is valid." in done(skillward("validate", folder, "--strict"))
    for make in (lambda path: path.symlink_to(tmp_path), os.mkfifo):
        make(folder / "other")
        refused(result := skillward("validate", folder))
        assert "'other' is a link or a special file" in result.stdout
        (folder / "other").unlink()


@pytest.mark.parametrize("more", ["author: me\n", "allowed-tools: [Read]\n", "license: a --- b\n", "license: MIT\n"])
def test_frontmatter_is_a_blocker_exactly_when_skills_ref_refuses_it(tmp_path, more):
    folder = write_folder(
        tmp_path / "a", {"SKILL.md": skill_md("a").replace(b"description", more.encode() + b"description")}
    )
    assert ("SKILL.md:3: blocker" in done(skillward("validate", folder))) == bool(skills_ref.validate(folder))


def test_a_manifest_cannot_name_the_files_of_a_package(server):
    document = drafted(server, package(new_name())).read()["manifest"] | {"name": new_name()}
    assert "from its files" in expect(server.author.api("POST", "/skills", document), 400)["error_message"]
    del document["package"]
    expect(server.author.api("POST", "/skills", document), 400, "MANIFEST_INVALID")


@pytest.mark.both_modes
def test_a_file_is_kept_while_a_version_has_it_and_no_longer(server, tmp_path):
    def stored():
        return server.deployment.sql("SELECT COUNT(*) FROM skills_app_filecontent")[0][0]

    name = new_name()
    before, shared = stored(), {"run.sh": SCRIPT + name.encode()}
    first = drafted(server, {"SKILL.md": skill_md(name), "old.txt": name.encode(), **shared})
    drafted(server, {"SKILL.md": skill_md(name), **shared})
    second = drafted(server, contents := {"SKILL.md": skill_md(name, "1.1.0"), **shared})
    server.author.do("DELETE", first.path)
    assert stored() == before + 2
    done(server.cli(server.author, "download", second, cwd=tmp_path))
    archive = (tmp_path / f"{name}-1.1.0.zip").read_bytes()
    assert zipfile.ZipFile(io.BytesIO(archive)).read(f"{name}/run.sh") == contents["run.sh"]
    assert expect(upload(server.author, archive), 200)["digest"] == second.digest
    server.author.do("DELETE", second.path)
    assert stored() == before


def test_a_download_registers_again_under_its_version_until_it_is_edited(server, tmp_path):
    version = drafted(server, package(name := new_name()), version="2.0.0")
    done(server.cli(server.author, "download", version, "-o", archive := tmp_path / "a.zip"))
    assert f"Unchanged: {name}@2.0.0" in done(server.cli(server.author, "register", archive))
    assert expect(upload(server.author, archive.read_bytes()), 200)["digest"] == version.digest
    with zipfile.ZipFile(archive, "a") as edited:
        edited.writestr(f"{name}/new.md", b"")
    assert expect(upload(server.author, archive.read_bytes()), 201)["version"] == "1.0.0"


def test_validate_says_what_to_do_with_a_tar_file_a_hidden_folder_and_two_versions(tmp_path):
    folder = write_folder(tmp_path / ".claude/1.2.0", package("a"))
    assert "Hidden folders" in skillward("validate", tmp_path).stderr
    assert "the version is the folder's name" in skillward("validate", folder).stderr
    for name, mode in (("a.tar.gz", "w:gz"), ("a.tar", "w")):
        with tarfile.open(tmp_path / name, mode) as archive:
            archive.add(folder, "a")
        assert "Make an ordinary ZIP archive" in skillward("validate", tmp_path / name).stdout


@pytest.mark.parametrize(
    ("lines", "fix"),
    [
        ("name: 123\ndescription: a", "in quotes"),
        (f"name: a\ndescription: {'a' * 1025}", "it has 1,025"),
        (f"name: a\ndescription: a\ncompatibility: {'a' * 501}", "it has 501"),
        ("name: a", "between the two --- lines"),
    ],
    ids=range(4),
)
def test_a_bad_name_or_description_gets_the_advice_that_fits(tmp_path, lines, fix):
    assert fix in skillward("validate", write_folder(tmp_path, {"SKILL.md": f"---\n{lines}\n---\n".encode()})).stdout


@pytest.mark.parametrize(
    ("values", "severity"),
    [
        ("010 0x1F 0o17 01.5 .inf .NaN 1e999 tRue", "blocker"),
        ("yes off 2026-01-01 12:30 1_000 1e3", "advice"),
        ('"010" 10 1.10 0.5 true 1.0.0 text', None),
    ],
)
def test_a_value_that_yaml_parsers_read_differently_must_be_quoted(server, values, severity):
    more = "".join(f"  k{n}: {value}\n" for n, value in enumerate(values.split()))
    findings = drafted(server, package(new_name(), more=more)).read()["findings"]
    expected = [(severity, "Put the value in quotes.") for _ in values.split() if severity]
    assert [(each["severity"], each["fix"]) for each in findings] == expected
