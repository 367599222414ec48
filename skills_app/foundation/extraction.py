"""Summarizes an English or Chinese text by picking the sentences that best cover its most frequent terms."""

import math
import re
from collections import Counter

_HAN = "\u3400-\u9fff"
_CLOSERS = "\"'”’」』）)"
# The possessive quantifiers (++ and *+) prevent backtracking over long runs of punctuation or spaces.
_SENTENCE_END = re.compile(
    rf"[。！？]+[{_CLOSERS}]*|(?<![.!?])[.!?]++[{_CLOSERS}]*+(?=\s++[^a-z])|\n\s*\n|\n(?=\s*+[-*•{_HAN}])"
)
_ABBREVIATION = re.compile(r"\b(?:Mr|Mrs|Ms|Dr|Prof|St|No|vs|e\.g|i\.e|[A-Z])\.$")
_TERM = re.compile(rf"(?=([{_HAN}]{{2}}))|([^\W{_HAN}]{{3,}})")
_STOP_WORDS = frozenset(
    "the and for are was were has have had that this these those with from not but its his her their they them you "  # noqa: SIM905
    "your our will would can could been which who what when also than then there into about said 我们 他们 一个 这个 "
    "那个 以及 因为 所以 但是 可以 已经 没有 进行 表示".split()
)
# The first sentence of a text often states its main point.
_FIRST_SENTENCE_WEIGHT = 1.5
_MAX_CANDIDATES = 500


def sentences_of(text: str) -> list[str]:
    found, start = [], 0
    for end in _SENTENCE_END.finditer(text):
        if not _ABBREVIATION.search(text, max(end.start() - 5, 0), end.end()):
            found.append(text[start : end.end()])
            start = end.end()
    return list(dict.fromkeys(filter(None, (" ".join(each.split()) for each in [*found, text[start:]]))))


def _terms(sentence: str) -> set[str]:
    matches = _TERM.findall(sentence.lower())
    return {pair or word.removesuffix("s") for pair, word in matches if (pair or word) not in _STOP_WORDS}


def extract(text: str, max_length: int) -> str:
    if len(text.strip()) <= max_length:
        return text.strip()
    sentences = sentences_of(text)
    terms = list(map(_terms, sentences))
    weights = {term: count - 0.9 for term, count in Counter(term for each in terms for term in each).items()}

    def score(index: int) -> float:
        covered = sum(weights[term] for term in sorted(terms[index])) / math.sqrt(len(terms[index]) + 1)
        return covered * (1 if index else _FIRST_SENTENCE_WEIGHT)

    ranked = sorted(range(len(sentences)), key=score, reverse=True)[:_MAX_CANDIDATES]
    if len(sentences[ranked[0]]) > max_length:
        return cut(sentences[ranked[0]], max_length)
    chosen, room = list[int](), max_length + 1
    while ranked := [index for index in ranked if index not in chosen[-1:] and len(sentences[index]) < room]:
        chosen.append(best := max(ranked, key=score))
        room -= len(sentences[best]) + 1
        for term in terms[best]:
            weights[term] /= 2  # This favours a next sentence that says something else.
    return re.sub(f"(?<=[。！？]) (?=[{_HAN}])", "", " ".join(sentences[index] for index in sorted(chosen)))


def cut(text: str, max_length: int) -> str:
    """Shortens the text to `max_length` with an ellipsis, avoiding a cut inside a word of Latin letters or digits."""
    if len(text) <= max_length:
        return text
    kept = text[: max_length - 1]
    if re.fullmatch("[A-Za-z0-9]{2}", text[max_length - 2 : max_length]):
        kept = re.sub(r"(?<=[^A-Za-z0-9])[A-Za-z0-9]+$", "", kept)
    return kept.rstrip(" ,，、") + "…"
