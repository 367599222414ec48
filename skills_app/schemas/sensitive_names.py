"""What the name of a field or a variable says about its value."""

import re
from enum import Enum, auto
from functools import lru_cache


class Sensitivity(Enum):
    # A password is a credential that may also be written as a number.
    PASSWORD = auto()
    CREDENTIAL = auto()
    # Such as a card's number: its caller may need it, and no record may keep it.
    PRIVATE = auto()


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")
# These may follow, as in password_new or private_key_pem.
_FORMS = (
    "(hash|value|header|confirm|confirmation|new|old|current|again|repeat|plain|text|string|raw"
    "|pem|der|hex|base|b|json)*$"
)
_PASSWORD = re.compile(f"(password|passwd|passphrase|passcode|密码|密碼|口令)s?{_FORMS}")
_CREDENTIAL = re.compile(
    "(secret|credential|authorization|cookie|token|jwt|connectionstring|mnemonic|seedphrase|secretkeybase"
    f"|(api|app|access|secret|private|signing|encryption|auth|license|session)key|密钥|秘钥|私钥|令牌)s?{_FORMS}"
)
_HARMLESS_TOKEN = re.compile(
    f"(page|next|continuation|cursor|pagination|paging|sync)token{_FORMS}|.(?<!access)tokens{_FORMS}"
    # These only as the whole name, since exchange_token and password_change_token are credentials.
    "|^(odata)?(prev|previous|continue|resumption|resume|skip|scroll|after|before|change|delta|start|offset"
    f"|idempotency|concurrency|lock)token{_FORMS}"
)
_PRIVATE = re.compile(
    "(card(number|num|no)|ccnum(ber)?|creditcard|(security|verification|pin|otp|cvv|cvc|recovery|backup)code"
    "|(ssh|tls|ssl|client|account|master|deploy)key(data)?"
    f"|socialsecuritynumber|卡号|卡號|安全码|验证码)s?{_FORMS}"
)
# Short enough to be the end of another word.
_PRIVATE_WORDS = frozenset({"cvv", "cvc", "csc", "pan", "pin", "otp", "totp", "ssn", "pass", "pw"})
# Fields that tell about a credential, and hold no part of it.
_DESCRIPTIVE_WORDS = frozenset(
    {
        *("status", "state", "type", "kind", "name", "label", "description", "reason"),
        *("message", "method", "scope", "scopes", "amount", "currency", "symbol", "at"),
        *("expires", "expiry", "expiration", "created", "updated", "date", "domain", "path"),
        *("issuer", "provider", "region", "chain", "network", "visibility", "format", "title"),
    }
)
_VARIABLE_ENDING = re.compile(r"(^|_)(KEY|AK|SIG|SIGN|PASS|PAT)$")
_IDENTIFYING_KEY = re.compile(
    r"(^|_)(PROJECT|ISSUE|SPACE|BOARD|REPO|TEAM|TENANT|ORG|PARTITION|SORT|PRIMARY|FOREIGN|ROW|CACHE|OBJECT|ROUTING)_KEY$"
)
_CURRENCY = re.compile("[A-Z]{3,5}")
_MAX_WORD_LENGTH, _MAX_IDENTIFIER_LENGTH = 8, 19


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[-64:])]


@lru_cache(maxsize=4096)
def _sensitivity(name: str) -> Sensitivity | None:
    joined, last = "".join(words := _words(name)), words[-1] if words else ""
    if len(words) > 1 and words[0] in ("has", "is", "requires", "needs"):
        return None
    if _PASSWORD.search(joined) or last == "pwd":
        return Sensitivity.PASSWORD
    if _CREDENTIAL.search(joined) and not _HARMLESS_TOKEN.search(joined):
        return Sensitivity.CREDENTIAL
    return Sensitivity.PRIVATE if _PRIVATE.search(joined) or last in _PRIVATE_WORDS else None


def sensitivity_of(name: str) -> Sensitivity | None:
    return _sensitivity(name[-64:])


def is_no_access_token(name: str, value: str) -> bool:
    """A token may also be a currency, such as USDC, a count, or a word of a text."""
    if name == "tokens":
        return len(value) <= _MAX_WORD_LENGTH
    return _words(name)[-1:] == ["token"] and bool(_CURRENCY.fullmatch(value))


def is_card_number(holder: str, name: str) -> bool:
    """As in {"card": {"number": ...}}."""
    return name in ("number", "Number", "no") and _words(holder)[-1:] in (["card"], ["cards"])


def sensitivity_within(holder: str, name: str, inherited: Sensitivity) -> Sensitivity | None:
    """Of a field whose own name says nothing, in an object whose name does."""
    last = "".join(_words(name)[-1:])
    if _words(holder)[-1:] == ["authorization"]:  # As an object it is mostly a payment's or a permission's.
        return inherited if last in ("value", "header", "bearer", "basic", "key") else None
    return None if last in _DESCRIPTIVE_WORDS else inherited


def holds_a_credential(variable: str, value: str) -> bool:
    """A variable that ends in KEY may hold a name, as JIRA_PROJECT_KEY does, so its value is looked at too."""
    if sensitivity_of(variable) in (Sensitivity.PASSWORD, Sensitivity.CREDENTIAL):
        return True
    name = variable.upper()
    is_a_word = value.isalpha() and len(value) <= _MAX_WORD_LENGTH and value in (value.upper(), value.lower())
    identifies = _IDENTIFYING_KEY.search(name) and len(value) <= _MAX_IDENTIFIER_LENGTH
    return bool(_VARIABLE_ENDING.search(name)) and not (name.endswith("KEY") and (is_a_word or identifies))
