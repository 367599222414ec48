from pathlib import Path
from typing import TYPE_CHECKING

import click

from governance.cli.output import show, tell

if TYPE_CHECKING:
    from skills_app.installation.actions.restores import Restore


def report_restore(restored: "Restore") -> None:
    tell(restored.summary)
    if count := restored.writes_in_doubt:
        tell(f"Unfinished writes: {count}. They may have been sent since, so each will go to the inbox.")


@click.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def backup(file: Path) -> None:
    """Write the database, the secret key and skills' variables to one zip file. The server may be running."""
    from governance.backups import write_backup

    write_backup(file)
    show(f"The backup is in {file}.")
    tell(f"It holds every secret, so keep it private. Next, when it is needed: skillward restore {file}")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Take the place of the home's data, which is kept in a folder there.")
def restore(file: Path, replace: bool) -> None:
    """Restore SKILLWARD_HOME from a backup file. Stop the server first."""
    from governance.backups import restore_backup

    restored, old_data = restore_backup(file, replace=replace)
    show(f"{file} is restored." + (f" What it replaced is in {old_data}." if old_data else ""))
    report_restore(restored)
    tell("Next: skillward up")
