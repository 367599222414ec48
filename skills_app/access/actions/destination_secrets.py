"""Sets and deletes the secrets of destinations."""

import re

from policies.destinations import PACKAGE
from policies.models import Actor, Destination, DestinationSecret
from policies.roles import RolePermission
from skills_app.access.actions.destinations import save_destination
from skills_app.changes.lookups import find_row
from skills_app.changes.refusals import invalid
from skills_app.changes.transaction import change
from skills_app.formats.mcp import STDIO
from skills_app.formats.oauth import MAX_TOKEN_LENGTH
from skills_app.infra import clock
from skills_app.infra.encryption import encrypt
from skills_app.manifests.placement import CONTROL_CHARACTER
from skills_app.manifests.sql_statements import SQL_DATABASE
from skills_app.messages import msg
from skills_app.rights import require_permission

_CREDENTIAL_NAME = re.compile(r"\w*(TOKEN|KEY|SECRET|PASSWORD)", re.IGNORECASE)


def _check(origin: str, name: str, value: str) -> None:
    # The errors quote neither the value nor the name, where a secret may have been pasted by mistake.
    if not 0 < len(value) <= MAX_TOKEN_LENGTH or CONTROL_CHARACTER.search(value):
        problem = msg("A secret is one line of 1 to {most:,} characters.", most=MAX_TOKEN_LENGTH)
        raise invalid("value", problem, msg("Paste it alone, on one line."))
    in_env_file = msg("Set any other in the env file, on the host.")
    # Only the host decides what runs on a worker and which of its files are opened. NODE_OPTIONS could change that.
    if (STDIO.fullmatch(origin) or PACKAGE.fullmatch(origin)) and not _CREDENTIAL_NAME.fullmatch(name):
        problem = msg("A program takes only secrets whose names end in TOKEN, KEY, SECRET or PASSWORD.")
        raise invalid("name", problem, in_env_file)
    if SQL_DATABASE.fullmatch(origin) and not value.startswith(("postgresql://", "postgres://")):
        raise invalid("value", msg("A database's secret is a postgresql:// URL."), in_env_file)


def set_secret(*, actor: Actor, destination_id: int, name: str, value: str) -> tuple[DestinationSecret, bool]:
    """Also lists the variable for the destination, if it is not listed yet. Says if the secret is new."""
    require_permission(actor, RolePermission.EDIT_DESTINATIONS)
    with change(actor) as current:
        destination = find_row(Destination.objects.all(), pk=destination_id)
        _check(destination.origin, name, value := value.strip())
        save_destination(actor=actor, origin=destination.origin, extend=True, env=[name])
        columns = {"encrypted_value": encrypt(value), "set_by": actor.name, "set_at": clock.now()}
        secret, is_new = destination.secrets.update_or_create(name=name, defaults=columns)
        current.record("destination.secret_set", destination, None if is_new else {"name": name}, {"name": name})
        current.touch_access()
    return secret, is_new


def delete_secret(*, actor: Actor, destination_id: int, name: str) -> None:
    """The variable stays listed, so its value then comes from the env file or the environment."""
    require_permission(actor, RolePermission.EDIT_DESTINATIONS)
    with change(actor) as current:
        destination = find_row(Destination.objects.all(), pk=destination_id)
        find_row(destination.secrets.all(), name=name).delete()
        current.record("destination.secret_deleted", destination, before={"name": name})
        current.touch_access()
