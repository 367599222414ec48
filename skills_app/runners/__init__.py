"""One runner for each execution method."""

from skills_app.contracts.manifest import Manifest
from skills_app.runners.base import Job, Runner
from skills_app.runners.http import HttpRunner
from skills_app.runners.mcp.runner import McpRunner
from skills_app.runners.mock import MockRunner
from skills_app.runners.targets import Reach


def prepare_runner(manifest: Manifest, job: Job, reach: Reach) -> Runner:
    """Makes every check that needs no upstream, and raises SkillwardError when one fails."""
    if manifest.execution.method == "mcp":
        return McpRunner(manifest, job, reach)
    return HttpRunner(manifest, job, reach) if manifest.execution.is_http else MockRunner(manifest, job)
