"""The base URL for links that are made outside a request, such as the link to a consent page in a call's error."""

from django.conf import settings

from skills_app.models import Process


def web_url() -> str:
    return settings.PUBLIC_URL or settings.OWN_URL


def adopt_web_url() -> None:
    """Gives a worker an address for the links in its errors, where SKILLWARD_PUBLIC_URL is not set."""
    settings.OWN_URL = Process.objects.exclude(url="").order_by("-seen_at").values_list("url", flat=True).first() or ""
