"""Masks every part of a successful outcome alike: its data, its blocks and its response headers."""

from collections.abc import Callable, Iterable
from typing import Any

from skills_app.calls.live import Outcome
from skills_app.formats.content_blocks import Block, PackedBlock, following
from skills_app.schemas.redaction import MASK, Redaction, Secrets, redact
from skills_app.schemas.schema import Schema

# A client would refuse the whole result if one of these fields of a block were changed.
_NEVER_MASKED = ("type", "data", "blob", "mimeType", "annotations", "size")


def _masked_fields(block: Block, mask: Callable[[Any], Any], skipped: tuple[str, ...] = _NEVER_MASKED) -> Block:
    masked = {key: value if key in skipped or key == "resource" else mask(value) for key, value in block.items()}
    if isinstance(resource := block.get("resource"), dict):
        return masked | {"resource": _masked_fields(resource, mask)}
    return masked | ({"resource": mask(resource)} if "resource" in block else {})


def _masked_block(packed: PackedBlock, mask: Callable[[Any], Any]) -> PackedBlock:
    """Masks a block, except for a text that repeats the data, which `with_data` keeps the same as the data."""
    skipped = (*_NEVER_MASKED, "text") if "path" in packed else _NEVER_MASKED
    return packed | {"block": _masked_fields(packed["block"], mask, skipped)}


def with_data(outcome: Outcome, data: Any) -> Outcome:
    """Returns the outcome with a masked copy of its data, which the blocks that repeat the data then repeat."""
    blocks = [following(packed, data) for packed in outcome.get("blocks", ())]
    return outcome | {"data": data} | ({"blocks": blocks} if blocks else {})


def masked_beside_data(outcome: Outcome, mask: Callable[[Any], Any]) -> Outcome:
    """Applies `mask` to the blocks and the response headers."""
    if blocks := outcome.get("blocks"):
        outcome = outcome | {"blocks": [_masked_block(packed, mask) for packed in blocks]}
    if headers := (metadata := outcome.get("execution_metadata", {})).get("response_headers"):
        outcome = outcome | {"execution_metadata": metadata | {"response_headers": mask(headers)}}
    return outcome


def with_masked_note(outcome: Outcome, kinds: Iterable[str], paths: Iterable[str]) -> Outcome:
    """Adds to what the outcome's metadata says that rules have masked."""
    metadata = outcome.get("execution_metadata", {})
    earlier = metadata.get("masked", {"kinds": (), "paths": ()})
    masked = {"kinds": sorted({*earlier["kinds"], *kinds}), "paths": sorted({*earlier["paths"], *paths})}
    return outcome | {"execution_metadata": metadata | {"masked": masked}}


def masked_again(outcome: Outcome, schema: Schema | None, hidden: Secrets, *, for_caller: bool = False) -> Outcome:
    """Masks an outcome that a caller may see, by another schema or for storage. Adds what it masks to `hidden`."""
    fits_schema = "output_mismatch" not in outcome.get("execution_metadata", {})
    revealed = revealed_in(outcome["data"])
    redaction = Redaction(schema, hidden, for_caller=for_caller, fits_schema=fits_schema, revealed=revealed)
    data = redaction.of(outcome["data"])
    outcome = masked_beside_data(masked_beside_data(outcome, redaction.beside), hidden.scrub)
    return with_data(outcome, data if for_caller else hidden.scrub(data))


def revealed_in(shown: Any) -> set[str]:
    """Returns the values in a caller's copy that their names would have masked, had a schema not said to show them."""
    redact(shown, None, found := Secrets(), for_caller=True)
    return found.values - {MASK}
