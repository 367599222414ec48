"""Finds and masks kinds of data in a JSON value."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import Any

from skills_app.detection.detectors import Detection, Detectors
from skills_app.detection.walking import TextMapper, texts_in
from skills_app.schemas.redaction import with_masks

# No detector matches across this, and a pattern's ^ and $ match beside it.
_SEPARATOR = "\n\0\n"


class Scan:
    """The search of one call's payloads. It remembers each text, so the copies of a result are searched only once."""

    def __init__(self, detectors: Detectors) -> None:
        self.detectors = detectors
        self._known: defaultdict[str, dict[str, Sequence[Detection]]] = defaultdict(dict)
        # The patterns whose search was stopped. Nothing is known about their kinds.
        self.too_slow: set[str] = set()

    def kinds_in(self, value: Any) -> frozenset[str]:
        kinds = set[str]()
        for label, texts in texts_in(value).items():
            known = self._known[label]
            self._search(list(texts.difference(known)), label)
            kinds.update(kind for found in filter(None, map(known.get, texts)) for _, _, kind in found)
        return frozenset(kinds)

    def masked(self, value: Any, kinds: Collection[str], masked_texts: dict[str, str]) -> Any:
        """Returns a copy without these kinds, and adds each text that it masks to `masked_texts`, with its kind.

        It is far quicker if `kinds_in` has seen the value.
        """
        known = self._known

        def mask(text: str, label: str) -> str:
            if (found := known[label].get(text)) is None:
                self._search([text], label)
                found = known[label][text]
            if not found:
                return text
            spans = []
            for start, end, kind in found:
                if kind in kinds:
                    masked_texts[text[start:end]] = kind
                    spans.append((start, end))
            return with_masks(text, spans)

        return TextMapper(mask, mask).copy(value)

    def _search(self, texts: list[str], label: str) -> None:
        """Searches the texts as one, since each search has a cost of its own."""
        if not texts:
            return
        gap, found = _SEPARATOR + label, defaultdict[str, list[Detection]](list)
        starts = list(accumulate((len(text) + len(gap) for text in texts), initial=len(gap)))
        for start, end, kind in self.detectors.search(gap + gap.join(texts), self.too_slow):
            offset = starts[index := bisect_right(starts, start) - 1]
            if index >= 0 and start - offset < len(text := texts[index]):
                found[text].append((start - offset, end - offset, kind))
        self._known[label] |= dict.fromkeys(texts, ()) | found
