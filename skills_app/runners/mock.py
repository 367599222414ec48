"""Answers from the manifest's examples, so that an agent can be built before the real skill exists."""

from typing import Any

from skills_app.manifests.manifest import Manifest
from skills_app.runners.base import BeforeSend, Job, Pools, ResultFlag


class MockRunner:
    def __init__(self, manifest: Manifest, job: Job) -> None:
        self._manifest, self._job = manifest, job

    async def run(self, pools: Pools, before_send: BeforeSend) -> Any:
        self._job.flags.add(ResultFlag.MOCK)
        return self._manifest.example_output(self._job.input)
