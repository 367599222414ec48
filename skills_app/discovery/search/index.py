"""An index of the catalog's texts, which ranks any subset of the skills. Only one thread may use it."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from skills_app.discovery.search.meanings import Passages, Vectors, without_values
from skills_app.discovery.search.texts import inputs_text, purpose_text, whole_text
from skills_app.discovery.search.verbs import all_verb_kinds, first_verb_kind
from skills_app.discovery.search.words import Bm25, terms_of

if TYPE_CHECKING:
    from skills_app.calls.snapshot.entries import VersionEntry
    from skills_app.discovery.search.sentence_model import SentenceModel

# Words give a skill at most 2, and the similarities of the best few skills differ by about 0.1.
_MEANING_WEIGHT = 8
# A verb can mislead, so a skill with another kind of verb than the query's is still listed, but lower.
_OTHER_VERB_PENALTY = 0.7


class SearchIndex:
    """It has a row for each distinct text, so a new version with the same text costs nothing."""

    def __init__(self, model: "SentenceModel | None") -> None:
        self._row_by_digest: dict[str, int] = {}
        self._row_by_text: dict[bytes, int] = {}
        self._rows_by_name = defaultdict[str, list[int]](list)
        self._stems, self._fragments = Bm25(), Bm25()
        self._vectors = Vectors(model) if model else None
        self._verb_kinds = array("B")
        # The rows that have no vector yet.
        self._unembedded: dict[int, Passages] = {}

    def count_versions(self) -> int:
        return len(self._row_by_digest)

    def count_texts(self) -> int:
        return len(self._row_by_text)

    def count_unembedded(self) -> int:
        return len(self._unembedded)

    def missing(self, versions: "Iterable[VersionEntry]") -> "list[VersionEntry]":
        return [version for version in versions if version.digest not in self._row_by_digest]

    def add(self, version: "VersionEntry") -> None:
        if version.digest in self._row_by_digest:
            return
        manifest = version.content.parse()
        text = whole_text(manifest)
        passages = Passages(purpose_text(manifest), inputs_text(manifest)) if self._vectors else None
        key = hashlib.sha256(ascii((manifest.name, text, passages)).encode()).digest()
        if key not in self._row_by_text:
            terms = terms_of(text)
            row = self._row_by_text[key] = len(self._row_by_text)
            self._rows_by_name[manifest.name.lower()].append(row)
            self._stems.append(terms.stems)
            self._fragments.append(terms.fragments)
            if self._vectors and passages:
                self._vectors.make_room(row + 1)
                self._verb_kinds.append(first_verb_kind(passages.purpose))
                self._unembedded[row] = passages
        self._row_by_digest[version.digest] = self._row_by_text[key]

    def take_unembedded(self, count: int) -> dict[int, Passages]:
        """Returns the newest rows first, so that a skill which was just changed does not wait behind a large import."""
        return {row: self._unembedded.pop(row) for row in list(islice(reversed(self._unembedded), count))}

    def put_vectors(self, vectors: dict[int, np.ndarray]) -> None:
        assert self._vectors
        for row, vector in vectors.items():
            self._vectors.put(row, vector)

    def copy_vectors(self, old: "SearchIndex") -> None:
        if not old._vectors:
            return
        for key, row in self._row_by_text.items():
            if key in old._row_by_text and (vector := old._vectors.get(old._row_by_text[key])) is not None:
                self.put_vectors({row: vector})
                del self._unembedded[row]

    def rank(self, versions: "Sequence[VersionEntry]", sentence: str) -> list[int] | None:
        """Returns the positions of the versions that match, best first, or None if one is not in the index.

        Other skills in the index have no effect on the result, so it tells the caller nothing about them.
        """
        try:
            rows = np.array([self._row_by_digest[version.digest] for version in versions])
        except KeyError:
            return None
        terms = terms_of(sentence)
        by_words = self._stems.scores(terms.stems, rows), self._fragments.scores(terms.fragments, rows)
        scores = np.sum([each / (each.max() or 1) for each in by_words], axis=0)
        is_match = scores > 0
        if self._vectors and any(terms):
            by_meaning, is_close = self._vectors.scores(sentence, rows, scores)
            scores, is_match = scores + _MEANING_WEIGHT * by_meaning, is_match | is_close
            if asked := all_verb_kinds(without_values(sentence)):
                kinds = np.array(self._verb_kinds)[rows]
                scores -= _OTHER_VERB_PENALTY * ((kinds != 0) & (kinds & int(asked) == 0))
        is_named = np.isin(rows, self._rows_by_name.get(sentence.lower(), ()))
        scores[is_named] = np.inf
        matches = np.flatnonzero(is_match | is_named)
        return matches[np.argsort(-scores[matches], kind="stable")].tolist()
