"""Says what is compared of a call's result: its data and MCP blocks, with and without the masks of result rules."""

from collections.abc import Sequence
from typing import Any

from skills_app.calls.live import Outcome, success
from skills_app.calls.results.masking import masked_again
from skills_app.calls.shadows.comparing import Side
from skills_app.detection.repeats import without_repeats
from skills_app.formats.content_blocks import blocks_beside_data
from skills_app.formats.jsontext import parsed
from skills_app.schemas.redaction import Secrets
from skills_app.schemas.schema import Schema

_BLOCKS_KEY = "$content"


def answer_in(outcome: Outcome) -> Any:
    """Returns the data, with the blocks that do not merely repeat it. For an error, it returns the status and code."""
    if outcome["error"]:
        return f"{outcome['status_code']} {outcome['error']['code']}"
    data = parsed(outcome["data"])
    if blocks := blocks_beside_data(outcome.get("blocks", ())):
        return (data if isinstance(data, dict) else {"result": data}) | {_BLOCKS_KEY: blocks}
    return data


def sides_of(results: Sequence[Sequence[Outcome]], schemas: Sequence[Schema | None], hidden: Secrets) -> list[Side]:
    """Masks in the stored copy of each result whatever any of the schemas masks in any of them."""
    sides = [_side_of(each, schemas, hidden) for each in results]
    return [side._replace(masked=without_repeats(side.masked, hidden)) for side in sides]


def _side_of(outcomes: Sequence[Outcome], schemas: Sequence[Schema | None], hidden: Secrets) -> Side:
    """`outcomes` are a result's `with_and_without_masks`. Adds what the schemas mask to `hidden`."""
    masked = outcomes[0]
    for schema in () if masked["error"] else schemas:
        masked = masked_again(masked | success(parsed(masked["data"])), schema, hidden)
    return Side([answer_in(each) for each in outcomes], answer_in(masked))
