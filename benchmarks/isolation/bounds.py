"""Prints a figure beside its bound. A missed bound makes the command fail, after it has printed its other figures."""

import math

import click


def check(what: str, figure: float, unit: str = "", *, at_most: float = math.inf, at_least: float = -math.inf) -> None:
    bound = f"at most {at_most:,g}" if at_most < math.inf else f"at least {at_least:,g}" if at_least > -math.inf else ""
    holds = at_least <= figure <= at_most
    shown = f"{figure:,.0f}" if abs(figure) >= 100 or figure == int(figure) else f"{figure:.2f}"
    click.echo(f"  {what:<72}{f'{shown} {unit}':<20}{bound}{'' if holds else '  MISSED'}".rstrip())
    if not holds:
        root = click.get_current_context().find_root()
        root.call_on_close(_fail)


def _fail() -> None:
    raise click.ClickException("A bound was missed.")
