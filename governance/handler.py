"""Django's ASGI handler for the admin and the management API."""

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest, HttpResponseBase


class SyncViewHandler(ASGIHandler):
    """Runs all the middleware and the view in one step, on the request's own thread.

    Every view is synchronous, and Django's own handler would go back to the event loop around each middleware.
    """

    def __init__(self) -> None:
        self.load_middleware(is_async=False)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await sync_to_async(self.get_response)(request)
