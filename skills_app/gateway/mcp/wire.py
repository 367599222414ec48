"""Parses JSON-RPC messages, and checks them and their headers against each revision of MCP."""

from collections.abc import Collection
from typing import Any

from msgspec import Struct
from starlette.datastructures import Headers

from skills_app.errors import SkillwardError
from skills_app.formats import mcp
from skills_app.messages import as_sentence, joined, msg
from skills_app.runners.mcp.features import capabilities_of

# In these revisions an error whose request has no readable id has a null id, as in JSON-RPC. Later ones leave it out.
_NULL_ID_REVISIONS = ("2025-06-18", "2025-03-26", "2024-11-05")
_ROUTING_HEADERS = ("mcp-protocol-version", "mcp-method", "mcp-name")


class RpcError(Exception):
    """A JSON-RPC error. A method's `status` is sent only to stateless clients, as older ones read only a 200's body."""

    def __init__(self, code: int, message: str, status: int = 200, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.status, self.data = code, message, status, data

    @classmethod
    def of(cls, error: SkillwardError, bad_request_code: int) -> "RpcError":
        """Converts a refusal. MCP reserves JSON-RPC's own range, so one that has no code there gets its HTTP status."""
        return cls(_code_for(error.status, bad_request_code), error.full_message, data=error.as_body()["error"])

    @classmethod
    def of_reply(cls, reply: dict[str, Any]) -> "RpcError":
        """Converts the reply of a call that has failed, or has not ended."""
        metadata = reply["execution_metadata"]
        facts = {key: metadata[key] for key in ("call_id", "state", "url") if key in metadata}
        if not reply["error"]:
            cause = msg("The call is pending. Collect it with {tool}, giving its call_id.", tool=mcp.RESULT_TOOL)
            approval = msg("An approver can open {url} to decide it.", url=facts["url"]) if "url" in facts else ""
            return cls(reply["status_code"], joined((cause, approval)), data=facts)
        text = joined((as_sentence(reply["error_message"]), reply["suggestion"]))
        return cls(_code_for(reply["status_code"], mcp.INVALID_PARAMS), text, data=reply["error"] | facts)

    @classmethod
    def missing_capabilities(cls, features: Collection[str]) -> "RpcError":
        cause = msg("The client must declare these capabilities: {names}.", names=", ".join(sorted(features)))
        return cls(mcp.MISSING_CAPABILITY, cause, 400, {"requiredCapabilities": capabilities_of(features)})

    def reply(self, request_id: str | int | None, revision: str | None) -> dict[str, Any]:
        error = {"code": self.code, "message": self.message} | ({} if self.data is None else {"data": self.data})
        has_id = request_id is not None or revision in _NULL_ID_REVISIONS
        return {"jsonrpc": "2.0", **({"id": request_id} if has_id else {}), "error": error}


def _code_for(status: int, bad_request_code: int) -> int:
    return mcp.INTERNAL_ERROR if status >= 500 else bad_request_code if status == 400 else status


class Rpc(Struct, frozen=True):
    id: str | int
    method: str
    params: dict[str, Any]
    meta: dict[str, Any]
    is_stateless: bool

    @property
    def cursor(self) -> str:
        if not isinstance(cursor := self.params.get("cursor") or "", str):
            raise RpcError(mcp.INVALID_PARAMS, msg("cursor must be the nextCursor of the last page."))
        return cursor

    def reply(self, result: dict[str, Any]) -> dict[str, Any]:
        if self.is_stateless:
            meta = result.get("_meta", {}) | {"io.modelcontextprotocol/serverInfo": mcp.IMPLEMENTATION}
            result = {"resultType": "complete"} | result | {"_meta": meta}
        return {"jsonrpc": "2.0", "id": self.id, "result": result}


def id_of(message: Any) -> str | int | None:
    given = message.get("id") if isinstance(message, dict) else None
    return given if type(given) in (str, int) else None


def read_message(message: Any, headers: Headers) -> Rpc | None:
    """Returns the request in a message, or None for a notification or a response, which needs no answer."""
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        raise _invalid()
    if "method" not in message and ("result" in message or "error" in message):
        return None
    method, request_id = message.get("method"), id_of(message)
    params = {} if message.get("params") is None else message["params"]
    if not isinstance(method, str) or not isinstance(params, dict) or ("id" in message and request_id is None):
        raise _invalid()
    if request_id is None:
        return None
    meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
    header_revision = headers.get("mcp-protocol-version")
    is_stateless = mcp.REVISION_KEY in meta or header_revision == mcp.STATELESS_REVISION or method == "server/discover"
    if is_stateless:
        _check_stateless(method, params, meta, headers)
    elif header_revision and header_revision not in mcp.HANDSHAKE_REVISIONS and method != "initialize":
        raise _unsupported(header_revision)
    return Rpc(request_id, method, params, meta, is_stateless)


def _check_stateless(method: str, params: dict[str, Any], meta: dict[str, Any], headers: Headers) -> None:
    revision = meta.get(mcp.REVISION_KEY)
    if not isinstance(revision, str) or not isinstance(meta.get(mcp.CAPABILITIES_KEY), dict):
        keys = f"{mcp.REVISION_KEY} and {mcp.CAPABILITIES_KEY}"
        raise RpcError(mcp.INVALID_PARAMS, msg("params._meta must hold {keys}.", keys=keys), 400)
    expected = (revision, method, mcp.routing_name(method, params))
    for header, text in zip(_ROUTING_HEADERS, expected, strict=True):
        values = headers.getlist(header)
        if isinstance(text, str) and not (len(values) == 1 and mcp.header_matches(values[0].strip(), text)):
            cause = msg("The header {header} must be sent once, and match the body.", header=header)
            raise RpcError(mcp.HEADER_MISMATCH, cause, 400)
    if revision != mcp.STATELESS_REVISION:
        raise _unsupported(revision)


def _invalid() -> RpcError:
    return RpcError(mcp.INVALID_REQUEST, msg("That is not a JSON-RPC 2.0 message."), 400)


def _unsupported(revision: str) -> RpcError:
    data = {"supported": [mcp.STATELESS_REVISION, *mcp.HANDSHAKE_REVISIONS], "requested": revision}
    return RpcError(mcp.UNSUPPORTED_REVISION, msg("That revision of MCP is not supported."), 400, data)
