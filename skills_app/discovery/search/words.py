"""Scores texts by the words that they share with a sentence.

BM25 scores a text twice: by word stems, and by fragments of words, which catch typos and compound words. Chinese has no
spaces, so each pair of characters counts as a word, and each character as a fragment.
"""

import re
import unicodedata
from array import array
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from bm25s.stopwords import STOPWORDS_CHINESE, STOPWORDS_EN_PLUS
from Stemmer import Stemmer

from skills_app.discovery.search.texts import split_camel_case

_STOPWORDS = frozenset((*STOPWORDS_EN_PLUS, *STOPWORDS_CHINESE))
# The scripts that are split into characters rather than at spaces: Thai, kana, Chinese and Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUN = re.compile(rf"([{_UNSPACED}]+)|([^\W\d_{_UNSPACED}]+|\d+)")
_FRAGMENT_LENGTH = 4
# BM25's usual parameters.
_K1, _B = 1.5, 0.75


class Terms(NamedTuple):
    stems: list[str]
    fragments: list[str]


def terms_of(text: str) -> Terms:
    words, fragments = [], []
    for unspaced, word in _RUN.findall(split_camel_case(unicodedata.normalize("NFKC", text)).casefold()):
        if unspaced:
            pairs = (unspaced[start : start + 2] for start in range(max(len(unspaced) - 1, 1)))
            words += [pair for pair in pairs if pair not in _STOPWORDS]
            fragments += [character for character in unspaced if character not in _STOPWORDS]
        elif word not in _STOPWORDS:
            words.append(word)
            starts = range(0 if word.isdigit() else max(len(word) + 3 - _FRAGMENT_LENGTH, 1))
            fragments += [f" {word} "[start : start + _FRAGMENT_LENGTH] for start in starts]
    return Terms(Stemmer("english").stemWords(words), fragments)


class Bm25:
    """An inverted index that scores any subset of its texts as if it held no others.

    Each caller may see a different subset, and bm25s would take seconds to index each one after every change.
    """

    def __init__(self) -> None:
        # For each term, pairs of a text's row and the term's count in it. Arrays take a tenth of the memory of lists.
        self._postings: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        self._lengths = array("i")

    def append(self, terms: list[str]) -> None:
        row = len(self._lengths)
        for term, count in Counter(terms).items():
            self._postings[term].extend((row, count))
        self._lengths.append(max(len(terms), 1))

    def scores(self, terms: list[str], rows: np.ndarray) -> np.ndarray:
        """Returns the score of each of the rows, by Lucene's formula."""
        postings = [self._postings[term] for term in dict.fromkeys(terms) if term in self._postings]
        row, count = np.frombuffer(b"".join(postings), np.intc).reshape(-1, 2).T
        term = np.repeat(np.arange(len(postings)), [len(pairs) // 2 for pairs in postings])
        lengths, is_wanted = np.array(self._lengths), np.zeros(len(self._lengths))
        is_wanted[rows] = 1
        texts_with_term = np.bincount(term, is_wanted[row])
        idf = np.log(1 + (len(rows) - texts_with_term + 0.5) / (texts_with_term + 0.5))
        saturation = _K1 * (1 - _B + _B * lengths / lengths[rows].mean())
        return np.bincount(row, idf[term] * count / (count + saturation[row]), len(lengths))[rows]
