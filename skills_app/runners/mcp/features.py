"""What an MCP client can do besides calling. A call keeps these names, and its upstream is told of them."""

from collections.abc import Collection
from typing import Any

from skills_app.formats import mcp
from skills_app.formats.mcp import ELICIT

PROGRESS, TASKS = "progress", "tasks"
FORM, URL, SAMPLING, ROOTS = QUESTIONS = "elicitation.form", "elicitation.url", "sampling", "roots"
_BY_METHOD = {"sampling/createMessage": SAMPLING, "roots/list": ROOTS}
_ACTIONS = ("accept", "decline", "cancel")


def features_of(capabilities: Any) -> frozenset[str]:
    if not capabilities or not isinstance(capabilities, dict):
        return frozenset()
    found = {name for name in (SAMPLING, ROOTS) if isinstance(capabilities.get(name), dict)}
    if isinstance(modes := capabilities.get("elicitation"), dict):
        # A client that names no mode has forms, which came first.
        found |= {f"elicitation.{mode}" for mode in ("form", "url") if mode in modes} or {FORM}
    if isinstance(extensions := capabilities.get("extensions"), dict) and mcp.TASKS_EXTENSION in extensions:
        found.add(TASKS)
    return frozenset(found)


def capabilities_of(features: Collection[str]) -> dict[str, Any]:
    capabilities: dict[str, Any] = {name: {} for name in (SAMPLING, ROOTS) if name in features}
    if modes := [each.removeprefix("elicitation.") for each in (FORM, URL) if each in features]:
        capabilities["elicitation"] = {mode: {} for mode in modes}
    if TASKS in features:
        capabilities["extensions"] = {mcp.TASKS_EXTENSION: {}}
    return capabilities


def allowed_features(features: Collection[str], client_requests: Collection[str]) -> frozenset[str]:
    """Leaves out the questions that a manifest's `client_requests` does not allow."""
    return frozenset(each for each in features if each not in QUESTIONS or each.partition(".")[0] in client_requests)


def feature_for(question: Any) -> str | None:
    """Returns the feature that a client needs to answer a server's request, or None if no client could."""
    if not isinstance(question, dict) or not isinstance(params := question.get("params") or {}, dict):
        return None
    if question.get("method") != ELICIT:
        return _BY_METHOD.get(str(question.get("method")))
    if not isinstance(params.get("message"), str):
        return None
    if params.get("mode", "form") == "form":
        return FORM if isinstance(params.get("requestedSchema"), dict) else None
    # A client opens the link, so it must not be a script or a file.
    is_link = params["mode"] == "url" and str(params.get("url")).lower().startswith(("https://", "http://"))
    return URL if is_link else None


def is_answer_to(question: dict[str, Any], answer: Any) -> bool:
    if not isinstance(answer, dict):
        return False
    is_elicited = answer.get("action") in _ACTIONS and isinstance(answer.get("content") or {}, dict)
    return is_elicited or question["method"] != ELICIT


def link_question(message: str, url: str) -> dict[str, Any]:
    return {"method": ELICIT, "params": {"mode": "url", "message": message, "url": url}}
