"""A catalog of real skills from the public test data, and questions to search it with."""

import re
from pathlib import Path

from tests.harness import bfcl, eventually
from tests.harness.openapi import import_document
from tests.harness.tooling import DATA, release_import

HAS_DATA = bfcl.FOLDER.exists() and (DATA / "openapi").exists()


def publish_catalog(server, origin):
    """Publishes BFCL's tools and the OpenAPI documents to the server's agent. Returns the sets of questions by name."""
    for file in sorted(DATA.glob("openapi/*.*")):
        batch = import_document(server, file.read_text(encoding="utf-8"), origin, file.stem.partition("-")[0])
        server.allow(origin, **dict.fromkeys(batch["variables"], "a-value-for-tests"))
        release_import(server, batch)
    questions = {"BFCL": bfcl.published_questions(server, server.agent)}
    for name in ("tuning", "held_out"):
        _, *lines = (Path(__file__).with_name("questions") / f"{name}.tsv").read_text(encoding="utf-8").splitlines()
        rows = [line.split("\t") for line in lines]
        for column, language in enumerate(("English", "Chinese"), 1):
            questions[f"{name}, {language}"] = [(row[column], set(row[0].split(","))) for row in rows]
    return questions


def indexed_texts(process):
    """Returns how many texts a web process has last logged that it has indexed."""
    return int([0, *re.findall(r"has indexed all (\d+) texts", process.output())][-1])


def until_indexed(server, seconds=60):
    """Waits until an embedded server has a vector for every skill. Each skill must have one version."""
    ((skills,),) = server.deployment.sql("SELECT COUNT(*) FROM skills_app_version")
    eventually(lambda: indexed_texts(server.deployment.running()[0]) >= skills, seconds)
