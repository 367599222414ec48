"""Guesses from the name of a field or a variable whether its value is sensitive."""

import re
from enum import Enum, auto
from functools import lru_cache
from typing import Any


class Sensitivity(Enum):
    # A password is secret whatever it looks like. A credential is not, if it is a word such as "expired".
    PASSWORD = auto()
    CREDENTIAL = auto()
    # Text here is a credential, but a number is a count, as under `tokens`. Only `sensitivity_in` gives this.
    UNLESS_A_NUMBER = auto()
    # A private value, such as a card's number, may be shown to the caller but must never be stored.
    PRIVATE = auto()


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")
# These suffixes may follow a sensitive word, as in password_new or private_key_pem.
_SUFFIX = (
    "(hash|value|header|confirm|confirmation|new|old|current|again|repeat|plain|text|string|raw"
    "|pem|der|hex|base|b|json)*$"
)
_PASSWORD = re.compile(f"(password|passwd|pwd|passphrase|passcode|密码|密碼|口令)s?{_SUFFIX}")
_CREDENTIAL = re.compile(
    "(secret|credential|authorization|cookie|token|jwt|connectionstring|mnemonic|seedphrase|secretkeybase"
    f"|(api|app|access|secret|private|signing|encryption|auth|license|session)key|密钥|秘钥|私钥|令牌)s?{_SUFFIX}"
)
_HARMLESS_TOKEN = re.compile(
    f"(page|next|continuation|cursor|pagination|paging|sync)token{_SUFFIX}|.(?<!access)tokens{_SUFFIX}"
    # These are harmless only as the whole name: change_token is, but password_change_token is a credential.
    "|^(odata)?(prev|previous|continue|resumption|resume|skip|scroll|after|before|change|delta|start|offset"
    f"|idempotency|concurrency|lock)token{_SUFFIX}"
)
_PRIVATE = re.compile(
    "(card(number|num|no)|ccnum(ber)?|creditcard|(security|verification|pin|otp|cvv|cvc|recovery|backup)code"
    "|(ssh|tls|ssl|client|account|master|deploy)key(data)?"
    f"|socialsecuritynumber|卡号|卡號|安全码|验证码)s?{_SUFFIX}"
)
# These must match a whole word, because they are short enough to end another word, as "pan" ends "japan".
PRIVATE_WORDS = frozenset({"cvv", "cvc", "csc", "pan", "pin", "otp", "totp", "ssn", "pass", "pw"})
# The letters of any other sensitive name end in this way. `screening.py` relies on that, and on `_is_card_number`.
NAME_ENDINGS = "|".join(each.pattern for each in (_PASSWORD, _CREDENTIAL, _PRIVATE))
# Fields with these names describe a credential, and hold no part of it.
_DESCRIPTIVE_WORDS = {
    *("status", "state", "type", "kind", "name", "label", "description", "reason"),
    *("message", "method", "scope", "scopes", "amount", "currency", "symbol", "at"),
    *("expires", "expiry", "expiration", "created", "updated", "date", "domain", "path"),
    *("issuer", "provider", "region", "chain", "network", "visibility", "format", "title"),
}
# With one of these words in its name, a number counts or measures something, as in max_token or token.expires_in.
_MEASURING_WORDS = {
    *("max", "min", "num", "n", "total", "count", "per", "avg", "used", "remaining", "limit", "length", "size"),
    *("input", "output", "prompt", "completion", "reasoning", "cached", "cost", "first", "eos", "bos", "pad"),
    *("expires", "exp", "iat", "ttl", "time", "timestamp", "timeout", "age", "port", "version"),
}
# These words make a token a credential for certain. Any other token may be an id, which the caller needs in URLs.
_TOKEN_KINDS = {"access", "refresh", "auth", "api", "bearer", "id", "session", "secret", "security", "private", "bot"}
_VARIABLE_ENDING = re.compile(r"(^|_)(KEY|AK|SIG|SIGN|PASS|PAT)$")
_IDENTIFYING_KEY = re.compile(
    r"(^|_)(PROJECT|ISSUE|SPACE|BOARD|REPO|TEAM|TENANT|ORG|PARTITION|SORT|PRIMARY|FOREIGN|ROW|CACHE|OBJECT|ROUTING)_KEY$"
)
# The keys of a pair such as {"name": "DB_PASSWORD", "value": "..."}.
_NAME_KEYS, _VALUE_KEYS = ("name", "key", "Name", "Key", "ParameterKey"), ("value", "Value", "ParameterValue")
_CARD_NUMBER_KEYS = ("number", "Number", "no")
# Whether these keys are sensitive depends on the keys around them.
DEPENDENT_KEYS = frozenset((*_VALUE_KEYS, *_CARD_NUMBER_KEYS))
_CURRENCY = re.compile("[A-Z]{3,5}")
_VERSION_RANGE = re.compile(r"[~^<>=]{0,2}[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}")
_MAX_WORD_LENGTH, _MAX_IDENTIFIER_LENGTH = 8, 19


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[-64:])]


