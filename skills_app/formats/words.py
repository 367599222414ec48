"""Splits a value into words, and tells which of them are ids or times."""

import re

_DATE = r"[0-9]{4}[-/年][0-9]{1,2}[-/月][0-9]{1,2}日?[T ]?|[A-Z][a-z]{2}, [0-9]{1,2} [A-Z][a-z]{2} [0-9]{4} "
_TIME = rf"(?:{_DATE})?[0-9]{{1,2}}:[0-9]{{2}}(?::[0-9]{{2}}(?:[.,][0-9]+)?)?"
_WORD = re.compile(rf"{_TIME}|[A-Za-z0-9_-]+(?:(?<=[0-9])\.[0-9]+)?|[^A-Za-z0-9_-]+")
# A time, or eight characters with a digit among them. A plain number needs ten digits, since it may be an amount.
_ID = re.compile(rf"{_TIME}|-?[0-9]{{10}}.*|(?!-?[0-9.]+$)(?=.*[0-9]).{{8,}}")
_TIME_OR_DATE = re.compile(rf"{_TIME}|{_DATE}|[0-9]{{10}}.*")
_DIGIT = re.compile("[0-9]")
# Later lines, and later words of a line, share a number, so that a long text has a bounded number of parts.
_LAST_LINE, _LAST_WORD = 9, 19
OTHER_WORDS = "-"


def words_of(value: object) -> list[str]:
    """What stands between two words is also a word here, so that the words make up the whole text."""
    return _WORD.findall(str(value))


def is_id(word: str) -> bool:
    return bool(_ID.fullmatch(word))


def may_be_a_time(word: str) -> bool:
    """A date counts too, and so does a number that is long enough to be the seconds since 1970."""
    return bool(_TIME_OR_DATE.fullmatch(word))


def has_an_id(value: object) -> bool:
    return any(map(is_id, words_of(value)))


def parts_of(words: list[str]) -> list[str]:
    """Numbers the words that have a digit, by line. "0.1" is the second of them in the first line.

    The other words are not counted, so a name of two words does not give the price after it another number.
    """
    parts, line, count = [], 0, 0
    for word in words:
        if _DIGIT.search(word):
            parts.append(f"{min(line, _LAST_LINE)}.{min(count, _LAST_WORD)}")
            count += 1
        else:
            parts.append(OTHER_WORDS)
            line, count = (line + 1, 0) if "\n" in word else (line, count)
    return parts
