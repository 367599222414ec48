"""Scores skills by how close their vectors are to a sentence's."""

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from skills_app.discovery.search.sentence_model import SentenceModel

# Quoted text, URLs and anything with a digit. These are usually a call's inputs, and say little about its skill.
_VALUE = re.compile(r"""(?<!\w)'[^']*'(?!\w)|"[^"]*"|https?://\S+|(?<![!-~])[!-~]*\d[!-~]*""")
_INPUTS_SHARE = 0.25
# This much of the skills' average vector is taken from the query's. Otherwise the many similar skills of one large API
# would be a little close to every sentence, and would push the others out.
_AVERAGE_SHARE = 0.25
_MIN_SIMILARITY = 0.18
_MAX_MATCHES = 20


class Passages(NamedTuple):
    purpose: str
    inputs: str


def skill_vector(model: "SentenceModel", passages: Passages) -> np.ndarray:
    purpose = model.embed_passage(passages.purpose)
    if not passages.inputs:
        return purpose
    return (1 - _INPUTS_SHARE) * purpose + _INPUTS_SHARE * model.embed_passage(passages.inputs)


def without_values(sentence: str) -> str:
    return " ".join(_VALUE.sub(" ", sentence).split()) or sentence


def _sentence_vector(model: "SentenceModel", sentence: str) -> np.ndarray:
    forms = {sentence, without_values(sentence)}
    return np.mean([model.embed_query(form) for form in forms], axis=0)


class Vectors:
    """A vector for each row of the index. A row has none until `put` is called for it."""

    def __init__(self, model: "SentenceModel") -> None:
        self._model = model
        self._matrix = np.zeros((0, model.dimensions), np.float32)
        self._is_filled = np.zeros(0, bool)

    def make_room(self, rows: int) -> None:
        if rows > len(self._matrix):
            more = rows // 4 + 64
            self._matrix = np.pad(self._matrix, ((0, more), (0, 0)))
            self._is_filled = np.pad(self._is_filled, (0, more))

    def get(self, row: int) -> np.ndarray | None:
        return self._matrix[row] if self._is_filled[row] else None

    def put(self, row: int, vector: np.ndarray) -> None:
        self._matrix[row], self._is_filled[row] = vector, True

    def scores(self, sentence: str, rows: np.ndarray, word_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns a score for each of the rows, and whether each is close enough to be listed without a shared word."""
        is_filled, is_match = self._is_filled[rows], np.zeros(len(rows), bool)
        if not is_filled.any() or not self._model.can_read(sentence):
            return np.zeros(len(rows)), is_match
        query = _sentence_vector(self._model, sentence) / self._model.similarity_range
        shares = np.zeros(len(self._matrix), np.float32)
        shares[rows] = is_filled / is_filled.sum()
        # einsum stays on this thread. The @ operator would start a thread on every core, and take them from calls.
        average = np.einsum("i,ij->j", shares, self._matrix) / self._model.similarity_range
        scores = np.einsum("ij,j->i", self._matrix, query - _AVERAGE_SHARE * average)[rows]

        closest = np.argsort(np.where(is_filled, -scores, np.inf), kind="stable")[:_MAX_MATCHES]
        closest = closest[is_filled[closest]]
        # Nonsense is somewhat close to every text, so a match must be closer than unrelated texts are.
        is_match[closest] = (self._matrix[rows[closest]] - self._model.unrelated) @ query >= _MIN_SIMILARITY

        # A skill that waits for its vector is assumed to match in meaning as well as it does in words.
        usual, best = scores[is_filled].mean(), scores[is_filled].max()
        assumed = usual + (best - usual) * word_scores / (word_scores.max() or 1)
        return np.where(is_filled, scores, assumed), is_match
