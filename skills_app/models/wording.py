"""Model fields that store a message as its template and parameters, so that it can be translated when it is read."""

import json
from typing import Any

from django.db import models

from skills_app.formats.jsontext import to_json
from skills_app.messages import packed, unpacked

_PACKED = "\x1e"


class MessageField(models.TextField):
    """A text column for a message. A plain string, such as a person's comment, is stored as it is."""

    def get_prep_value(self, value: Any) -> Any:
        is_plain = value is None or (type(value) is str and not value.startswith(_PACKED))
        return value if is_plain else _PACKED + to_json(packed(value))

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return unpacked(json.loads(value[1:])) if value and value.startswith(_PACKED) else value


class MessageListField(models.JSONField):
    def get_prep_value(self, value: Any) -> Any:
        return super().get_prep_value(packed(value))

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return unpacked(super().from_db_value(value, expression, connection))
