"""A call's reply, and the words in which a model is told of it."""

from dataclasses import dataclass
from typing import Any

from skills_app.formats.exact_numbers import dumps
from skills_app.formats.files import take_files

# The note to show the model for each metadata flag that marks a result as unreal or incomplete.
_NOTES = {
    "degraded": "This is a fallback's result.",
    "mock": "A mock answered this call or one of its steps. It did nothing, and its data is made up.",
    "partial": "This result is incomplete: there was more than could be returned.",
    "masked": "A rule has replaced some values with [REDACTED]. Do not guess them, or write that text anywhere.",
    "truncated": "This is only the first part of the result. To see other parts, make a narrower request.",
    "sample": "This is only a sample of the result. The whole was too large to keep.",
    "accepted": "The request was only accepted. The work may not be done yet. Do not make the call again.",
    "not_modified": "Nothing has changed since the copy that you have.",
}


@dataclass(frozen=True)
class Reply:
    body: dict[str, Any]

    @property
    def ok(self) -> bool:
        return bool(self.body["status_code"] == 200)

    @property
    def pending(self) -> bool:
        return bool(self.body["status_code"] == 202)

    @property
    def held(self) -> bool:
        """Whether the call is waiting for a person's approval."""
        return self.pending and self.body["execution_metadata"].get("state") == "awaiting_approval"

    @property
    def data(self) -> Any:
        return self.body["data"]

    @property
    def code(self) -> str | None:
        return self.body["error"] and self.body["error"]["code"]

    @property
    def call_id(self) -> str:
        return str(self.body["execution_metadata"]["call_id"])

    @property
    def next(self) -> str | None:
        """The cursor of the following part, if the result was cut."""
        return self.body["execution_metadata"].get("truncated", {}).get("next")

    @property
    def consent_url(self) -> str | None:
        """The page on which the user can give the consent that the call lacks."""
        return self._url_for("CONSENT_REQUIRED")

    @property
    def connection_url(self) -> str | None:
        """The page on which the user can connect the account that the call needs."""
        return self._url_for("CONNECTION_REQUIRED")

    def _url_for(self, code: str) -> str | None:
        details = self.body["error"].get("details", []) if self.code == code else []
        return next((detail["url"] for detail in details if "url" in detail), None)

    @property
    def took_effect_in_part(self) -> bool:
        """Whether the call failed, or its result was withheld, after a write had or may have taken effect."""
        return bool(self.code) and any("took_effect" in detail for detail in self.body["error"].get("details", []))

    @property
    def files(self) -> list[dict[str, str]]:
        """The files in the result. Each has `media_type`, `base64` and, if it is known, `filename`."""
        files: list[dict[str, str]] = []
        self._without_files(files)
        return files

    def _without_files(self, files: list[dict[str, str]]) -> list[Any]:
        """Returns the data, and then each further block of an MCP tool that does not repeat a part of the data."""
        parts = list(self.data.values()) if isinstance(self.data, dict) else []
        blocks = (block.get("text", _block_as_file(block)) for block in self.body.get("content", ()))
        return [_take_files(self.data, files), *(take_files(block, files) for block in blocks if block not in parts)]

    @property
    def text(self) -> str:
        """The result or the error, as text to show the model."""
        if self.held:
            return "The call is waiting for a person's approval, and will run once it is given. Do not make it again."
        if self.pending:
            return "The call has not ended. Do not make it again."
        if not self.ok:
            return f"{self.code}: {self.body['error_message']}\nSuggestion: {self._suggestion()}"
        metadata = self.body["execution_metadata"]
        files: list[dict[str, str]] = []
        data, *blocks = self._without_files(files)
        lines = [dumps(data, ensure_ascii=False)]
        lines += [block if isinstance(block, str) else dumps(block, ensure_ascii=False) for block in blocks]
        if files:
            lines.append("A file's content is left out of this text. The application has it.")
        if headers := metadata.get("response_headers"):
            lines.append(f"Response headers: {dumps(headers, ensure_ascii=False)}")
        return "\n".join([*lines, *(note for key, note in _NOTES.items() if metadata.get(key))])

    def _suggestion(self) -> str:
        # The server's suggestion tells a program how to fetch a token, which a model cannot do. After a workflow
        # has taken effect in part, it says instead not to run the workflow again.
        if self.consent_url and not self.took_effect_in_part:
            return f"Ask the user to give their consent at {self.consent_url} or in their application."
        if seconds := self.body["error"].get("retry_after"):
            return f"{self.body['suggestion']}\nIt may be tried again in {seconds} seconds."
        return str(self.body["suggestion"])


def _take_files(data: Any, files: list[dict[str, str]]) -> Any:
    """Works like `take_files`, and also takes the files among the content blocks of an MCP tool, resource or prompt."""
    match data:
        case {"content": [*blocks]} if len(data) == 1:
            data = {"content": list(map(_block_as_file, blocks))}
        case {"contents": [*contents]} if len(data) == 1:
            data = {"contents": list(map(_block_as_file, contents))}
        case {"messages": [*messages]}:
            data = data | {"messages": list(map(_block_as_file, messages))}
    return take_files(data, files)


def _block_as_file(block: Any) -> Any:
    match block:
        case {"type": "image" | "audio", "mimeType": media_type, "data": content}:
            return {"media_type": media_type, "base64": content}
        case {"role": _, "content": content}:
            return block | {"content": _block_as_file(content)}
        case {"type": "resource", "resource": {"uri": _, "blob": _} as resource}:
            return _block_as_file(resource)
        case {"uri": uri, "blob": content} as resource:
            media_type = resource.get("mimeType", "application/octet-stream")
            return {"media_type": media_type, "base64": content, "filename": uri}
    return block
