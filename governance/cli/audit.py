"""Commands, run on the server's machine, that verify, export or archive the audit log and rotate the secret key."""

import re
import secrets
import sys
from uuid import UUID

import click

from governance.cli.output import show, tell
from governance.home import Home, StartupError, write_private


@click.group()
def audit() -> None:
    """Check, export or archive the audit log."""


@audit.command()
@click.option("--head", default="", help="A head that an earlier check printed. The chain must still pass through it.")
def verify(head: str) -> None:
    """Verify the audit chain and print its head. If the chain is broken, name the first fault and exit with 1."""
    from governance.startup import open_database

    given = re.fullmatch(r"([1-9][0-9]{0,17}):([0-9a-f]{64})|0:|", head.strip().lower())
    if given is None:
        raise click.BadParameter("A head is a number, a colon and 64 hexadecimal digits.", param_hint="--head")
    open_database()
    from skills_app.audit.verification import BrokenChainError, Head, verify_chain

    try:
        reached = verify_chain(Head(int(given[1]), given[2]) if given[1] else None)
    except BrokenChainError as error:
        show(str(error))
        tell(
            "The audit chain is broken. Next: keep a copy of the database, and compare that row or file with a backup."
        )
        sys.exit(1)
    show(str(reached))
    tell(f"The audit chain is whole: {reached.position:,} links.")
    tell("Next: keep that head somewhere else, and later run: skillward audit verify --head HEAD")


@audit.command()
@click.option("--format", "file_format", type=click.Choice(["jsonl", "csv"]), default="jsonl", show_default=True)
@click.option("--calls", is_flag=True, help="Calls' records, without payloads, in the place of events.")
@click.option("--id", "call_id", type=click.UUID, help="Only the call with this id. It needs --calls.")
def export(file_format: str, calls: bool, call_id: UUID | None) -> None:
    """Write every audit event, or every call with those that are archived, to standard output, oldest first."""
    from governance.startup import open_database

    if call_id and not calls:
        raise click.UsageError("--id is a call's id, so it needs --calls.")
    open_database()
    from policies.models import AuditEvent
    from skills_app.audit import exports
    from skills_app.audit.archive_files import ArchiveError

    events = AuditEvent.objects.all()
    pages = exports.export_all_calls(file_format, call_id) if calls else exports.export(events, file_format)
    # The CSV header waits for the call that was asked for, so that an unknown id prints nothing.
    header = next(pages) if call_id and file_format == "csv" else b""
    has_rows = False
    try:
        for page in filter(None, pages):
            sys.stdout.buffer.write(page if has_rows else header + page)
            has_rows = True
    except ArchiveError as error:
        raise click.ClickException(f"The export is not complete. {error}") from None
    if call_id and not has_rows:
        raise click.ClickException("No call has this id, in the database or in the archive.")


@audit.command()
def archive() -> None:
    """Move old calls to archive files now, and shrink the database. A running server does this every 5 minutes."""
    from governance.startup import open_database

    open_database()
    from django.conf import settings

    from skills_app.audit.archive import archived_until
    from skills_app.audit.archive_files import ArchiveError, path_of
    from skills_app.calls.workers.archiving import ArchiveSummary, archive_old_calls
    from skills_app.infra.database import run_steps_now
    from skills_app.infra.free_space import shrink_database

    if not settings.ARCHIVES_CALLS:
        raise StartupError("Set SKILLWARD_ARCHIVE_PATH to a folder on a disk that lasts, and that you back up.")
    summary = ArchiveSummary()
    try:
        run_steps_now(archive_old_calls(summary, on_request=True))
    except ArchiveError as error:
        raise click.ClickException(f"{error} The calls that were not archived stay in the database.") from None
    finally:
        show(f"Calls copied to the archive: {summary.copied:,}. Calls that left the database: {summary.deleted:,}.")
    for file in summary.given_up:
        tell(f"The archive file {path_of(file)} is empty, so those of its calls that are in the database stay there.")
    run_steps_now(shrink_database())
    if until := archived_until():
        show(f"Calls up to {until:%Y-%m-%d %H:%M:%S} UTC are archived in {settings.ARCHIVE_PATH}.")
    else:
        show("No call is old enough to be archived.")


@click.command("rotate-key")
def rotate_key() -> None:
    """Replace the secret key with SKILLWARD_NEW_SECRET_KEY, or with a generated key. Stop every process first."""
    from governance import environment
    from governance.startup import MIN_KEY_LENGTH, open_database

    open_database()
    from skills_app.installation.actions.secret_keys import rotate_secret_key

    home, is_from_env = Home(), bool(environment.text("SKILLWARD_SECRET_KEY"))
    new_key = environment.text("SKILLWARD_NEW_SECRET_KEY") or ("" if is_from_env else secrets.token_urlsafe(48))
    if len(new_key) < MIN_KEY_LENGTH:
        raise StartupError(
            f"Set SKILLWARD_NEW_SECRET_KEY to at least {MIN_KEY_LENGTH} characters. Make one with: openssl rand -hex 32"
        )
    if not environment.database_url():
        home.lock()
    if not is_from_env:
        write_private(home.next_key, new_key + "\n")  # Saved first, so that a crash cannot lose the new key.
    rotate_secret_key(new_key=new_key)
    if not is_from_env:
        home.next_key.replace(home.key)
    show("The secret key is replaced. Stored data, consent tokens and the audit chain stay readable.")
    next_step = "set SKILLWARD_SECRET_KEY to the new key, and start every process." if is_from_env else "skillward up"
    tell(f"Next: {next_step}")
