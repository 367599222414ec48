"""The words that say what the number after them is. They settle what its digits alone cannot.

A field's name counts as such a word: its value is searched as if the word stood before it.
"""

import re
from functools import lru_cache

# These are written in the syntax that RE2 and Python share.
_REST = r"(?:[ :-]?(?i:numbers?|num|no|id)| ?(?:号码|编号|号))?(?: is|是|为|：|[ \t\n:=#\"'.|*\[-]){0,8}"
_ORDER_WORDS = "order|invoice|tracking|transaction|serial|sku|barcode|ticket"
_CHINESE_ORDER_WORDS = "订单|单号|运单|流水|发票|序列号|交易号|条码"
PHONE_LABEL = rf"(?:\b(?i:(?:tele)?phone|telefon|mobile|tel|cell|fax)|电话|手机|座机|传真){_REST}"
CARD_LABEL = rf"(?:\b(?i:card|visa|mastercard|amex)|卡号|银行卡|信用卡){_REST}"
SSN_LABEL = rf"(?:\b(?i:ssn|social[ :]security)|社会安全){_REST}"
_OTHER_NUMBER = re.compile(rf"(?:(?i:{_ORDER_WORDS})|{_CHINESE_ORDER_WORDS}){_REST}\Z".encode())
_MAX_LABEL_BYTES = 40

_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NAME_ENDING = r"[\W_]*(?:number|num|no|id|code|号码|编号|号)?s?[\W_]*\d?\Z"
_QUANTITIES = "amount|balance|bytes|count|length|price|revenue|size|timestamp|total|views|volume"
_WORDS_BY_LABEL = {
    "phone\n": r"(?<![a-z])(?:(?:tele|cell|mobile)?phone|telefon|mobile|tel|cell|fax)|电话|手机|座机|传真",
    "card\n": r"(?<![a-z])(?:(?:credit|bank)?card|pan)|卡",
    "ssn\n": r"(?<![a-z])(?:ssn|social[\W_]*security)|社会安全",
    "order\n": rf"(?<![a-z])(?:{_ORDER_WORDS}|trade|ean|gtin|{_QUANTITIES})|{_CHINESE_ORDER_WORDS}|金额|收入|余额",
}
_NAMES = {label: re.compile(f"(?:{words}){_NAME_ENDING}") for label, words in _WORDS_BY_LABEL.items()}
_MAX_NAME_LENGTH = 48


def label_for(name: str) -> str:
    """Returns the word to put before the value of a field with this name, or ""."""
    return _label_for(name) if len(name) <= _MAX_NAME_LENGTH else ""


@lru_cache(maxsize=4096)
def _label_for(name: str) -> str:
    words = _WORD_START.sub(" ", name).lower()
    return next((label for label, pattern in _NAMES.items() if pattern.search(words)), "")


def follows_other_label(text: bytes, start: int) -> bool:
    """Returns whether the number at `start` is said to be an order number, or something like one."""
    return _OTHER_NUMBER.search(text, max(start - _MAX_LABEL_BYTES, 0), start) is not None
