"""The code that PostgreSQL and SQLite share: the query, and the conversion of rows and errors for the skill."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from django.conf import settings

from skills_app.errors import Code, SkillwardError
from skills_app.formats.exact_numbers import ExactFloat
from skills_app.formats.jsontext import JsonError, check_value, to_json
from skills_app.infra.outbound import ReplyTooLargeError
from skills_app.manifests.manifest import Execution
from skills_app.messages import msg, shorten
from skills_app.runners.base import AttemptError, UpstreamEffect
from skills_app.runners.timing import retryable_error
from skills_app.schemas.redaction import Secrets

# This table identifies Skillward's own database, whatever host name or path was used to reach it.
OWN_TABLE = "skills_app_installation"


@dataclass(frozen=True)
class SqlQuery:
    url: str
    execution: Execution
    values: dict[str, Any]
    hidden: Secrets

    def _reason(self, error: object) -> str:
        return shorten(" ".join(self.hidden.scrub_text(str(error)).split()), 500).rstrip(".")

    def bad_values(self, error: object) -> AttemptError:
        cause = msg("The database refused the values: {reason}.", reason=self._reason(error))
        suggestion = msg("Change the input as the reason says. Nothing was changed.")
        refusal = SkillwardError(Code.UPSTREAM_REJECTED, cause, suggestion, status=422)
        return AttemptError(refusal, UpstreamEffect.ANSWERED)

    def bad_statement(self, error: object) -> AttemptError:
        cause = msg("The database refused the statement: {reason}.", reason=self._reason(error))
        suggestion = msg("Tell the user that the skill failed. Its author must correct its statement or side effects.")
        return AttemptError(SkillwardError(Code.UPSTREAM_ERROR, cause, suggestion), UpstreamEffect.ANSWERED)

    def rolled_back(self, code: Code, cause: str) -> AttemptError:
        """Builds the error for a rolled-back statement. A write that did not commit certainly had no effect."""
        effect = UpstreamEffect.ANSWERED if self.execution.read_only else UpstreamEffect.NONE
        return retryable_error(code, cause, effect)

    def timed_out(self) -> AttemptError:
        cause = msg("The statement was stopped after {ms} ms.", ms=self.execution.timeout_ms)
        return self.rolled_back(Code.TIMEOUT, cause)

    def busy(self, error: object) -> AttemptError:
        return self.rolled_back(Code.UPSTREAM_ERROR, msg("The database failed: {reason}.", reason=self._reason(error)))


def not_configured(cause: str) -> AttemptError:
    fix = msg("An operator must set its destination's variable to postgresql://USER@HOST/NAME or sqlite:////PATH.")
    return AttemptError(SkillwardError(Code.NOT_CONFIGURED, cause, fix), UpstreamEffect.NONE)


def own_database_error() -> AttemptError:
    return not_configured(msg("The URL leads to a database of Skillward's own, which no skill may reach."))


class Rows:
    """Collects rows as JSON values, up to the manifest's `max_rows`."""

    def __init__(self, query: SqlQuery) -> None:
        self._query, self._size = query, 0
        self._rows: list[dict[str, Any]] = []
        self.truncated = False

    def add(self, columns: Sequence[str], values: Sequence[Any]) -> None:
        if len(self._rows) == self._query.execution.max_rows:
            self.truncated = True
            return
        if len(set(columns)) < len(columns):
            raise self._query.bad_statement(msg("two of its columns have one name; rename one with AS"))
        row = dict(zip(columns, map(_json_value, values), strict=True))
        try:
            check_value(row, settings.LIMITS.nesting, allow_nul=True)
        except JsonError as error:
            raise self._query.bad_statement(error.message) from None
        self._size += len(to_json(row).encode())
        if self._size > settings.LIMITS.reply_bytes:
            raise ReplyTooLargeError
        self._rows.append(row)

    def result(self, changed: int | None) -> dict[str, Any]:
        count = len(self._rows) if changed is None else changed
        return {"rows": self._rows, "row_count": count, "truncated": self.truncated}


def _json_value(value: Any) -> Any:
    if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 300:
        if value == value.to_integral_value():
            return int(value)
        # Return a string if a float would lose digits.
        return float(value) if Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, ExactFloat):  # It came from a JSON column.
        return Decimal(value.text)
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_json_value, value))
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return base64.b64encode(value).decode() if isinstance(value, bytes | memoryview) else str(value)
