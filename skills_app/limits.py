"""How much a caller, an author or an upstream may send."""

import os
from dataclasses import dataclass, fields

from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg

MIB = 1024 * 1024


@dataclass(frozen=True)
class Limits:
    input_bytes: int = MIB
    reply_bytes: int = 10 * MIB
    manifest_bytes: int = MIB
    document_bytes: int = 20 * MIB
    nesting: int = 64
    workflow_steps: int = 50
    workflow_levels: int = 5
    workflow_calls: int = 200

    @classmethod
    def from_environment(cls) -> "Limits":
        """Each limit is set by SKILLWARD_MAX_ and its name."""
        given = {}
        for limit in fields(cls):
            variable = f"SKILLWARD_MAX_{limit.name.upper()}"
            if text := os.environ.get(variable):
                if not text.isdecimal() or not int(text):
                    raise ValueError(f"{variable} must be a whole number above 0, not {text!r}.")
                given[limit.name] = int(text)
        return cls(**given)


def request_too_large(limit: int) -> SkillwardError:
    return SkillwardError(
        Code.TOO_LARGE,
        msg("The request body is larger than the limit of {limit:,} bytes.", limit=limit),
        msg("Send less, or split the work into several requests."),
    )
