"""One difference between two versions."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from skills_app.formats.jsontext import to_json
from skills_app.messages import shorten


class DifferenceKind(StrEnum):
    """The kinds of difference, from the most serious to the least."""

    BREAKING = "breaking"
    PRIVILEGE = "privilege"
    OTHER = "other"


@dataclass(frozen=True)
class Difference:
    path: str
    kind: DifferenceKind
    message: str


def quoted(value: Any) -> str:
    return shorten(to_json(value), 600)
