"""Lets each form that a page shows be sent once. A second click or a reload gets the first response again."""

import json
import re
import secrets
from collections.abc import Callable
from hashlib import sha256

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import SimpleTemplateResponse

from skills_app.changes.submissions import claim_submission, finish_submission, release_submission
from skills_app.errors import Code, SkillwardError
from skills_app.infra.encryption import sign
from skills_app.messages import msg

# The name of the hidden input that carries a form's token.
SUBMISSION = "submission"
# A preview that arrives between two clicks changes the second of these.
NOT_ENTRIES = ("csrfmiddlewaretoken", "confirmed")
_TOKEN = re.compile(r"[\w-]{22,64}")


def new_token() -> str:
    return secrets.token_urlsafe(24)


def changed_nothing(response: HttpResponse) -> HttpResponse:
    """Marks a successful response after which the same form may be sent again, such as a simulation's."""
    response.changed_nothing = True  # type: ignore[attr-defined]
    return response


def submit_once(request: HttpRequest, respond: Callable[[SkillwardError | None], HttpResponse]) -> HttpResponse:
    """Calls `respond` with None for a form's first submission. Given an error instead, it must only show that."""
    if not _TOKEN.fullmatch(given := request.POST.get(SUBMISSION, "")):
        cause = msg("This form is out of date, so nothing was changed.")
        return respond(SkillwardError(Code.STALE, cause, msg("Check it, and press the button again.")))
    token = f"{request.user.pk} {given}"
    try:
        earlier = claim_submission(token, _fingerprint(request))
    except SkillwardError as error:
        return respond(error)
    if earlier is not None:
        return _restored(request, earlier)
    stored: str | None = ""  # After an exception nobody knows what was changed, so the form stays spent.
    try:
        response = respond(None)
        is_spent = response.status_code < 400 and not hasattr(response, "changed_nothing")
        stored = _stored(request, response) if is_spent else None
    except (Http404, PermissionDenied):
        stored = None
        raise
    finally:
        release_submission(token) if stored is None else finish_submission(token, stored)
    return response


def _fingerprint(request: HttpRequest) -> str:
    entries = {name: values for name, values in request.POST.lists() if name not in NOT_ENTRIES}
    files = {
        name: [sha256(b"".join(file.chunks())).hexdigest() for file in files] for name, files in request.FILES.lists()
    }
    return sign("entries", request.path, entries, files)


def _stored(request: HttpRequest, response: HttpResponse) -> str:
    if isinstance(response, SimpleTemplateResponse):
        response.render()
    # Reading the messages uses them up, so they are queued again. A rendered page has shown its own already.
    queued = list(messages.get_messages(request)) if response.has_header("Location") else []
    for message in queued:
        messages.add_message(request, message.level, message.message)
    return json.dumps(
        {
            "status": response.status_code,
            "location": response.get("Location"),
            "content": response.content.decode(),
            "messages": [(message.level, str(message.message)) for message in queued],
        }
    )


def _restored(request: HttpRequest, stored: str) -> HttpResponse:
    earlier = json.loads(stored)
    # The browser may or may not have taken the first response's cookie, which holds its messages.
    for level, text in dict.fromkeys(
        [*((each.level, each.message) for each in messages.get_messages(request)), *map(tuple, earlier["messages"])]
    ):
        messages.add_message(request, level, text)
    headers = {"Location": earlier["location"]} if earlier["location"] else {}
    return HttpResponse(earlier["content"], status=earlier["status"], headers=headers)
