"""The Compose file and the Kubernetes manifests. Their commands and probes run as plain processes, in no container."""

import contextlib
import json
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from tests.harness import eventually, unique
from tests.harness.clients import Server, expect
from tests.harness.commands import ROOT, done, run, stdout_of
from tests.harness.deployment import Deployment
from tests.harness.installing import Environment

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not all(map(shutil.which, ("docker-compose", "kubectl"))), reason="It needs Compose and kubectl."
    ),
]

# The oldest and the newest release that docs/guides/deploying.md names.
KUBERNETES = ("1.30", "1.37")
# These models are generated from KEDA's own schema. They are installed apart, because they bring a pytest plugin.
KEDA_MODELS = ("cloudcoil==0.6.0", "cloudcoil-models-keda==2.16.1.0")
CHECK_SCALED_OBJECT = """
import sys
from cloudcoil.models.keda.v1alpha1 import ScaledObject
ScaledObject.model_validate_json(sys.argv[1], strict=True, extra="forbid")
"""


class Container(NamedTuple):
    command: list[str]
    env: dict[str, str]
    # Each probe is a command, or the path of a GET request.
    probes: list[list[str] | str]


@pytest.fixture(scope="module")
def resources():
    return list(yaml.safe_load_all(stdout_of(run("kubectl", "kustomize", ROOT / "deploy/kubernetes/example"))))


def of_kind(resources, *kinds):
    return [resource for resource in resources if resource["kind"] in kinds]


@pytest.fixture
def kubernetes(resources):
    (settings,), containers = of_kind(resources, "ConfigMap"), []
    for resource in of_kind(resources, "Job", "Deployment"):
        (container,) = resource["spec"]["template"]["spec"]["containers"]
        assert {"configMapRef": {"name": settings["metadata"]["name"]}} in container["envFrom"]
        env = settings["data"] | {each["name"]: each["value"] for each in container.get("env", [])}
        probes = [probe for name, probe in container.items() if name.endswith("Probe")]
        probes = [probe["exec"]["command"] if "exec" in probe else probe["httpGet"]["path"] for probe in probes]
        containers.append(Container(container["command"], env, probes))
    return containers


@pytest.fixture
def compose(tmp_path):
    (tmp_path / "deploy").mkdir()
    done(run(shutil.copy2(ROOT / "deploy/make-env", tmp_path / "deploy")))
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    services = json.loads(stdout_of(run("docker-compose", "config", "--format", "json", cwd=tmp_path)))["services"]
    image_entrypoint, containers = json.loads(re.search("ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text())[1]), []
    for service in (service for service in services.values() if "build" in service):
        kind, *test = service["healthcheck"].get("test", ["NONE"])
        probes = {"NONE": [], "CMD": [test], "CMD-SHELL": [["sh", "-c", *test]]}[kind]
        command = (service.get("entrypoint") or image_entrypoint) + service["command"]
        containers.append(Container(command, service["environment"], probes))
    return containers


def test_the_manifests_match_their_schemas(resources, tmp_path):
    from kubernetes_validate import validate

    (autoscaler,) = of_kind(resources, "ScaledObject")
    for resource in (resource for resource in resources if resource is not autoscaler):
        assert tuple(validate(resource, release, strict=True) for release in KUBERNETES) == KUBERNETES
    (models := Environment(tmp_path)).pip("install", "--constraint", ROOT / "requirements-dev.txt", *KEDA_MODELS)
    models.script(CHECK_SCALED_OBJECT, json.dumps(autoscaler))

    deployments = {each["metadata"]["name"]: each["spec"] for each in of_kind(resources, "Deployment")}
    assert "replicas" not in deployments[autoscaler["spec"]["scaleTargetRef"]["name"]]
    (service,) = of_kind(resources, "Service")
    assert service["spec"]["selector"] == deployments["skillward-web"]["template"]["metadata"]["labels"]


def test_each_variable_is_a_setting(kubernetes, compose):
    source = "".join(path.read_text() for path in (ROOT / "governance").rglob("*.py"))
    names = {name for container in kubernetes + compose for name in container.env}
    names |= set(re.findall(r"\bSKILLWARD_\w+", (ROOT / "docs/guides/deploying.md").read_text()))
    assert {name for name in names if f'"{name}"' not in source} == set()


def on_this_machine(container, deployment):
    """Gives a container this environment's programs, a loopback port, its own heartbeat file and the test's servers."""
    own = {"0.0.0.0": "127.0.0.1", "8000": deployment.port, "/tmp/heartbeat": deployment.folder / unique("heartbeat")}

    def text(value):
        return re.sub("|".join(map(re.escape, own)), lambda found: str(own[found[0]]), value)

    def command(program, *arguments):
        return [shutil.which(program, path=Path(sys.executable).parent) or program, *map(text, arguments)]

    port = ["--port", "8000"] if "serve" in container.command and "--port" not in container.command else []
    env = {name: text(value) for name, value in container.env.items()} | deployment.env
    probes = [probe if isinstance(probe, str) else command(*probe) for probe in container.probes]
    return Container(command(*container.command, *port), env, probes)


@pytest.mark.scaled
@pytest.mark.parametrize("platform", ["compose", "kubernetes"])
def test_the_containers_commands_serve_a_call_and_pass_their_probes(platform, resources, postgres, tmp_path, request):
    with contextlib.closing(Deployment(tmp_path, postgres)) as deployment:
        containers = [on_this_machine(each, deployment) for each in request.getfixturevalue(platform)]
        (migration,) = (each for each in containers if not each.probes)
        done(run(*migration.command, env=migration.env))
        containers.remove(migration)
        probes, server = [probe for each in containers for probe in each.probes], Server(deployment)

        def passes(probe):
            if not isinstance(probe, str):
                return run(*probe).returncode == 0
            with contextlib.suppress(OSError):
                # The kubelet names the pod by its address, which is not an allowed host.
                reply = server.admin.request("GET", probe, headers={"Host": "pod"}, allow_redirects=False)
                return reply.status_code == 200

        assert not any(map(passes, probes))
        for each in containers:
            deployment.launch(*each.command[1:], program=each.command[:1], env=each.env)
        eventually(lambda: len(deployment.running()) < len(containers) or all(map(passes, probes)))
        assert len(deployment.running()) == len(containers), deployment.logs()

        server.grant("calculate")
        assert expect(server.agent.call("calculate", {"expression": "1 + 1"}), 200)["data"] == {"result": 2}
        server.until_chained()
        (trigger,) = of_kind(resources, "ScaledObject")[0]["spec"]["triggers"]
        series = re.fullmatch(r"max\((.+)\)", trigger["metadata"]["query"])[1]
        assert f"\n{series} " in server.admin.request("GET", "/metrics").text
        deployment.stop()
