"""Ranks skills by how well they match a sentence from a user.

1. A skill's text is its name, title, intent, description, tags, examples' queries, and its inputs' names, descriptions
   and choices. Names are split at underscores and capitals, and common words are dropped.
2. BM25 scores that text twice: by word stems, and by fragments of words, which catch typos and compound words. Chinese
   has no spaces, so each pair of characters counts as a word, and each character as a fragment.
3. A skill's two scores are each divided by the best such score of any skill, and then added.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import bm25s
from bm25s.stopwords import STOPWORDS_CHINESE, STOPWORDS_EN_PLUS
from Stemmer import Stemmer

from skills_app.manifests.manifest import Manifest
from skills_app.schemas.schema import subschemas

_STOPWORDS = frozenset((*STOPWORDS_EN_PLUS, *STOPWORDS_CHINESE))
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# The scripts that are split into characters rather than at spaces: Thai, kana, Chinese and Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_RUN = re.compile(rf"([{_UNSPACED}]+)|([^\W\d_{_UNSPACED}]+|\d+)")
_FRAGMENT_LENGTH = 4
_MAX_TEXT_LENGTH = 8000

Terms = tuple[list[str], list[str]]


def _terms(text: str) -> Terms:
    words, fragments = [], []
    for unspaced, word in _RUN.findall(_CAMEL_CASE_BOUNDARY.sub(" ", unicodedata.normalize("NFKC", text)).casefold()):
        if unspaced:
            pairs = (unspaced[start : start + 2] for start in range(max(len(unspaced) - 1, 1)))
            words += [pair for pair in pairs if pair not in _STOPWORDS]
            fragments += [character for character in unspaced if character not in _STOPWORDS]
        elif word not in _STOPWORDS:
            words.append(word)
            starts = range(0 if word.isdigit() else max(len(word) + 3 - _FRAGMENT_LENGTH, 1))
            fragments += [f" {word} "[start : start + _FRAGMENT_LENGTH] for start in starts]
    return Stemmer("english").stemWords(words), fragments


def _texts(manifest: Manifest) -> Iterator[Any]:
    yield from dict.fromkeys((manifest.name, manifest.title, manifest.intent, manifest.description))
    yield from (manifest.category, *manifest.tags, *(example.get("query") for example in manifest.examples))
    for _, node in subschemas(manifest.input_schema.root):
        yield from (*node.get("properties", ()), node.get("title"), node.get("description"), *node.get("enum", ()))


@lru_cache(maxsize=8192)
def _terms_of(manifest: Manifest) -> Terms:
    return _terms(" ".join(text for text in _texts(manifest) if isinstance(text, str))[:_MAX_TEXT_LENGTH])


@lru_cache(maxsize=16)
def _indexes(manifests: tuple[Manifest, ...]) -> list[bm25s.BM25]:
    indexes = []
    for texts in zip(*map(_terms_of, manifests), strict=True):
        indexes.append(bm25s.BM25())
        # The library cannot index a corpus with no terms at all.
        indexes[-1].index([terms or ["?"] for terms in texts], show_progress=False)
    return indexes


def rank(manifests: Sequence[Manifest], sentence: str) -> list[int]:
    """Returns the indexes of the manifests that match, best first. A skill whose name is the sentence comes first."""
    scores = [3.0 * (manifest.name == sentence.strip()) for manifest in manifests]
    for index, terms in zip(_indexes(tuple(manifests)), _terms(sentence), strict=False):
        found = index.get_scores(list(dict.fromkeys(terms))).tolist() if terms else [0]
        if (best := max(found)) > 0:
            scores = [score + part / best for score, part in zip(scores, found, strict=True)]
    matching = (position for position, score in enumerate(scores) if score > 0)
    return sorted(matching, key=lambda position: -scores[position])
