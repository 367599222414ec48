import hashlib
import re
import shlex
import ssl
from collections.abc import Collection
from typing import Any

from yarl import URL

from policies.destinations import (
    CALLS_QUEUE,
    JOBS_QUEUE,
    PACKAGE,
    QUEUE_NAME,
    VARIABLE_NAME,
    is_link_local,
    is_platform_variable,
    split_origin,
)
from policies.models import HOST, Actor, Destination
from policies.roles import RolePermission
from skills_app.access.destinations import skills_reaching
from skills_app.calls.runtime import current_snapshot
from skills_app.changes.lookups import find_account
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import change
from skills_app.errors import Code, SkillwardError
from skills_app.formats.mcp import STDIO
from skills_app.infra.outbound import tls_context
from skills_app.manifests.sql_statements import SQL_DATABASE
from skills_app.messages import msg
from skills_app.rights import require_permission

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
# A queue is the Redis key `skillward:NAME`. These names are Celery's, or those of Skillward's other keys and channels.
_RESERVED_QUEUES = {JOBS_QUEUE, "celery", "celeryev", "unacked", "unacked_index", "unacked_mutex", "change", "ended"}


def checked_origin(text: str) -> str:
    if len(text) <= 300 and any(kind.fullmatch(text.strip()) for kind in (STDIO, PACKAGE, SQL_DATABASE)):
        return text.strip()
    split = split_origin(text.strip())
    if split is None:
        suggestion = msg(
            "Write a scheme, a host and at most a port, such as https://api.example.com. "
            "The other kinds are sql:NAME, python:PACKAGE and stdio:NAME."
        )
        raise invalid("origin", msg("That is not an http or https origin."), suggestion)
    origin, rest = split
    if rest not in ("", "/"):
        problem = msg("A destination is a whole origin, with no path.")
        raise invalid("origin", problem, msg("Write {origin}.", origin=origin))
    if is_link_local(URL(origin).host or ""):
        raise invalid("origin", msg("Link-local addresses are never reached."), msg("Use the service's own address."))
    return origin


def _checked_variables(names: Collection[str]) -> list[str]:
    for name in names:
        if not VARIABLE_NAME.fullmatch(name):
            # The error does not quote the text, because the likely mistake is NAME=secret.
            suggestion = msg("Give the name alone, such as API_TOKEN. Its value goes in the server's env file.")
            raise invalid("env", msg("A variable's name holds only letters, digits and _."), suggestion)
        if is_platform_variable(name):
            problem = msg("{name} is one of the platform's own settings.", name=name)
            raise invalid("env", problem, msg("Use a variable with another name."))
    return sorted(set(names))


def _checked_queue(text: str) -> str:
    """Returns the name to store, which is empty for the default queue."""
    name, fix = text.strip(), msg("Choose a name such as internal, or calls for the default queue.")
    if name and not QUEUE_NAME.fullmatch(name):
        problem = msg("A queue's name has at most 64 lowercase letters, digits, - and _, and begins with neither sign.")
        raise invalid("queue", problem, fix)
    if name in _RESERVED_QUEUES:
        raise invalid("queue", msg("Celery or Skillward uses the name {name} for itself.", name=name), fix)
    return "" if name == CALLS_QUEUE else name


def _checked_certificates(text: str) -> str:
    """Returns only the certificates in the PEM text, which may also hold a private key."""
    if not text.strip():
        return ""
    certificates = "\n".join(_CERTIFICATE.findall(text)).replace("\r", "")
    try:
        if certificates and tls_context(certificates):
            return certificates + "\n"
    except (ssl.SSLError, TypeError):
        pass
    problem = msg("No certificate can be read from that.")
    raise invalid("ca_certificates", problem, msg("Use PEM text, which starts with -----BEGIN CERTIFICATE-----."))


