"""The faults that the chaos benchmark injects. Each fault restores what it broke before it returns."""

import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from tests.harness.clients import Server
from tests.harness.deployment import Deployment
from tests.harness.freezing import write_through_a_freeze

_SECONDS_DOWN = 2


@dataclass(frozen=True)
class Fault:
    name: str
    inject: Callable[[], object]


def _kill(deployment: Deployment, command: str, chance: random.Random) -> None:
    victim = chance.choice(deployment.running(command))
    victim.kill()
    deployment.launch_like(victim).until_ready()


def _replace_workers(deployment: Deployment) -> None:
    """Replaces one worker at a time, as a deployment does: the new one starts, and then the old one gets SIGTERM."""
    for old in deployment.running("worker"):
        deployment.launch_like(old).until_ready()
        if code := old.stop():
            raise RuntimeError(f"A worker exited with {code}:\n{old.output()}")


def rolling_restart(deployment: Deployment) -> Fault:
    return Fault("restart the workers in turn", partial(_replace_workers, deployment))


def _pause(deployment: Deployment, command: str, lease: int, chance: random.Random) -> None:
    victim = chance.choice(deployment.running(command))
    victim.freeze()
    time.sleep(lease + 4)  # The sweeper runs every 2 s.
    victim.resume()


def _freeze_while_connecting(deployment: Deployment, counts: Counter[str]) -> None:
    """Sends one extra write, to an upstream that can stall a connection, and counts it if it is lost or repeated."""
    heard = write_through_a_freeze(Server(deployment))
    counts.update({"lost": heard == 0, "sent twice": heard > 1})


def _restart(service: Any) -> None:
    service.stop()
    time.sleep(_SECONDS_DOWN)
    service.start()


def scaled_faults(deployment: Deployment, lease: int, chance: random.Random, counts: Counter[str]) -> list[Fault]:
    return [
        Fault("SIGKILL a worker", partial(_kill, deployment, "worker", chance)),
        rolling_restart(deployment),
        Fault("SIGKILL a web server", partial(_kill, deployment, "serve", chance)),
        Fault("pause a worker past its lease", partial(_pause, deployment, "worker", lease, chance)),
        Fault("freeze a worker while it connects", partial(_freeze_while_connecting, deployment, counts)),
        Fault("flush Redis", deployment.redis.client.flushall),
        Fault("SIGKILL and restart Redis", partial(_restart, deployment.redis)),
        Fault("restart PostgreSQL", partial(_restart, deployment.postgres)),
    ]


def embedded_faults(deployment: Deployment, lease: int, chance: random.Random) -> list[Fault]:
    """Returns the faults for the embedded mode, where one process is the web server, worker, broker and database."""
    kill = Fault("SIGKILL the server", partial(_kill, deployment, "up", chance))
    return [kill, kill, Fault("pause the server past its lease", partial(_pause, deployment, "up", lease, chance))]
