import re
from typing import Any

from skills_app.formats.jsontext import JsonError
from skills_app.formats.jsontext import parse_json as parse

# This is the default nesting limit, minus the level that {"value": ...} adds.
_MAX_LEVELS = 63
_FENCED = re.compile(r"\s*```(?:json)?[ \t]*(?=\r?\n)(.*)```\s*", re.DOTALL | re.IGNORECASE)


def parse_json(input_data: dict[str, Any], context: dict[str, Any]) -> dict[str, Any]:
    text = input_data["text"].removeprefix("\ufeff")
    try:
        value = parse(fenced[1] if (fenced := _FENCED.fullmatch(text)) else text, _MAX_LEVELS)
    except JsonError as error:
        suggestion = "Correct the text there. JSON has double quotes, no comments and no trailing commas."
        context["refuse"](f"The text is not valid JSON: {error.message}.", suggestion)
    return {"value": value}
