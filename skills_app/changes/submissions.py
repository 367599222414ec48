"""Makes sure that a form which is sent twice, by a second click or a reload, takes effect once."""

import contextlib
import time
from datetime import datetime, timedelta

from cryptography.fernet import InvalidToken
from django.conf import settings
from django.db import connection

from skills_app.errors import Code, SkillwardError
from skills_app.infra import clock
from skills_app.infra.encryption import decrypt_with, encrypt_with, sign
from skills_app.messages import msg
from skills_app.models import Submission

_RESPONSE_LIFETIME = timedelta(minutes=10)
_POLL_SECONDS = 0.1


def _id_of(token: str) -> str:
    return sign("submission", token)


def claim_submission(token: str, fingerprint: str) -> str | None:
    """Returns None if this is the form's first submission, and otherwise waits for the first and returns its response.

    Raises if that response cannot be repeated.
    """
    deadline = time.monotonic() + settings.WAIT_SECONDS
    while True:
        first, is_new = Submission.objects.get_or_create(pk=_id_of(token), defaults={"fingerprint": fingerprint})
        if is_new:
            return None
        if first.is_finished or time.monotonic() > deadline:
            break
        connection.close()  # Many clicks must not use up the pool that the first submission needs.
        time.sleep(_POLL_SECONDS)
    if first.fingerprint == fingerprint and clock.now() - first.sent_at < _RESPONSE_LIFETIME:
        with contextlib.suppress(InvalidToken):
            return decrypt_with(token, first.response)
    cause = msg("This form has been sent already, so it was not sent again.")
    raise SkillwardError(Code.STALE, cause, msg("Look at what it did. To do it once more, press the button again."))


def finish_submission(token: str, response: str) -> None:
    encrypted = response and encrypt_with(token, response)
    Submission.objects.filter(pk=_id_of(token)).update(is_finished=True, response=encrypted)


def release_submission(token: str) -> None:
    """Forgets a submission that was refused, so that the form can be sent again."""
    Submission.objects.filter(pk=_id_of(token)).delete()


def erase_old_submissions(now: datetime) -> None:
    # A form's CSRF token ends with its session, after which the form cannot be sent at all.
    Submission.objects.filter(sent_at__lt=now - timedelta(seconds=settings.SESSION_COOKIE_AGE)).delete()
    Submission.objects.filter(sent_at__lt=now - _RESPONSE_LIFETIME).exclude(response="").update(response="")
