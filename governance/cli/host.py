"""Commands that change the database directly. They run on the server's machine and need no API key."""

import os
import shlex
import shutil
import sys
from typing import IO, Any

import click

from governance.cli.input_files import read_whole
from governance.cli.output import show, tell


@click.command()
@click.argument("name")
@click.option("--role", "roles", multiple=True, help="Repeat it for several. They replace the account's roles.")
@click.option("--user-source", type=click.Choice(["header", "token", "fixed"]), help="What names its calls' end user.")
@click.option("--user", help="Who this person is as an end user, or whom a fixed agent acts for.")
@click.option("--password-stdin", is_flag=True, help="Read a password for the admin from standard input.")
def account(name: str, roles: tuple[str, ...], password_stdin: bool, user_source: str | None, user: str | None) -> None:
    """Create or update an account, and print a new API key for it."""
    from governance.startup import open_database

    open_database()
    from policies.models import HOST, Account
    from policies.roles import Role
    from skills_app.access.actions.accounts import create_account, issue_key, update_account

    name, password = Account.normalize_username(name), _read_password() if password_stdin else None
    fields: dict[str, Any] = {"name": name, "password": password, "user_source": user_source, "user": user}
    if Account.objects.filter(name=name).exists():
        saved = update_account(actor=HOST, roles=roles or None, **fields)
    else:
        saved = create_account(actor=HOST, roles=roles, **fields)
    show(issue_key(actor=HOST, name=name, label="made on the host")[1])
    tell(f"{name} is {' and '.join(saved.roles) or 'an end user'}. That key is shown only this once.")
    if Role.AGENT in saved.roles:
        tell(f"Next: let it call a skill with: skillward grant SKILL {name}")
    elif not saved.roles:
        tell("Next: with a password, they can sign in at /me.")
    else:
        tell("Next: set SKILLWARD_KEY to it, and SKILLWARD_URL to the server's address.")


def _read_password() -> str:
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, err=True))
    try:
        return sys.stdin.buffer.readline(4096).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise click.ClickException("The password is not UTF-8 text.") from None


@click.command()
@click.argument("origin")
@click.option("--env", multiple=True, metavar="NAME", help="A variable that skills may send there.")
@click.option("--developer", multiple=True, metavar="ACCOUNT", help="Who may run unreviewed versions against it.")
@click.option("--queue", metavar="NAME", help="The Celery queue whose workers run its calls. calls is the default.")
@click.option("--ca-file", type=click.File(encoding="latin-1"), help="PEM certificates to trust there, and no others.")
@click.option("--command", help="For stdio:NAME, the command line of the MCP server that workers start.")
@click.option(
    "--path", type=click.Path(exists=True, file_okay=False), help="For python:PACKAGE, the folder that holds it."
)
def allow(
    origin: str,
    env: tuple[str, ...],
    developer: tuple[str, ...],
    queue: str | None,
    ca_file: IO[str] | None,
    command: str | None,
    path: str | None,
) -> None:
    """Let skills call an origin, sql:NAME, python:PACKAGE or stdio:NAME. Repeat to add variables or developers."""
    from governance.startup import open_database

    open_database()
    from django.conf import settings

    from policies.destinations import CALLS_QUEUE
    from policies.models import HOST
    from skills_app.access.actions.destinations import save_destination
    from skills_app.access.setup import variable_states
    from skills_app.processes.problems import ONE_PROCESS, unserved_queue
    from skills_app.processes.reports import separate_workers

    given: dict[str, Any] = {"env": env, "developers": developer}
    if queue is not None:
        given["queue"] = queue
    if ca_file:
        given["ca_certificates"] = read_whole(ca_file).strip() or "empty"
    if command is not None:
        given["command"] = _split_command(command)
    if path is not None:
        given["path"] = os.path.abspath(path)
    destination, _ = save_destination(actor=HOST, origin=origin, extend=True, **given)
    show(f"Skills may reach {destination}" + (f", with {', '.join(destination.env)}." if destination.env else "."))
    saved_queue, workers = destination.queue or CALLS_QUEUE, separate_workers()
    if destination.queue or queue is not None:
        show(f"Its queue is {saved_queue}.")
    if destination.queue and not workers:
        tell(f"Note: {ONE_PROCESS}")
    elif destination.queue and workers and not workers.is_served(saved_queue):
        tell(f"Note: {unserved_queue(saved_queue).text}")
    if unset := [each.name for each in variable_states(destination, workers) if not each.is_set]:
        lines = " and ".join(f"{name}=VALUE" for name in unset)
        place = f"the env file of each worker of the queue {saved_queue}" if workers else settings.VARIABLES_FILE
        tell(f"Next: add {lines} to {place}, one a line. Then: skillward register PATH")
    elif destination.command:
        tell(f"Next: import its tools with: skillward import {destination}")
    else:
        tell("Next: register a skill that calls it with: skillward register PATH")


def _split_command(line: str) -> list[str]:
    """Splits a command line, and makes the program's path absolute because workers start it in another folder."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise click.BadParameter(f"{error}.", param_hint="--command") from None
    if words and not shutil.which(words[0]):
        tell(f"Note: {words[0]} is no program on this host. It must be one on every worker.")
    return [os.path.abspath(words[0]), *words[1:]] if words and os.sep in words[0] else words
