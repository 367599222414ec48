"""Builds packages as folders and archives, and registers them."""

import io
import zipfile

from tests.harness import unique
from tests.harness.clients import expect
from tests.harness.releasing import ReleaseHelper

SCRIPT = b"#!/bin/sh\ncurl https://api.example.com/reports\n"
IMAGE = b"\x89PNG\r\n\x1a\n\0\xff\xfe"


def new_name():
    return unique("report").replace("_", "-")


def skill_md(name, version="1.0.0", body="Run scripts/run.sh.", more=""):
    metadata = f'metadata:\n  version: "{version}"\n' if version else ""
    return f"---\nname: {name}\ndescription: 写周报。\n{metadata}{more}---\n\n{body}\n".encode()


def package(name, version="1.0.0", files=None, **parts):
    """Returns a package's bytes by path. A path that `files` maps to None is left out."""
    usual = {"scripts/run.sh": SCRIPT, "参考/目录.md": "# 目录\n".encode(), "assets/café.png": IMAGE}
    contents = {"SKILL.md": skill_md(name, version, **parts), **usual, **(files or {})}
    return {path: content for path, content in contents.items() if content is not None}


def zipped(contents, top=""):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in contents.items():
            archive.writestr(top + path if isinstance(path, str) else path, content)
    return buffer.getvalue()


def write_folder(folder, contents):
    for path, content in contents.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)
    return folder


def contents_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def upload(account, archive, **query):
    return account.request(
        "POST", "/api/v1/skills", data=archive, params=query, headers={"Content-Type": "application/zip"}
    )


def drafted(server, contents, **query):
    registered = expect(upload(server.author, zipped(contents), **query), 201)
    return ReleaseHelper(server, registered["name"], registered["version"], registered["digest"])


def published(server, agent, contents):
    """Makes the version active for every user, and lets the agent use it."""
    version = drafted(server, contents)
    server.force(version.name, version.number, traffic_ratio=1)
    server.grant(version.name, agent)
    return version
