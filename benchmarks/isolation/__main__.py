"""Runs every benchmark in this folder."""

import importlib
import pkgutil

import click

from benchmarks import isolation
from benchmarks.stage import scaled_option


@click.command()
@scaled_option
@click.pass_context
def main(context: click.Context, scaled: bool) -> None:
    for found in pkgutil.iter_modules(isolation.__path__, f"{isolation.__name__}."):
        if not found.name.endswith("__main__") and hasattr(module := importlib.import_module(found.name), "main"):
            click.echo(f"\n{str(module.__doc__).splitlines()[0]}")
            context.invoke(module.main, scaled=scaled)


if __name__ == "__main__":
    main()
