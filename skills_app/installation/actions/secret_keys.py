"""Replaces the installation's secret key."""

from django.conf import settings
from django.db.models import Model

from policies.models import HOST, Connection, DestinationSecret, Provider, Revocation
from skills_app.audit.chain import head_signature, head_to_append_to, lock_head
from skills_app.changes.refusals import invalid, stale
from skills_app.changes.transaction import change
from skills_app.infra.encryption import (
    RetiredKey,
    all_secret_keys,
    encrypt_again,
    encrypt_retired_keys,
    key_fingerprint,
    retired_keys,
)
from skills_app.infra.rows import update_rows
from skills_app.messages import msg
from skills_app.models import Installation

_SECRET_COLUMNS: list[tuple[type[Model], str]] = [
    (DestinationSecret, "encrypted_value"),
    (Provider, "encrypted_secret"),
    (Connection, "encrypted_tokens"),
    (Revocation, "encrypted_tokens"),
    (Revocation, "encrypted_client"),
]


def rotate_secret_key(*, new_key: str) -> None:
    """Stores the old key encrypted with `new_key`, so that old payloads stay readable without being encrypted again."""
    if new_key in all_secret_keys():
        raise invalid("key", msg("This installation has had that key."), msg("Make one with: openssl rand -hex 32"))
    with change(HOST) as current:
        if (head := lock_head()) is None:
            raise stale(msg("The key has just been rotated by someone else."))
        head = head_to_append_to(head)
        retired = [*retired_keys, RetiredKey(settings.SECRET_KEY, head.position)]
        Installation.objects.update(
            key_fingerprint=key_fingerprint(new_key), retired_keys=encrypt_retired_keys(retired, new_key)
        )
        _encrypt_secrets_again(new_key)
        head.signature = head_signature(head, new_key)
        head.save()
        before, after = ({"fingerprint": key_fingerprint(key)[:12]} for key in (settings.SECRET_KEY, new_key))
        current.record("secret_key.rotated", "installation", before, after)


def _encrypt_secrets_again(new_key: str) -> None:
    """Unlike payloads, these never expire. So someone who has the old key could read them in every later backup."""
    for model, column in _SECRET_COLUMNS:
        stored = model._default_manager.exclude(**{column: ""}).values_list("pk", column)
        update_rows(model, [{"id": pk, column: encrypt_again(text, new_key)} for pk, text in stored])
