"""The names of the broker's queues in which one version's calls wait for a worker that has room."""

# No destination's queue can have a colon in its name.
WAITING_PREFIX = "waiting:"


def waiting_queue(skill_name: str, skill_version: str) -> str:
    return f"{WAITING_PREFIX}{skill_name}@{skill_version}"


def version_waiting_in(queue: str) -> tuple[str, str]:
    skill_name, _, skill_version = queue.removeprefix(WAITING_PREFIX).partition("@")
    return skill_name, skill_version
