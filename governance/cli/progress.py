"""Progress bars. They are drawn on standard error, and only if that is a terminal, so logs stay plain."""

import itertools
import os
import sys
from typing import Self

import click

from governance.cli.output import set_status_line


class ProgressBar:
    """A context manager that erases its bar at the end. `show` and `tell` may print while it is open."""

    def __init__(self, label: str, total: int | None = None, *, has_count: bool = True) -> None:
        """With no `total`, the bar only counts. Without `has_count`, it only shows its label."""
        self.is_shown = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        template = "%(label)s  %(info)s" if total is None else "%(label)s  [%(bar)s]  %(info)s"
        template = template if has_count else "%(label)s"
        # Click only formats the bar, because its own drawing would be broken by the lines that a command prints.
        self._bar = click.progressbar(
            itertools.count(), length=total, label=label, show_pos=True, bar_template=template, hidden=True
        )

    def __enter__(self) -> Self:
        self._draw()
        return self

    def __exit__(self, *exception: object) -> None:
        set_status_line("")

    def advance(self, steps: int = 1) -> None:
        self._bar.update(steps)
        self._draw()

    def _draw(self) -> None:
        if self.is_shown:
            # A line that wraps could not be erased. A terminal whose size was never set reports no columns.
            columns = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            set_status_line(self._bar.format_progress_line()[: columns - 1])
