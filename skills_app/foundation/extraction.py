"""Picks the sentences of an English or Chinese text that best cover what it speaks of most."""

import math
import re
from collections import Counter

_HAN = "\u3400-\u9fff"
_CLOSERS = "\"'”’」』）)"
# Each run of marks or spaces is read once, however long it is.
_SENTENCE_END = re.compile(
    rf"[。！？]+[{_CLOSERS}]*|(?<![.!?])[.!?]++[{_CLOSERS}]*+(?=\s++[^a-z])|\n\s*\n|\n(?=\s*+[-*•{_HAN}])"
)
_ABBREVIATION = re.compile(r"\b(?:Mr|Mrs|Ms|Dr|Prof|St|No|vs|e\.g|i\.e|[A-Z])\.$")
_TERM = re.compile(rf"(?=([{_HAN}]{{2}}))|([^\W{_HAN}]{{3,}})")
_COMMON = frozenset(
    "the and for are was were has have had that this these those with from not but its his her their they them you "  # noqa: SIM905
    "your our will would can could been which who what when also than then there into about said 我们 他们 一个 这个 "
    "那个 以及 因为 所以 但是 可以 已经 没有 进行 表示".split()
)
# A text tends to open with its point.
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
    return {pair or word.removesuffix("s") for pair, word in matches if (pair or word) not in _COMMON}


def extract(text: str, most: int) -> str:
    if len(text.strip()) <= most:
        return text.strip()
    sentences = sentences_of(text)
    terms = list(map(_terms, sentences))
    weights = {term: count - 0.9 for term, count in Counter(term for each in terms for term in each).items()}

    def score(index: int) -> float:
        covered = sum(weights[term] for term in sorted(terms[index])) / math.sqrt(len(terms[index]) + 1)
        return covered * (1 if index else _FIRST_SENTENCE_WEIGHT)

    ranked = sorted(range(len(sentences)), key=score, reverse=True)[:_MAX_CANDIDATES]
    if len(sentences[ranked[0]]) > most:
        return cut(sentences[ranked[0]], most)
    chosen, room = list[int](), most + 1
    while ranked := [index for index in ranked if index not in chosen[-1:] and len(sentences[index]) < room]:
        chosen.append(best := max(ranked, key=score))
        room -= len(sentences[best]) + 1
        for term in terms[best]:
            weights[term] /= 2  # So that the next one says something else.
    return re.sub(f"(?<=[。！？]) (?=[{_HAN}])", "", " ".join(sentences[index] for index in sorted(chosen)))


def cut(text: str, most: int) -> str:
    """At the end of a word, where the language marks one."""
    if len(text) <= most:
        return text
    kept = text[: most - 1]
    if re.fullmatch("[A-Za-z0-9]{2}", text[most - 2 : most]):
        kept = re.sub(r"(?<=[^A-Za-z0-9])[A-Za-z0-9]+$", "", kept)
    return kept.rstrip(" ,，、") + "…"
