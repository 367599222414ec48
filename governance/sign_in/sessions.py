from datetime import timedelta
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone


def set_fixed_expiry(request: HttpRequest, **_: Any) -> None:
    """Stops writes from extending the session, which would let a person keep roles after leaving an OIDC group."""
    # Django compares the expiry with the host's clock.
    request.session.set_expiry(timezone.now() + timedelta(seconds=settings.SESSION_COOKIE_AGE))  # noqa: TID251
