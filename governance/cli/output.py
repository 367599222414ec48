"""Terminal output. `show` prints results to standard output, and `tell` prints hints and errors to standard error."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

# These are keys of Click's `Context.meta`, which lasts for one run of the command.
WANTS_JSON, _STATUS_LINE = "skillward.wants_json", "skillward.status_line"

_TERMINAL_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def command_state() -> dict[str, Any]:
    context = click.get_current_context(silent=True)
    return context.meta if context else {}


def wants_json() -> bool:
    return WANTS_JSON in command_state()


def printable(text: str) -> str:
    return _TERMINAL_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def show(text: str) -> None:
    """Prints a result for people. With --json it prints nothing, since standard output holds only the document."""
    if not wants_json():
        _print(text, err=False)


def tell(text: str) -> None:
    _print(text, err=True)


def _print(text: str, err: bool) -> None:
    status_line = command_state().get(_STATUS_LINE, "")
    set_status_line("")
    click.echo(printable(text), err=err)
    set_status_line(status_line)


def set_status_line(text: str) -> None:
    """Replaces the terminal's last line, which stays below whatever `show` and `tell` print. Empty text erases it."""
    state = command_state()
    if text != state.get(_STATUS_LINE, ""):
        state[_STATUS_LINE] = text
        click.echo(f"\r{text}\x1b[K", err=True, nl=False)


def finding_text(finding: Mapping[str, Any]) -> str:
    location = ":".join(str(part) for part in (finding.get("file"), finding.get("line")) if part)
    return (
        f"{location + ': ' if location else ''}{finding['severity']}: {finding['message']}\n    Fix: {finding['fix']}"
    )


def show_finding(finding: Mapping[str, Any]) -> None:
    show(finding_text(finding))


def save(path: Path, content: bytes) -> None:
    try:
        path.write_bytes(content)
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from None


@contextlib.contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise click.FileError(str(error.filename), error.strerror) from None
