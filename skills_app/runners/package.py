"""Answers a read of a package's files. The gateway then sends their bytes, so that no record holds a copy."""

from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.manifests.manifest import Manifest, PackageFile
from skills_app.messages import msg, shorten
from skills_app.runners.base import BeforeSend, Job, Pools


def find_file(manifest: Manifest, path: str) -> PackageFile:
    if path not in manifest.files:
        cause = msg("{version} has no file {path!r}.", version=manifest, path=shorten(path, 100))
        suggestion = msg("GET /skills/{name}/files lists its files.", name=manifest.name)
        raise SkillwardError(Code.NOT_FOUND, cause, suggestion)
    return manifest.files[path]


class PackageRunner:
    def __init__(self, manifest: Manifest, job: Job) -> None:
        self._files = {find_file(manifest, path) for path in job.input["paths"]}

    async def run(self, pools: Pools, before_send: BeforeSend) -> Any:
        counts = {"files": len(self._files), "bytes": sum(file.size for file in self._files)}
        # With the path, a read that is collected later can still be given its file.
        return counts | ({"path": next(iter(self._files)).path} if len(self._files) == 1 else {})
