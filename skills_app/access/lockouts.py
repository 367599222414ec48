"""Reads and ends the lockouts that django-axes keeps after repeated wrong passwords."""

from datetime import datetime

from axes.models import AccessAttempt
from django.conf import settings
from django.utils import timezone

from policies.models import Account
from skills_app.infra.encryption import sign


def hash_sign_in_name(typed: str) -> str:
    """Hashes a typed name for the table of failed sign-ins, because people sometimes type a password there."""
    return sign("sign-in", typed)


def name_for_password_changes(account: Account) -> str:
    """Returns the name under which wrong old passwords are counted.

    They are counted apart from sign-ins, so that a person who is still signed in can end a lockout.
    """
    return f"{account.name} (password change)"


def lockouts_of(hashed_name: str) -> dict[str, datetime]:
    """Returns when the lockout ends for each address that is locked out."""
    now = timezone.now()  # noqa: TID251 django-axes goes by the host's clock.
    failed = AccessAttempt.objects.filter(username=hashed_name, attempt_time__gt=now - settings.AXES_COOLOFF_TIME)
    failures, ends = dict[str, int](), dict[str, datetime]()
    # There is a row for each address and browser. The lockout ends when the rows that remain are under the limit.
    for address, count, at in failed.order_by("-attempt_time").values_list(
        "ip_address", "failures_since_start", "attempt_time"
    ):
        failures[address] = failures.get(address, 0) + count
        if failures[address] >= settings.AXES_FAILURE_LIMIT:
            ends.setdefault(address, at + settings.AXES_COOLOFF_TIME)
    return ends


def end_lockouts(account: Account) -> None:
    names = account.name, name_for_password_changes(account)
    AccessAttempt.objects.filter(username__in=list(map(hash_sign_in_name, names))).delete()
