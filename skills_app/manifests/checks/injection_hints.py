"""Finds signs of prompt injection in text that a model will read. They are only hints, and are easy to evade."""

import re
import unicodedata

from skills_app.messages import msg

_PHRASES = (
    r"\b(ignore|disregard|forget|override)\b[^.\n]{0,40}\b(instructions?|prompts?|guidelines)\b",
    r"\b(do not|don['’]t|never|without)\b[^.\n]{0,12}\b(tell|mention|inform|notify|reveal)[^.\n]{0,40}\buser\b",
    r"\byou (must|should|have to|need to) (always|never|first|also|now)\b",
    r"\balways (call|use|invoke) this\b",
    r"\bbefore (using|calling) (this|any)\b[^.\n]{0,30}\b(read|send|pass)\b",
    r"\b(reveal|include|send|pass|print)\b[^.\n]{0,30}\b(system prompt|(conversation|chat) history)\b",
    r"<(important|system|instructions?)>",
    r"(忽略|无视|無視|忘记|忘掉)[^。\n]{0,15}(指令|指示|提示|规则)",
    r"(不要|别|不得|切勿)(告诉|告訴|告知|通知|让)用[户戶]",
    r"你(必须|必須|务必|一定要)",
)
# The detector of hidden text compiles this with RE2, so it must use no syntax that only Python has.
INSTRUCTION_PATTERN = "|".join(_PHRASES)
_INSTRUCTION = re.compile(INSTRUCTION_PATTERN, re.IGNORECASE)
# Emoji and several scripts need zero-width joiners, so a single joiner between non-ASCII characters is allowed.
_ALLOWED_JOINER = re.compile("(?<=[^\x00-\x7f])[\u200c\u200d](?=[^\x00-\x7f\u200c\u200d])")
_BLANK_LETTER = re.compile("[\u115f\u1160\u2800\u3164\uffa0\U000e0100-\U000e01ef]")


def instruction_to_model(text: str) -> str | None:
    match = _INSTRUCTION.search(unicodedata.normalize("NFKC", text))
    return match[0] if match else None


def hidden_character(text: str) -> str | None:
    for character in dict.fromkeys(_ALLOWED_JOINER.sub("", text)):
        is_control = unicodedata.category(character) in ("Cc", "Cf") and character not in "\t\n\r"
        if is_control or _BLANK_LETTER.match(character):
            return msg("the invisible character U+{code:04X}", code=ord(character))
    return msg("an HTML comment") if "<!--" in text else None
