from django.conf import settings
from django.http import HttpRequest


def public_url(request: HttpRequest) -> str:
    """Returns the base URL at which people and agents reach this server, without a trailing slash."""
    return settings.PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")
