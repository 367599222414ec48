"""The errors, blockers and advice that checks report about a manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from skills_app.errors import Code, SkillwardError
from skills_app.messages import msg

MAX_FINDINGS = 100


class Severity(StrEnum):
    ERROR = "error"
    BLOCKER = "blocker"
    ADVICE = "advice"


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    path: str
    message: str
    fix: str
    file: str | None = None
    line: int | None = None

    def as_dict(self) -> dict[str, Any]:
        return {**vars(self), "severity": self.severity.value}

    def inside(self, folder: str) -> "Finding":
        """Returns a package's finding with the path of its file from outside the package."""
        return replace(self, file=f"{folder}/{self.file}" if self.file else folder)

    def __str__(self) -> str:
        location = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{location}: " + self.message if location else self.message


class ManifestError(SkillwardError):
    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = list(findings[:MAX_FINDINGS])
        first = self.findings[0]
        more = len(self.findings) - 1
        super().__init__(
            Code.TOO_LARGE if first.code == "too_large" else Code.MANIFEST_INVALID,
            msg("{first} ({more} more in details)", first=first, more=more) if more else str(first),
            first.fix,
            details=[finding.as_dict() for finding in self.findings],
        )
