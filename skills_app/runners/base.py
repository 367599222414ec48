"""What every runner is given and gives back."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Protocol

from skills_app.contracts.redaction import Secrets
from skills_app.errors import SkillwardError
from skills_app.infra.outbound import Outbound
from skills_app.infra.stdio import Children
from skills_app.runners.oauth import TokenCache


@dataclass
class Job:
    input: dict[str, Any]
    context: dict[str, Any]
    # Values from the input that must not show in errors or records.
    sensitive: Secrets
    # What the runner itself sends, which must not show anywhere.
    credentials: Secrets = field(default_factory=Secrets)
    consumed_resources: dict[str, float] = field(default_factory=dict)
    # Blocks, such as images, that an MCP tool gave beside its structured result.
    content: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class McpSession:
    revision: str = ""
    id: str = ""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


@dataclass(frozen=True)
class Connections:
    """What one process's runners share."""

    outbound: Outbound
    tokens: TokenCache
    children: Children = field(default_factory=Children)
    mcp_sessions: defaultdict[tuple[str, ...], McpSession] = field(default_factory=lambda: defaultdict(McpSession))


class Effect(Enum):
    """What a failed attempt did at the upstream."""

    NONE = auto()
    ANSWERED = auto()
    UNKNOWN = auto()
    DONE = auto()


class AttemptError(Exception):
    def __init__(self, error: SkillwardError, effect: Effect) -> None:
        super().__init__(error.code)
        self.error, self.effect = error, effect


class Runner(Protocol):
    async def run(self, connections: Connections, before_send: Callable[[], Awaitable[None]]) -> Any:
        """One attempt: returns the data or raises AttemptError. It awaits `before_send` before it can have effect."""
