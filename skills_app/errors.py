"""The one exception that reaches callers, and its codes."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any

from skills_app.messages import joined


class Code(StrEnum):
    status: int

    def __new__(cls, name: str, status: int = 0) -> "Code":
        code = str.__new__(cls, name)
        code._value_, code.status = name, status
        return code

    BAD_REQUEST = "BAD_REQUEST", 400
    VALIDATION_FAILED = "VALIDATION_FAILED", 400
    MANIFEST_INVALID = "MANIFEST_INVALID", 400
    UPSTREAM_REJECTED = "UPSTREAM_REJECTED", 400
    UNAUTHENTICATED = "UNAUTHENTICATED", 401
    CONSENT_REQUIRED = "CONSENT_REQUIRED", 403
    CONNECTION_REQUIRED = "CONNECTION_REQUIRED", 403
    POLICY_DENIED = "POLICY_DENIED", 403
    RESULT_WITHHELD = "RESULT_WITHHELD", 403
    APPROVAL_DENIED = "APPROVAL_DENIED", 403
    FORBIDDEN = "FORBIDDEN", 403
    USER_INACTIVE = "USER_INACTIVE", 403
    NOT_FOUND = "NOT_FOUND", 404
    SKILL_NOT_FOUND = "SKILL_NOT_FOUND", 404
    VERSION_EXISTS = "VERSION_EXISTS", 409
    RELEASE_BLOCKED = "RELEASE_BLOCKED", 409
    STALE = "STALE", 409
    IN_PROGRESS = "IN_PROGRESS", 409
    CANCELLED = "CANCELLED", 409
    SKILL_DISABLED = "SKILL_DISABLED", 410
    RESULT_EXPIRED = "RESULT_EXPIRED", 410
    TOO_LARGE = "TOO_LARGE", 413
    IDEMPOTENCY_MISMATCH = "IDEMPOTENCY_MISMATCH", 422
    THROTTLED = "THROTTLED", 429
    BUDGET_EXCEEDED = "BUDGET_EXCEEDED", 429
    RATE_LIMIT_EXCEEDED = "RATE_LIMIT_EXCEEDED", 429
    NOT_CONFIGURED = "NOT_CONFIGURED", 500
    EXECUTION_FAILED = "EXECUTION_FAILED", 500
    NETWORK_ERROR = "NETWORK_ERROR", 502
    UPSTREAM_ERROR = "UPSTREAM_ERROR", 502
    OUTPUT_INVALID = "OUTPUT_INVALID", 502
    OUTCOME_UNKNOWN = "OUTCOME_UNKNOWN", 502
    CIRCUIT_OPEN = "CIRCUIT_OPEN", 503
    UNAVAILABLE = "UNAVAILABLE", 503
    TIMEOUT = "TIMEOUT", 504


class SkillwardError(Exception):
    """A refusal or failure that names its cause and says what to do about it."""

    def __init__(
        self,
        code: Code,
        message: str,
        suggestion: str,
        *,
        details: Sequence[dict[str, Any]] = (),
        status: int | None = None,
        retryable: bool = False,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.suggestion = suggestion
        self.details = list(details)
        self.status = status or code.status
        self.retryable = retryable
        self.retry_after = retry_after

    @property
    def full_message(self) -> str:
        return joined((self.message, self.suggestion))

    @classmethod
    def from_body(cls, body: dict[str, Any]) -> "SkillwardError":
        error = body["error"]
        more = {"details": error["details"], "retryable": error["retryable"], "retry_after": error.get("retry_after")}
        return cls(Code(error["code"]), body["error_message"], body["suggestion"], status=body["status_code"], **more)

    def as_body(self) -> dict[str, Any]:
        error: dict[str, Any] = {"code": self.code.value, "retryable": self.retryable, "details": self.details}
        if self.retry_after is not None:
            error["retry_after"] = self.retry_after
        return {
            "status_code": self.status,
            "data": None,
            "error_message": self.message,
            "suggestion": self.suggestion,
            "error": error,
        }
