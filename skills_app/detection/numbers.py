"""Finds the kinds of data that are numbers. RE2 finds what has the right form, and a library then checks it.

Each function takes UTF-8 and yields spans. In RE2, `\\b` treats all that is not ASCII as a gap, so a number needs no
spaces around it in Chinese text.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from string import ascii_uppercase

import phonenumbers
import re2
from stdnum import iban, luhn, numdb
from stdnum.cn import ric
from stdnum.us import ssn

from skills_app.detection.labels import CARD_LABEL, PHONE_LABEL, SSN_LABEL, follows_other_label

Span = tuple[int, int]

_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
_NUMBER_START = re.compile(rb"[0-9+(]")
# These show that the digits are only part of something: a fraction, or a longer code. A spreadsheet adds ".0".
_PART_BEFORE, _PART_AFTER = re.compile(rb"[0-9][.-]"), re.compile(rb"\.(?!0\b)[0-9]|-[0-9]")


def _numbers(pattern: re2._Regexp, text: bytes) -> Iterator[tuple[int, int, bool]]:
    """Yields the span of each match's number, and whether the match began with a label."""
    for match in pattern.finditer(text):
        start, end = match.span()
        first = _NUMBER_START.search(text, start).start()  # type: ignore[union-attr]
        yield first, end, first > start


def _is_part(text: bytes, start: int, end: int) -> bool:
    return bool((start > 1 and _PART_BEFORE.match(text, start - 2)) or _PART_AFTER.match(text, end))


def _digits(written: bytes) -> str:
    return written.translate(None, _NOT_DIGITS).decode()


_ISSUED = (
    r"4\d{15}(?:\d{3})?"  # Visa
    r"|(?:5[1-5]\d\d|22[2-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}"  # Mastercard and Mir
    r"|3[47]\d{13}|3(?:0[0-5]|[68]\d)\d{11}|35(?:2[89]|[3-8]\d)\d{12}"  # American Express, Diners Club and JCB
    r"|62\d{14,17}|(?:60\d|955)\d{13}(?:\d{3})?"  # UnionPay, older Chinese bank cards, RuPay and Discover
    r"|(?:64[4-9]\d|65\d\d|5018|5020|5038|6304|6759|676[1-3])\d{12}"  # Discover and Maestro
)
_is_issued = re.compile(_ISSUED).fullmatch
_GROUPED = (
    r"\d{4}(?:[ -]\d{4}){3,}(?:[ -]\d{1,3})?|3\d{3}[ -](?:\d{6}[ -]\d{4,5}|\d{4}[ -]\d{4}[ -]\d{2,3})|\d{6} \d{10,13}"
)
_CARD = re2.compile(rf"(?:{CARD_LABEL}(?:{_GROUPED}|\d{{12,19}})|\b(?:{_GROUPED}|{_ISSUED}))\b")
_FOUR_GROUPS = len("4111 1111 1111 1111")
_START_OF_IBAN = re.compile(rb"[A-Z]{2}[0-9]{2}[ -](?:[A-Z0-9]{4}[ -])?\Z")


def payment_cards(text: bytes) -> Iterator[Span]:
    for start, end, is_labelled in _numbers(_CARD, text):
        if text[start:end].isdigit():
            is_valid = (is_labelled or not _is_part(text, start, end)) and luhn.is_valid(text[start:end].decode())
            if is_valid and (is_labelled or not follows_other_label(text, start)):
                yield start, end
        elif is_labelled or not _START_OF_IBAN.search(text, max(start - 10, 0), start):
            yield from _cards_among_groups(text, start, end, is_labelled)


def _cards_among_groups(text: bytes, start: int, end: int, is_labelled: bool) -> Iterator[Span]:
    """A card's groups may have others beside them: a security code, a year, or the next card."""

    def is_card(first: int, last: int) -> bool:
        digits = _digits(text[first:last])
        return bool((is_labelled and len(digits) <= 19) or _is_issued(digits)) and luhn.is_valid(digits)

    if is_card(start, end):
        yield start, end
    elif end - start > _FOUR_GROUPS and text[start + 4] in b" -":
        starts = [*range(start, end - _FOUR_GROUPS + 1, _FOUR_GROUPS + 1)]
        if (end - start) % 5 == 4 and end - _FOUR_GROUPS not in starts:
            starts.append(end - _FOUR_GROUPS)
        yield from ((first, first + _FOUR_GROUPS) for first in starts if is_card(first, first + _FOUR_GROUPS))


def _iban_pattern() -> str:
    """Each country has one length, which is how an IBAN in groups is told from the word after it."""
    registry, countries = numdb.get("iban"), defaultdict(list)
    for code in map("".join, product(ascii_uppercase, repeat=2)):
        if structure := registry.info(code)[0][1].get("bban"):
            countries[sum(map(int, re.findall("[0-9]+", structure)))].append(code)
    forms = (rf"(?:{'|'.join(codes)})\d\d(?:[ -]?[A-Z0-9]){{{length}}}" for length, codes in countries.items())
    return rf"(?i)\b(?:{'|'.join(forms)})\b"


