"""The paths with which people name the fields of a result, such as customers[*].salary or **.updated_at."""

import json
import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

WHOLE = "$"


class Wildcard(Enum):
    ANY_DEPTH = auto()
    ANY_FIELD = auto()


FieldPath = tuple[str | int | Wildcard, ...]

_NAME = r'"(?:[^"\\]|\\.)+"|[^\s.\[\]"*?|,，](?:[^.\[\]"*?|,，]*[^\s.\[\]"*?|,，])?'
_STEP = re.compile(rf"\.(?P<name>{_NAME})|\.(?P<any>\*)|\[(?P<index>[0-9]{{1,9}})\]|\[\*?\]")
_PLAIN_NAME = re.compile(r"[$@]?[\w-]+")


@lru_cache(maxsize=4096)
def read_path(text: str) -> FieldPath:
    """Raises ValueError if the text is not a path. Names lose their case, and [*] is left out."""
    if text.startswith("/"):  # This is a JSON Pointer. As the name of a field, it would silently match nothing.
        raise ValueError(text)
    rest = text.removeprefix("$.")
    steps: list[str | int | Wildcard] = [Wildcard.ANY_DEPTH] if rest.startswith("**.") else []
    rest = rest.removeprefix("**.")
    rest, position = rest if rest.startswith("[") else f".{rest}", 0
    while position < len(rest):
        if not (step := _STEP.match(rest, position)):
            raise ValueError(text)
        if name := step["name"]:
            steps.append((json.loads(name) if name.startswith('"') else name).casefold())
        elif step["any"] or step["index"]:
            steps.append(Wildcard.ANY_FIELD if step["any"] else int(step["index"]))
        position = step.end()
    return tuple(steps)


def write_path(steps: Iterable[str | int | Wildcard]) -> str:
    """Writes every index as [*]."""

    def as_text(step: str | int | Wildcard) -> str:
        if isinstance(step, int):
            return "[*]"
        if not (isinstance(step, str) and step):
            return ".*"
        return "." + (step if _PLAIN_NAME.fullmatch(step) else json.dumps(step, ensure_ascii=False))

    return "".join(map(as_text, steps)).removeprefix(".") or WHOLE
