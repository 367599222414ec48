"""Stores the files of packages. Call these inside a change, whose lock keeps two of them from racing."""

from skills_app.models import FileContent, Version
from skills_app.packages.contents import Contents


def store_contents(version: Version, contents: Contents) -> None:
    """Makes these the files of a saved version. A file that another version has is not stored again."""
    by_hash = {file.sha256: contents[path] for path, file in version.manifest.files.items()}
    ids = dict(FileContent.objects.filter(sha256__in=by_hash).values_list("sha256", "pk"))
    for sha256 in by_hash.keys() - ids.keys():
        ids[sha256] = FileContent.objects.create(sha256=sha256, content=by_hash[sha256]).pk
    version.file_contents.set(ids.values())


def delete_unused_contents() -> None:
    FileContent.objects.filter(versions=None).only("pk").delete()
