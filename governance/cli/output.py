"""Terminal output. `show` prints results to standard output, and `tell` prints hints and errors to standard error."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

_TERMINAL_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _TERMINAL_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def show(text: str) -> None:
    click.echo(printable(text))


def tell(text: str) -> None:
    click.echo(printable(text), err=True)


def show_finding(finding: Mapping[str, Any]) -> None:
    location = ":".join(str(part) for part in (finding.get("file"), finding.get("line")) if part)
    show(f"{location + ': ' if location else ''}{finding['severity']}: {finding['message']}\n    Fix: {finding['fix']}")


def save(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from None
