"""Makes the drafts for a document's operations, and adds what can be proposed only once they are made."""

import contextlib
from typing import Any

from skills_app.imports.drafts import Draft, SkipError
from skills_app.imports.openapi.auth import auth_notes
from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.envelopes import propose_error_when
from skills_app.imports.openapi.identifiers import mark_identifiers
from skills_app.imports.openapi.operations import OperationConverter
from skills_app.imports.openapi.parsing import ApiObject, mapping
from skills_app.imports.openapi.response_headers import useful_headers


def draft_operations(
    api: Api,
    operations: list[tuple[str, str, ApiObject | SkipError]],
    base_url: str,
    prefix: str,
    auth: dict[str, Any] | None,
) -> list[Draft]:
    converter, drafts = OperationConverter(api, base_url, prefix, auth), []
    for method, path, item in operations:
        drafts.append(draft := converter.draft(method, path, item))
        if not draft.reason and not isinstance(item, SkipError):
            operation = mapping(item[method])
            draft.notes += auth_notes(api, operation) if auth is None else []
            _describe_reply(api, path, operation, draft)
    mark_identifiers(api, [draft for draft in drafts if not draft.reason])
    return drafts


def _describe_reply(api: Api, path: str, operation: ApiObject, draft: Draft) -> None:
    execution = draft.document["execution"]
    if headers := useful_headers(api, operation, execution.get("request", {}).get("query", ())):
        execution["response_headers"] = headers
    if execution["method"] not in ("http_head", "http_options") and execution.get("reply_format") != "base64":
        # The draft already has a note about a response that cannot be read.
        with contextlib.suppress(SkipError):
            if proposal := propose_error_when(api, path, operation):
                draft.document["response"] = proposal.response
                draft.notes.append(proposal.note)