def _checked_command(actor: Actor, destination: Destination, command: list[str] | None) -> list[str]:
    if not STDIO.fullmatch(destination.origin):
        if command is not None:
            raise invalid("command", msg("Only a stdio server has a command."), msg("Name the server as stdio:NAME."))
        return []
    if not (command if command is not None else destination.command) or (command and actor is not HOST):
        fix = msg('On the server, run: skillward allow {name} --command "COMMAND"', name=destination.origin)
        raise invalid("origin", msg("A stdio server needs a command, which is set only on the host."), fix)
    return command or destination.command


def _checked_path(actor: Actor, destination: Destination, path: str | None, created: bool) -> str:
    if not PACKAGE.fullmatch(destination.origin):
        if path is not None:
            raise invalid("path", msg("Only a Python package has a folder."), msg("Name it as python:PACKAGE."))
        return ""
    if actor is not HOST and (created or path is not None):
        fix = msg("On the server, run: skillward allow {name}", name=destination.origin)
        raise invalid("origin", msg("A Python package runs on the workers, so it is listed only on the host."), fix)
    return destination.path if path is None else path


def _check_database(destination: Destination) -> None:
    if SQL_DATABASE.fullmatch(destination.origin) and len(destination.env) != 1:
        fix = msg("Give one, such as ORDERS_DATABASE_URL. To change it, edit the destination in the admin.")
        raise invalid("env", msg("A database lists exactly one variable, which holds its URL."), fix)


def _facts(destination: Destination) -> dict[str, Any]:
    certificates = destination.ca_certificates
    return {
        "env": destination.env,
        "developers": [account.name for account in destination.developers.all()],
        "max_concurrency": destination.max_concurrency,
        "ca_sha256": hashlib.sha256(certificates.encode()).hexdigest() if certificates else None,
        **({"command": shlex.join(destination.command)} if destination.command else {}),
        **({"path": destination.path} if destination.path else {}),
        **({"queue": destination.queue} if destination.queue else {}),
    }


def save_destination(*, actor: Actor, origin: str, extend: bool = False, **given: Any) -> tuple[Destination, bool]:
    """Sets the given fields. With `extend`, the variables and developers are added to the existing lists."""
    require_permission(actor, RolePermission.EDIT_DESTINATIONS)
    with change(actor) as current:
        destination, created = Destination.objects.get_or_create(origin=checked_origin(origin))
        before = _facts(destination)
        lists = {key: [*(before[key] if extend else ()), *given[key]] for key in ("env", "developers") if key in given}
        destination.env = _checked_variables(lists.get("env", destination.env))
        destination.max_concurrency = given.get("max_concurrency", destination.max_concurrency)
        destination.queue = _checked_queue(given.get("queue", destination.queue))
        destination.ca_certificates = _checked_certificates(given.get("ca_certificates", destination.ca_certificates))
        destination.command = _checked_command(actor, destination, given.get("command"))
        destination.path = _checked_path(actor, destination, given.get("path"), created)
        _check_database(destination)
        destination.save()
        developers = lists.get("developers", before["developers"])
        if not actor.is_admin and actor.name in developers and actor.name not in before["developers"]:
            cause = msg("Only an admin grants rights to themselves.")
            raise SkillwardError(Code.FORBIDDEN, cause, msg("Ask an admin, or someone else in security."))
        destination.developers.set(map(find_account, developers))
        if created or _facts(destination) != before:
            action = "destination.created" if created else "destination.updated"
            current.record(action, destination, None if created else before, _facts(destination))
            current.touch_access()
        for secret in destination.secrets.exclude(name__in=destination.env):
            current.record("destination.secret_deleted", destination, before={"name": secret.name})
            secret.delete()
    return destination, created


def delete_destination(*, actor: Actor, destination: Destination) -> None:
    require_permission(actor, RolePermission.EDIT_DESTINATIONS)
    skills = skills_reaching(current_snapshot(), destination.origin)
    with change(actor) as current:
        current.record("destination.deleted", destination, before=_facts(destination) | {"skills": skills})
        destination.delete()
        current.touch_access()
