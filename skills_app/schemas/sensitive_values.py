"""Guesses from a value itself whether it is secret."""

import re
from decimal import Decimal
from typing import Any

from skills_app.schemas.sensitive_names import Sensitivity, is_harmless_token

NUMBERS = (int, float, Decimal)
_SMALLEST_CREDENTIAL = 1000
# Each alternative has one group, which captures the secret.
SECRET_IN_TEXT = re.compile(
    # A password, or a token on its own, in a URL.
    r"://[^\s/@:]{0,200}+:([^\s/]{1,200})@|://([\w-]{20,200}+)@"
    # A setting in a connection string, a query, JSON or YAML.
    r"|(?:(?i:pass(?:w(?:or)?d|code|phrase)|pwd|secret|(?:access|refresh)_?token|(?:api|account)_?key)|[?&]token|密码)"
    r"[\"']?(?:=|：| ?: ?)[\"']?([^\s;&\"'，。]++)"
    r"|Bearer ([\w.~+/=-]{16,}+)|PRIVATE KEY-----\s*+((?:[^-]|-(?!----))++)"
)
_SENTENCE = re.compile(r"[a-z'] [a-z']++ [a-z]|[\u4e00-\u9fff]{4}")
# These values describe a credential and are not secret, as in {"token": "expired"}.
_STATUS_WORDS = {
    *("true", "false", "yes", "no", "none", "null", "required", "optional", "enabled"),
    *("disabled", "approved", "declined", "denied", "granted", "pending", "expired", "revoked", "valid"),
    *("invalid", "missing"),
}


def is_a_sentence(value: Any) -> bool:
    return isinstance(value, str) and not value.startswith("-----") and bool(_SENTENCE.search(value))


def is_secret(name: str, value: Any, sensitivity: Sensitivity) -> bool:
    if isinstance(value, str):
        is_plain = value[:9].lower() in _STATUS_WORDS or is_harmless_token(name, value)
        return bool(value) and (sensitivity is Sensitivity.PASSWORD or not is_plain)
    if sensitivity is Sensitivity.CREDENTIAL:  # A fraction or a small number is a price, a flag or a count.
        return type(value) is int and abs(value) >= _SMALLEST_CREDENTIAL
    return type(value) in NUMBERS and sensitivity is not Sensitivity.UNLESS_A_NUMBER