_IBAN = re2.compile(_iban_pattern().encode())


def ibans(text: bytes) -> Iterator[Span]:
    # The countries' own check digits are left out. A number with a wrong one is still somebody's account, mistyped.
    return (each.span() for each in _IBAN.finditer(text) if iban.is_valid(each[0].decode(), check_country=False))


# The county is not looked up, since real numbers outlive the counties that gave them out.
_PROVINCE = r"(?:1[1-5]|2[1-3]|3[1-7]|4[1-6]|5[0-4]|6[1-5]|71|8[1-3])"
_BIRTH_DATE = r"(?:19|20)\d\d[ -]?(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_RESIDENT_ID = re2.compile(rf"\b(?i:id)?{_PROVINCE}\d{{4}}[ -]?{_BIRTH_DATE}[ -]?\d{{3}}[\dXx]\b")


def resident_ids(text: bytes) -> Iterator[Span]:
    for start, end, _ in _numbers(_RESIDENT_ID, text):
        number = text[start:end].translate(None, b" -").decode().upper()
        if ric.calc_check_digit(number) == number[-1]:
            yield start, end


_SSN = re2.compile(rf"(?:{SSN_LABEL}\d{{3}}[ -]?\d\d[ -]?\d{{4}}|\b(?:\d{{3}}-\d\d-|\d{{3}} \d\d )\d{{4}})\b")


def social_security_numbers(text: bytes) -> Iterator[Span]:
    for start, end, is_labelled in _numbers(_SSN, text):
        is_something_else = not is_labelled and (_is_part(text, start, end) or follows_other_label(text, start))
        if not is_something_else and ssn.is_valid(_digits(text[start:end])):
            yield start, end


_CHINESE_MOBILE = r"(?:(?:00)?86[ -]?)?1[3-9]\d[ -]?\d{4}[ -]?\d{4}"
_CHINESE_LANDLINE = r"(?:\(0\d{2,3}\) ?|\b0\d{2,3}[ -])\d{3,4}[ -]?\d{4}"
_NORTH_AMERICAN = r"(?:\b(?:00)?1[ .-])?(?:\([2-9]\d\d\) ?|\b[2-9]\d\d[ .-])\d{3}[ .-]\d{4}"
_ANY_PHONE = r"\d(?:[ ().-]{0,2}\d){6,16}"
_PHONE = re2.compile(
    rf"(?:{PHONE_LABEL}(?:{_CHINESE_MOBILE}|{_NORTH_AMERICAN}|\(?{_ANY_PHONE})"
    rf"|(?:\(\+|\+){_ANY_PHONE}|\b{_CHINESE_MOBILE}|{_CHINESE_LANDLINE}|{_NORTH_AMERICAN})(?:[xX]\d{{1,6}})?\b"
)
_is_chinese_mobile = re.compile(_CHINESE_MOBILE.encode()).fullmatch
_DATE = re.compile(rb"[0-9]{4}-[01][0-9]-[0-3][0-9]\b")
_LAST_GROUP = re.compile(rb"[ ().-]+[0-9]+\Z")


def phone_numbers(text: bytes) -> Iterator[Span]:
    for start, end, is_labelled in _numbers(_PHONE, text):
        written = text[start:end].lower().partition(b"x")[0]  # An extension may follow.
        if is_labelled:
            if not _DATE.match(written) and 7 + written.isdigit() <= len(_digits(written)) <= 15:
                yield start, end
        elif b"+" in written[:2]:
            if not text[start - 1 : start].isdigit() and (length := _international_length(written)):
                yield start, end if length == len(written) else start + length
        elif not _is_part(text, start, end) and _is_national(written) and not follows_other_label(text, start):
            yield start, end


def _is_national(written: bytes) -> bool:
    digits = _digits(written)
    if _is_chinese_mobile(written):
        return phonenumbers.is_valid_number_for_region(phonenumbers.PhoneNumber(86, int(digits[-11:])), "CN")
    if digits.startswith("0") and not digits.startswith("001"):
        return phonenumbers.is_valid_number_for_region(phonenumbers.PhoneNumber(86, int(digits)), "CN")
    return phonenumbers.is_valid_number(phonenumbers.PhoneNumber(1, int(digits[-10:])))


def _international_length(written: bytes) -> int:
    """Returns how much of the text is a number that has a right length for its country, or 0.

    The "+" already says that it is a phone number, so its range need not be one that the library knows.
    """
    while True:
        digits = _digits(written.replace(b"(0)", b""))
        for size in (1, 2, 3):
            if (country := int(digits[:size])) in phonenumbers.COUNTRY_CODE_TO_REGION_CODE and digits[size:]:
                number = phonenumbers.PhoneNumber(country, int(digits[size:]))
                if phonenumbers.is_possible_number_with_reason(number) == phonenumbers.ValidationResult.IS_POSSIBLE:
                    return len(written)
        if not (last := _LAST_GROUP.search(written)):
            return 0
        written = written[: last.start()]
