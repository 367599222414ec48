"""Makes an import's drafts without a server."""

import json

from skills_app.imports.openapi.document import Api
from skills_app.imports.openapi.drafting import draft_operations
from skills_app.limits import Limits


def drafts_from(described):
    """Returns the drafts of an Api, or of a document that is given as a value, by their operations' ids."""
    api = described if isinstance(described, Api) else Api(json.dumps(described).encode(), Limits())
    drafts = draft_operations(api, list(api.operations()), "https://a.example", "a", None)
    return {draft.source: draft for draft in drafts}


def replying(schema, **media):
    return {"200": {"description": "Done.", "content": {"application/json": {"schema": schema, **media}}}}
