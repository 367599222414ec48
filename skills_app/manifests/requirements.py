"""The enforced keys of `security_requirements`, and how their misspellings are recognised."""

import re
from difflib import SequenceMatcher
from functools import lru_cache

USER_CONSENT, DATA_RETENTION = "user_consent", "data_retention"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_FILLERS = {
    *("user", "users", "data", "needs", "need", "require", "requires", "required", "scope"),
    *("scopes", "period", "days", "time", "policy"),
}
_SPELLINGS = {USER_CONSENT: ("consent", "userconsent"), DATA_RETENTION: ("retention", "dataretention", "retain")}
_UNRELATED_WORDS = ("content", "contents", "intention", "detention", "retail")
_MIN_SIMILARITY = 0.82


def intended_requirement(key: str) -> str | None:
    """Returns the enforced key that `key` is or misspells. For "userConsent" that is "user_consent"."""
    words = [word.lower() for word in _WORD.findall(key[:100])]
    core = "".join(word for word in words if word not in _FILLERS)
    for known, spellings in _SPELLINGS.items():
        tried = (core, "".join(words))
        if core not in _UNRELATED_WORDS and any(_is_close(text, spelling) for text in tried for spelling in spellings):
            return known
    return None


@lru_cache(maxsize=1000)
def _is_close(text: str, spelling: str) -> bool:
    return abs(len(text) - len(spelling)) <= 2 and SequenceMatcher(None, text, spelling).ratio() >= _MIN_SIMILARITY
