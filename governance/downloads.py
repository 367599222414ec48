"""File downloads that both the API and the admin serve."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse, StreamingHttpResponse

from skills_app.audit.exports import MEDIA_TYPES, export
from skills_app.calls.runtime import current_runtime
from skills_app.catalog.exporting import write_rules
from skills_app.manifests.documents import write_yaml
from skills_app.models import Version
from skills_app.packages.archives import MEDIA_TYPE
from skills_app.registry.package_files import archive_of


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"', "Cache-Control": "no-store"}


def rules_download() -> HttpResponse:
    return HttpResponse(write_rules(), "application/yaml; charset=utf-8", headers=_attachment("rules.yaml"))


def manifest_download(version: Version) -> HttpResponse:
    """Returns what registers the version again: its manifest, or the archive of a package."""
    if version.manifest.is_package:
        name = f"{version.skill.name}-{version.number}.zip"
        return HttpResponse(archive_of(version.manifest), MEDIA_TYPE, headers=_attachment(name))
    text, name = write_yaml(version.manifest.document), f"{version.skill.name}.skill.yaml"
    return HttpResponse(text, "application/yaml; charset=utf-8", headers=_attachment(name))


async def _stream_pages(pages: Iterator[bytes]) -> AsyncIterator[bytes]:
    # Under ASGI, Django reads a synchronous iterator wholly into memory before it sends anything.
    while page := await current_runtime().database.run(next, pages, b""):
        yield page


def records_download(rows: QuerySet[Any], file_format: str) -> StreamingHttpResponse:
    headers = _attachment(f"{rows.model._meta.model_name}s.{file_format}")
    return StreamingHttpResponse(_stream_pages(export(rows, file_format)), MEDIA_TYPES[file_format], headers=headers)
