from django.conf import settings
from django.http import HttpRequest


def public_url(request: HttpRequest) -> str:
    """Where people and agents reach this server, with no slash at its end."""
    return settings.PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")
