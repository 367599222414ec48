"""Files that both the API and the admin hand out."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse, StreamingHttpResponse

from skills_app.audit.exports import MEDIA_TYPES, export
from skills_app.calls.runtime import current_runtime
from skills_app.manifests.documents import write_yaml
from skills_app.models import Version
from skills_app.rules.files import write_rules


def _saved_as(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"', "Cache-Control": "no-store"}


def rules_download() -> HttpResponse:
    return HttpResponse(write_rules(), "application/yaml; charset=utf-8", headers=_saved_as("rules.yaml"))


def manifest_download(version: Version) -> HttpResponse:
    text, name = write_yaml(version.manifest.document), f"{version.skill.name}.skill.yaml"
    return HttpResponse(text, "application/yaml; charset=utf-8", headers=_saved_as(name))


async def _page_by_page(pages: Iterator[bytes]) -> AsyncIterator[bytes]:
    # Django would read all of a plain iterator into memory before sending any of it.
    while page := await current_runtime().database.run(next, pages, b""):
        yield page


def records_download(rows: QuerySet[Any], form: str) -> StreamingHttpResponse:
    name = f"{rows.model._meta.model_name}s.{form}"
    return StreamingHttpResponse(_page_by_page(export(rows, form)), MEDIA_TYPES[form], headers=_saved_as(name))
