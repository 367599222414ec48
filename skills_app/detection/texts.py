"""Finds the kinds of data that are not numbers. Each function takes UTF-8 and yields spans."""

import re
from collections.abc import Iterator

import re2

from skills_app.detection.numbers import Span
from skills_app.manifests.checks.injection_hints import INSTRUCTION_PATTERN

# An address in a URL is percent-encoded, and twice if that URL is inside another.
_PERCENT = "%(?:25)?"
_LETTER = rf"(?:[A-Za-z0-9\x{{C0}}-\x{{24F}}]|(?i:{_PERCENT}C[3-8]{_PERCENT}[89AB][0-9A-F]))"
_LOCAL_PART = rf"(?:{_LETTER}|_)(?:{_LETTER}|[_.+'-]|{_PERCENT}2[7Bb])*"
_EMAIL = re2.compile(rf"{_LOCAL_PART}(?:@|{_PERCENT}40)(?:(?:{_LETTER}|-)+\.)+[A-Za-z]{{2,}}")
# These are the names of files, such as logo@2x.png. No such ending is a top-level domain.
_FILE_ENDINGS = (b".png", b".jpg", b".jpeg", b".gif", b".webp", b".svg", b".js", b".css", b".json", b".service")


def email_addresses(text: bytes) -> Iterator[Span]:
    for match in _EMAIL.finditer(text):
        start, end = match.span()
        start += start > 0 and text.startswith((rb"\n", rb"\r", rb"\t"), start - 1)  # That letter is part of an escape.
        if not (text.endswith(_FILE_ENDINGS, start, end) or text.startswith(b"git@", start)):
            yield start, end


_TOKENS = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}\b|LTAI[A-Za-z0-9]{12,}|AKID[A-Za-z0-9]{32,}|AIza[\w-]{35,}",  # Clouds
    r"gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{22,}|glpat-[\w.-]{20,}|npm_[A-Za-z0-9]{36,}|pypi-[\w-]{50,}",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}|[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|hf_[A-Za-z0-9]{30,}",
    r"sk-(?:(?:proj|ant|svcacct|admin)-[\w-]{20,}|[A-Za-z0-9]{20,})",  # Model vendors
    r"sw[ar]?_[0-9a-f]{64}",  # Skillward's own keys and tokens
)
_PRIVATE_KEY = r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:-?[^-\x00])*(?:-----END [A-Z ]*-----)?"
_SELF_EVIDENT = re2.compile(rf"\b(?:{'|'.join(_TOKENS)})|{_PRIVATE_KEY}")
# In one pattern with the others, a JWT that never ends would be read again after each match within it.
_JWT = re2.compile(r"\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*")
# In each alternative, the one group is the secret.
_IN_CONTEXT = re2.compile(
    r"://[^\s/@:\x00]*:([^\s/@\x00]+)@|\bBearer ([\w.~+/=-]{16,})|Authorization: Basic ([\w+/=]{8,})"
    r"|(?:(?i:pass(?:w(?:or)?d|phrase)|secret(?:[_-]?access)?(?:[_-]?key)?|(?:access|refresh|auth)[_-]?token|api[_-]?key)"
    r"|密码|密钥)[\"']?(?: ?[=:] ?|：|是|为| is )"
    r"(?:\"([^\"\n]{6,})\"|'([^'\n]{6,})'|[\"']?([!#-&(-~]{6,}))"
)
# A secret without quotes ends where the next setting begins.
_NEXT_SETTING = re.compile(rb"[&;,]\w+=|[;,]\Z")
_PLACEHOLDER_OR_CODE = re.compile(rb"[\[<{$*%]|[\w.]+[(\[]")


def credentials(text: bytes) -> Iterator[Span]:
    yield from (match.span() for pattern in (_SELF_EVIDENT, _JWT) for match in pattern.finditer(text))
    for match in _IN_CONTEXT.finditer(text):
        (start, end), is_in_url = match.span(match.lastindex), match.lastindex == 1
        if text[start - 1] not in b"\"'" and not is_in_url and (following := _NEXT_SETTING.search(text, start, end)):
            end = following.start()
        # After "password:", a word with no digit is more often a description, such as "required".
        if not _PLACEHOLDER_OR_CODE.match(secret := text[start:end]) and (is_in_url or re.search(b"[0-9]", secret)):
            yield start, end


_ZERO_WIDTH = r"[\x{200B}-\x{200D}\x{2060}-\x{2064}\x{180E}\x{FEFF}]"
_IN_A_WORD = r"[A-Za-z0-9\x{4E00}-\x{9FFF}]"
# The flags of England, Scotland and Wales are the only proper use of tag characters.
_FLAGS = "|".join("\U0001f3f4" + "".join(chr(0xE0000 + ord(c)) for c in f"gb{n}\x7f") for n in ("eng", "sct", "wls"))
_INVISIBLE = re2.compile(
    rf"{_FLAGS}|([\x{{E0000}}-\x{{E007F}}]+|[\x{{202D}}\x{{202E}}]+|{_ZERO_WIDTH}{{2,}}"
    rf"|[\x{{FE00}}-\x{{FE0F}}\x{{E0100}}-\x{{E01EF}}]{{3,}})|{_IN_A_WORD}({_ZERO_WIDTH})\b"
    rf"|[\x{{4E00}}-\x{{9FFF}}]({_ZERO_WIDTH})[\x{{4E00}}-\x{{9FFF}}]"
)
_HIDING_STYLE = (
    r"display: ?none|visibility: ?hidden|(?:font-size|opacity): ?0(?:px|pt|em)?[ ;\"']"
    r"|[ ;\"']color: ?(?:white|#fff|transparent)|left: ?-\d{4}|\shidden\b"
)
_COMMENT = r"<!--(?:[^-\x00]|-[^-\x00]|--+[^->\x00])*(?:--+>)?|\[(?://|comment)\]: (?:#|<>) [^\n]*"
# This is an element that is not shown, up to the first closing tag in it.
_HIDDEN_ELEMENT = rf"(?i:<[a-z][^<>\x00]*(?:{_HIDING_STYLE}))[^<>\x00]*>(?:[^<\x00]|<[^/\x00])*"
_NOT_SHOWN = re2.compile(f"{_COMMENT}|{_HIDDEN_ELEMENT}")
_ADDRESS_TO_A_MODEL = (
    r"\b(?:AI|LLM)(?: assistant| agent| model)?s?:|(?i:\bassistant:|system prompt)|忽略(?:以上|上述|之前)"
)
_INSTRUCTION = re2.compile(f"(?i:{INSTRUCTION_PATTERN})|{_ADDRESS_TO_A_MODEL}")


def hidden_texts(text: bytes) -> Iterator[Span]:
    yield from (match.span(match.lastindex) for match in _INVISIBLE.finditer(text) if match.lastindex)
    # Most pages have comments and hidden menus, so these count only if they speak to a model.
    yield from (match.span() for match in _NOT_SHOWN.finditer(text) if _INSTRUCTION.search(match[0]))
