"""Turns the reply of a call that succeeded into the content of an MCP tool result."""

from functools import lru_cache
from typing import Any
from urllib.parse import quote

from msgspec import Raw

from skills_app.formats import mcp
from skills_app.formats.content_blocks import Block, ReplyWithBlocks
from skills_app.formats.files import take_files
from skills_app.formats.jsontext import as_text, parsed, payload_to_json
from skills_app.limits import MIB
from skills_app.manifests.manifest import Manifest
from skills_app.messages import joined, msg
from skills_app.schemas.redaction import MASK
from skills_app.schemas.schema import properties_of, required_of, subschemas, types_of

ToolResult = dict[str, Any]

# The note to show the model for each metadata flag that marks a result as unreal or incomplete.
_NOTES = {
    "dry_run": msg("This was a dry run: nothing was done, and the result is only an example."),
    "degraded": msg("The skill is failing, so this is a fallback's result: perhaps old, or empty."),
    "mock": msg("A mock answered this call or one of its steps. It did nothing, and its data is made up."),
    "partial": msg("This result is incomplete: there was more than could be returned."),
    "masked": msg("A rule has replaced some values with [REDACTED]. Do not guess them, or write that text anywhere."),
    "sample": msg("This is only a sample of the result. The whole was too large to keep."),
    "accepted": msg("The upstream has only accepted the request, and may not have done it yet. Do not send it again."),
    "not_modified": msg("Nothing has changed since the copy that you have."),
}
# With any of these in its metadata, a result may have been passed on although it does not fit its schema.
_MAY_NOT_FIT = (*_NOTES, "response_headers", "output_mismatch", "settlement")
# Model vendors refuse a whole request that has an image of another type, such as SVG, or a longer one.
_IMAGE_TYPES = {f"image/{kind}": f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp")}
_IMAGE_TYPES["image/jpg"] = "image/jpeg"
_MAX_IMAGE_LENGTH = 5 * MIB


def text_block(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


@lru_cache(maxsize=8192)
def wraps_result(manifest: Manifest) -> bool:
    """Returns whether the result goes inside {"result": ...}, since clients before 2026-07-28 accept only objects."""
    return manifest.output_schema is not None and types_of(manifest.output_schema.at(certain=True)) != ["object"]


@lru_cache(maxsize=8192)
def declares_output_schema(manifest: Manifest) -> bool:
    """Returns whether the skill has an output schema that every result matches, since clients refuse any other."""
    execution, schema = manifest.execution, manifest.output_schema
    if schema is None or execution.on_invalid_output == "pass" or manifest.max_chars:
        return False
    # A file is sent as a block, so the structured content lacks the base64 that such a schema describes.
    names = (properties_of([node]) + required_of([node]) for _, node in subschemas(schema.root))
    gives_files = execution.reply_format == "base64" or any({"media_type", "base64"} <= set(each) for each in names)
    has_fallback = execution.fallback_skill or execution.fallback_strategy == "return_empty"
    return not (has_fallback or (gives_files and execution.method != "mcp"))


def succeeded(reply: dict[str, Any], manifest: Manifest | None, may_have_schema: bool = True) -> ToolResult:
    """`may_have_schema` is False if this caller's list of tools leaves the tool's output schema out."""
    data, notes = reply["data"], notes_on(reply["execution_metadata"])
    schema = manifest.output_schema if manifest and may_have_schema and declares_output_schema(manifest) else None
    is_from_mcp = manifest is not None and manifest.execution.method == "mcp"
    if isinstance(data, Raw) and _needs_parsing(bytes(data), reply["execution_metadata"], has_schema=bool(schema)):
        data = parsed(data)
    if isinstance(reply, ReplyWithBlocks):
        blocks = reply.blocks
    elif is_from_mcp and not schema and _holds_blocks(data):
        return {"content": [*data["content"], *notes], "isError": False}
    else:
        text, files = data if isinstance(data, str) else payload_to_json(data).decode(), list[dict[str, str]]()
        rest = take_files(data, files) if '"base64":' in text and not is_from_mcp else data
        blocks = [text_block(text), *reply.get("content", ())]
        if files:
            blocks, data = _with_files(rest, files, reply["execution_metadata"]["call_id"]), rest
            if not schema:
                # Some clients show the model only the structured content if there is any, which would hide the files.
                return {"content": [*blocks, *notes], "isError": False}

    if schema and not isinstance(data, Raw) and not schema.validator.is_valid(data):
        # A client would discard a result that breaks the schema, and the model would think that nothing was done.
        masked = msg("The call succeeded, so do not repeat it. Its result is masked, and no longer fits its schema.")
        other = msg("The call succeeded, so do not repeat it. It has no result that fits its schema.")
        is_made_up = any(reply["execution_metadata"].get(key) for key in ("dry_run", "mock"))
        note = [] if is_made_up else [text_block(masked if MASK in as_text(data) else other)]
        return {"content": [*note, *notes, *blocks], "isError": True}
    is_object = memoryview(data)[:1] == b"{" if isinstance(data, Raw) else isinstance(data, dict)
    is_wrapped = wraps_result(manifest) if manifest and schema else not is_object
    structured = {"result": data} if is_wrapped else data
    if "truncated" in reply["execution_metadata"]:
        # A model that is shown only the structured content must not take a part for the whole.
        structured = structured | {"_truncated": _truncation_note(reply["execution_metadata"])}
    return {"content": [*blocks, *notes], "isError": False, "structuredContent": structured}


def _needs_parsing(text: bytes, metadata: dict[str, Any], *, has_schema: bool) -> bool:
    """Returns whether large data must be looked into. The worker has validated it, so usually its text will do."""
    if not text.startswith((b"{", b"[")) or text.startswith(b'{"content":[') or b'"base64":' in text:
        return True
    return has_schema and (MASK.encode() in text or any(map(metadata.get, _MAY_NOT_FIT)))


def notes_on(metadata: dict[str, Any]) -> list[Block]:
    notes: list[str] = [note for key, note in _NOTES.items() if metadata.get(key)]
    if broken := [each["message"] for each in metadata.get("output_mismatch", ()) if "guarantee" in each]:
        notes.append(joined((msg("This result may be wrong."), *broken)))
    if headers := metadata.get("response_headers"):
        location = next((value for name, value in headers.items() if name.lower() == "location"), None)
        if location and metadata.get("accepted"):
            notes.append(msg("Its status or its result will be at {location}", location=location))
        lines = (f"{name}: {value}" for name, value in headers.items())
        notes.append("\n".join([msg("The upstream's reply had these headers:"), *lines]))
    if "truncated" in metadata:
        notes.append(_truncation_note(metadata))
    return [text_block(note) for note in notes]


def _truncation_note(metadata: dict[str, Any]) -> str:
    total, following = metadata["truncated"]["total_chars"], metadata["truncated"]["next"]
    note = msg("This is only the first part of the result, which has {total:,} characters.", total=total)
    return joined((note, how_to_read_on(metadata["call_id"], following) if following else ""))


def how_to_read_on(call_id: str, cursor: str) -> str:
    return msg(
        'For the next part, call {tool} with {{"call_id": "{id}", "cursor": "{cursor}"}}. To search the whole result,'
        ' give "select", a JMESPath expression, in place of "cursor". Do not repeat the call itself.',
        tool=mcp.RESULT_TOOL,
        id=call_id,
        cursor=cursor,
    )


def _with_files(rest: Any, files: list[dict[str, str]], call_id: str) -> list[Block]:
    """Returns a block for each file, and then the rest of the data, unless that says no more than an image does."""
    blocks = [_file_block(file, f"skillward://calls/{call_id}/{number}") for number, file in enumerate(files, 1)]
    is_only_an_image = blocks[0]["type"] == "image" and rest == {"media_type": files[0]["media_type"]}
    return blocks if is_only_an_image else [*blocks, text_block(as_text(rest))]


def _file_block(file: dict[str, str], uri: str) -> Block:
    media_type, content = file["media_type"].partition(";")[0].strip().lower(), file["base64"]
    if media_type in _IMAGE_TYPES and 0 < len(content) <= _MAX_IMAGE_LENGTH:
        return {"type": "image", "data": content, "mimeType": _IMAGE_TYPES[media_type]}
    if media_type.startswith("audio/") and content:
        return {"type": "audio", "data": content, "mimeType": media_type}
    uri += f"/{quote(file['filename'], safe='')}" if file.get("filename") else ""
    resource = {"uri": uri, "mimeType": media_type or "application/octet-stream", "blob": content}
    return {"type": "resource", "resource": resource}


def _holds_blocks(data: Any) -> bool:
    is_listed = isinstance(data, dict) and list(data) == ["content"] and isinstance(data["content"], list)
    return is_listed and all(map(mcp.is_content_block, data["content"]))
