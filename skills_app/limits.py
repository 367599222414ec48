"""How much a caller, an author or an upstream may send."""

from dataclasses import dataclass

from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg

MIB = 1024 * 1024
MAX_SIZE_BUDGET = 999_999_999
# MCP's skills extension promises that every client takes a package of this size.
MAX_PACKAGE_FILES = 512
MAX_PACKAGE_BYTES = 16 * MIB
# An archive also has headers, and may have files that are left out.
MAX_ARCHIVE_BYTES = 20 * MIB


@dataclass(frozen=True)
class Limits:
    """The default limits. `governance.environment` overrides each from a variable such as SKILLWARD_MAX_INPUT_BYTES."""

    input_bytes: int = MIB
    reply_bytes: int = 10 * MIB
    manifest_bytes: int = MIB
    document_bytes: int = 20 * MIB
    nesting: int = 64
    workflow_steps: int = 50
    workflow_levels: int = 5
    workflow_calls: int = 200


def request_too_large(limit: int) -> SkillwardError:
    return SkillwardError(
        Code.TOO_LARGE,
        msg("The request body is larger than the limit of {limit:,} bytes.", limit=limit),
        msg("Send less, or split the work into several requests."),
    )


def folder_too_large(limit: int) -> SkillwardError:
    return SkillwardError(
        Code.TOO_LARGE,
        msg("The folder's files are larger than the limit of {limit:,} bytes in all.", limit=limit),
        msg("Keep only the catalog in it, or raise SKILLWARD_MAX_DOCUMENT_BYTES for the server and for the command."),
    )
