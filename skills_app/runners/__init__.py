"""One runner for each execution method."""

from skills_app.manifests.manifest import Manifest
from skills_app.runners.base import Job, Runner
from skills_app.runners.http import HttpRunner
from skills_app.runners.mcp.runner import McpRunner
from skills_app.runners.mock import MockRunner
from skills_app.runners.package import PackageRunner
from skills_app.runners.python.runner import PythonRunner
from skills_app.runners.sql.runner import SqlRunner
from skills_app.runners.targets import DestinationAccess
from skills_app.runners.workflow import WorkflowRunner


def prepare_runner(manifest: Manifest, job: Job, access: DestinationAccess) -> Runner:
    """Builds the runner for a call. Raises SkillwardError if any check that needs no upstream fails."""
    match manifest.execution.method:
        case "mock":
            return MockRunner(manifest, job)
        case "package":
            return PackageRunner(manifest, job)
        case "workflow":
            return WorkflowRunner(manifest, job)
        case "python":
            return PythonRunner(manifest, job, access)
        case "sql":
            return SqlRunner(manifest, job, access)
        case "mcp":
            return McpRunner(manifest, job, access)
    return HttpRunner(manifest, job, access)
