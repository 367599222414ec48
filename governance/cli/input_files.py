"""Reads the files that a command is given."""

from typing import IO, AnyStr

import click

from governance import environment


def read_whole(file: IO[AnyStr]) -> AnyStr:
    """Returns all of the file, or refuses it. Part of a file could be valid, and mean something else."""
    limit = environment.limits().manifest_bytes
    if len(content := file.read(limit + 1)) > limit:
        raise click.ClickException(f"{file.name} is over the limit of {limit:,} bytes (SKILLWARD_MAX_MANIFEST_BYTES).")
    return content