@lru_cache(maxsize=4096)
def _sensitivity(name: str) -> Sensitivity | None:
    joined, last = "".join(words := _words(name)), words[-1] if words else ""
    if len(words) > 1 and words[0] in ("has", "is", "requires", "needs"):
        return None
    if _PASSWORD.search(joined):
        return Sensitivity.PASSWORD
    if _CREDENTIAL.search(joined) and not _HARMLESS_TOKEN.search(joined):
        return Sensitivity.CREDENTIAL
    return Sensitivity.PRIVATE if _PRIVATE.search(joined) or last in PRIVATE_WORDS else None


def sensitivity_of(name: str) -> Sensitivity | None:
    return _sensitivity(name[-64:])


def is_harmless_token(name: str, value: str) -> bool:
    """Returns whether a "token" is really a package or a currency, such as USDC, or "tokens" the words of a text."""
    if _VERSION_RANGE.fullmatch(value):  # A package.json has such lines as "jsonwebtoken": "^9.0.2".
        return True
    if name == "tokens":
        return len(value) <= _MAX_WORD_LENGTH
    return _words(name)[-1:] == ["token"] and bool(_CURRENCY.fullmatch(value))


def may_be_an_id(name: str) -> bool:
    """Returns whether the name is that of a token of no known kind, such as `token` or `share_token`."""
    words = _words(name)
    return words[-1:] == ["token"] and _TOKEN_KINDS.isdisjoint(words[-2:-1])


def _for_numbers(name: str, sensitivity: Sensitivity | None) -> Sensitivity | None:
    if sensitivity is Sensitivity.CREDENTIAL and _is_a_measure(name[-64:]):
        return Sensitivity.UNLESS_A_NUMBER
    return sensitivity


@lru_cache(maxsize=4096)
def _is_a_measure(name: str) -> bool:
    return (words := _words(name)) == ["tokens"] or not _MEASURING_WORDS.isdisjoint(words)


def _is_card_number(parent: str, name: str) -> bool:
    """Returns whether the field is a card's number because of its parent, as in {"card": {"number": ...}}."""
    return name in _CARD_NUMBER_KEYS and _words(parent)[-1:] in (["card"], ["cards"])


def _from_parent(parent: str, name: str, inherited: Sensitivity) -> Sensitivity | None:
    """Returns the sensitivity that a field inherits from the sensitive object `parent` that contains it."""
    last = "".join(_words(name)[-1:])
    if _words(parent)[-1:] == ["authorization"]:  # Such an object usually describes a payment or a permission.
        return inherited if last in ("value", "header", "bearer", "basic", "key") else None
    if last in _DESCRIPTIVE_WORDS:
        return None
    # An object named `token` usually has counts, times or amounts beside the token itself.
    if inherited is Sensitivity.CREDENTIAL and may_be_an_id(parent) and last not in ("value", "code", "key"):
        return Sensitivity.UNLESS_A_NUMBER
    return inherited


def sensitivity_in(fields: dict[str, Any], key: str, parent: str, inherited: Sensitivity | None) -> Sensitivity | None:
    own = sensitivity_of(key)
    if own and key == "token" and "logprob" in fields:  # This is a language model's token, not a credential.
        return None
    if own is None and key in _VALUE_KEYS:
        names = (name for name in map(fields.get, _NAME_KEYS) if isinstance(name, str))
        own = next(filter(None, (_for_numbers(name, sensitivity_of(name)) for name in names)), None)
    if own is None and _is_card_number(parent, key):
        return Sensitivity.PRIVATE
    if inherited and own in (None, Sensitivity.PRIVATE) and (from_parent := _from_parent(parent, key, inherited)):
        # A PIN among credentials is secret however few digits it has.
        return Sensitivity.PASSWORD if own and not isinstance(fields[key], str) else _for_numbers(key, from_parent)
    return own and _for_numbers(key, own)


def holds_a_credential(variable: str, value: str) -> bool:
    """Returns whether a variable is secret. For a name such as JIRA_PROJECT_KEY, the value decides."""
    if sensitivity_of(variable) in (Sensitivity.PASSWORD, Sensitivity.CREDENTIAL):
        return True
    name = variable.upper()
    is_a_word = value.isalpha() and len(value) <= _MAX_WORD_LENGTH and value in (value.upper(), value.lower())
    identifies = _IDENTIFYING_KEY.search(name) and len(value) <= _MAX_IDENTIFIER_LENGTH
    return bool(_VARIABLE_ENDING.search(name)) and not (name.endswith("KEY") and (is_a_word or identifies))
