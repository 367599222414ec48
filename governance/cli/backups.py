from pathlib import Path
from typing import TYPE_CHECKING

import click

from governance import environment
from governance.cli.output import show, tell

if TYPE_CHECKING:
    from skills_app.installation.actions.restores import Restore

# A script can tell this from 1, which means that nothing was backed up or restored.
_ARCHIVE_NOT_WHOLE = 3


def report_restore(restored: "Restore") -> None:
    tell(restored.summary)
    if count := restored.writes_in_doubt:
        tell(f"Unfinished writes: {count}. They may have been sent since, so each will go to the inbox.")


def _exit_if_not_whole(faults: list[str]) -> None:
    if faults:
        for fault in faults:
            tell(fault)
        tell("The archive is not whole. Copy each of these files from an earlier backup into the archive's folder.")
        raise click.exceptions.Exit(_ARCHIVE_NOT_WHOLE)


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Write the database, the secret key, skills' variables and the archive to one zip file. The server may run."""
    from governance.backups import write_backup

    faults = write_backup(file)
    show(f"The backup is in {file}.")
    tell(f"It holds every secret, so keep it private. Next, when it is needed: skillward restore {file}")
    _exit_if_not_whole(faults)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Take the place of the home's data, which is kept in a folder there.")
@click.option(
    "--resume",
    is_flag=True,
    help="For PostgreSQL: let unfinished writes go on. Only if the old server stopped for good before the backup.",
)
def restore(file: Path, replace: bool, resume: bool) -> None:
    """Restore a backup into SKILLWARD_HOME or, with DATABASE_URL, into an empty PostgreSQL. Stop the server first."""
    if not environment.database_url():
        if resume:
            raise click.UsageError("--resume is for moving to PostgreSQL, and DATABASE_URL is not set.")
        _restore_home(file, replace)
    elif replace:
        raise click.UsageError("--replace is for the embedded mode. Point DATABASE_URL at an empty database instead.")
    else:
        _restore_postgresql(file, resume)


def _restore_home(file: Path, replace: bool) -> None:
    from governance.backups import restore_backup

    restored, old_data, faults = restore_backup(file, replace=replace)
    show(f"{file} is restored." + (f" What it replaced is in {old_data}." if old_data else ""))
    report_restore(restored)
    tell("Next: skillward up")
    _exit_if_not_whole(faults)


def _restore_postgresql(file: Path, resume: bool) -> None:
    from governance.moving import move_to_postgresql

    moved = move_to_postgresql(file, resume=resume)
    show(f"{file} is restored into PostgreSQL: {moved.rows:,} rows.")
    if moved.chain.head:
        tell(f"The audit chain is whole. The backup's head is {moved.chain.head}.")
    else:
        tell(f"The audit chain was already broken in the backup. {moved.chain.problem}")
    report_restore(moved.restore)
    if moved.old_data:
        tell(f"The embedded database is now in {moved.old_data}, so that no server sends its writes again.")
    if moved.variables:
        tell(f"Skills' variables are in {moved.variables}. Each worker needs that file in its home.")
    tell("Next: start skillward serve, celery -A governance worker and celery -A governance beat")
    _exit_if_not_whole(moved.archive_faults)
