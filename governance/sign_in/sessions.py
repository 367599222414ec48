from datetime import timedelta
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone


def fix_expiry(request: HttpRequest, **_: Any) -> None:
    """Or each write to the session would renew it, and roles would outlive the provider's groups."""
    request.session.set_expiry(timezone.now() + timedelta(seconds=settings.SESSION_COOKIE_AGE))
