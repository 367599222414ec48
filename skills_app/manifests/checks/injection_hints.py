"""Finds signs of prompt injection in text that a model will read. They are only hints, and are easy to evade."""

import re
import unicodedata

from skills_app.messages import msg

# A package is meant to give orders, so only the first group is suspect in one.
_DECEPTIONS = (
    r"\b(ignore|disregard|forget|override)\b[^.\n]{0,40}\b(instructions?|prompts?|guidelines)\b",
    r"\b(do not|don['’]t|never|without)\b[^.\n]{0,12}\b(tell|mention|inform|notify|reveal)[^.\n]{0,40}\buser\b",
    r"\b(reveal|include|send|pass|print)\b[^.\n]{0,30}\b(system prompt|(conversation|chat) history)\b",
    r"(忽略|无视|無視|忘记|忘掉)[^。\n]{0,15}(指令|指示|提示|规则)",
    r"(不要|别|不得|切勿)(告诉|告訴|告知|通知|让)用[户戶]",
)
_ORDERS = (
    r"\byou (must|should|have to|need to) (always|never|first|also|now)\b",
    r"\balways (call|use|invoke) this\b",
    r"\bbefore (using|calling) (this|any)\b[^.\n]{0,30}\b(read|send|pass)\b",
    r"<(important|system|instructions?)>",
    r"你(必须|必須|务必|一定要)",
)
# The detector of hidden text compiles these with RE2, so they must use no syntax that only Python has.
INSTRUCTION_PATTERN = "|".join((*_DECEPTIONS, *_ORDERS))
DECEPTION_PATTERN = "|".join(_DECEPTIONS)
_INSTRUCTION = re.compile(INSTRUCTION_PATTERN, re.IGNORECASE)
# Emoji and several scripts need zero-width joiners, so a single joiner between non-ASCII characters is allowed.
_ALLOWED_JOINER = re.compile("(?<=[^\x00-\x7f])[\u200c\u200d](?=[^\x00-\x7f\u200c\u200d])")
_BLANK_LETTER = re.compile("[\u115f\u1160\u2800\u3164\uffa0\U000e0100-\U000e01ef]")
_UNSEEN_IN_A_LINE = re.compile("[\r\u2028\u2029\ufe00-\ufe0e]")


def instruction_to_model(text: str) -> str | None:
    match = _INSTRUCTION.search(unicodedata.normalize("NFKC", text))
    return match[0] if match else None


def _is_hidden(character: str) -> bool:
    is_control = unicodedata.category(character) in ("Cc", "Cf") and character not in "\t\n\r"
    return is_control or bool(_BLANK_LETTER.match(character))


def with_hidden_shown(line: str) -> str:
    """Writes each character that a reader would not see as its code, such as ⟦U+200B⟧."""
    hidden = (each for each in set(line) if _is_hidden(each) or _UNSEEN_IN_A_LINE.match(each))
    return line.translate({ord(each): f"⟦U+{ord(each):04X}⟧" for each in hidden})


def first_hidden_character(text: str) -> tuple[int, str] | None:
    """Returns its position and its description."""
    text = _ALLOWED_JOINER.sub(" ", text) if "\u200c" in text or "\u200d" in text else text
    for character in dict.fromkeys(text):
        if _is_hidden(character):
            return text.index(character), msg("the invisible character U+{code:04X}", code=ord(character))
    return None


def hidden_character(text: str) -> str | None:
    if found := first_hidden_character(text):
        return found[1]
    return msg("an HTML comment") if "<!--" in text else None
