"""Runs a web process's searches, and keeps their index up to date in the background.

One thread owns the index. Work on it is queued in short steps, so a search waits for one step at most. Another thread
computes the skills' vectors, and no search waits for it.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from skills_app.calls.snapshot.catalog import Catalog
from skills_app.calls.snapshot.entries import Snapshot, VersionEntry
from skills_app.formats.pauses import begin_burst, give_way
from skills_app.models import Status

if TYPE_CHECKING:
    import numpy as np

    from skills_app.discovery.search.index import SearchIndex
    from skills_app.discovery.search.meanings import Passages
    from skills_app.discovery.search.sentence_model import SentenceModel

logger = logging.getLogger("skillward.search")

T = TypeVar("T")

_STEP_SECONDS = 0.004
_VECTORS_A_STEP = 16
_RECHECK_SECONDS = 5
# The index is built again once it has this many entries more than twice the catalog's versions.
_SPARE_ENTRIES = 200
_RETIRED = frozenset((Status.DEPRECATED.value, Status.INACTIVE.value))
_running: "Searcher | None" = None


class Searcher:
    def __init__(self, catalog: Catalog, model: "SentenceModel | None") -> None:
        self._catalog, self._model = catalog, model
        self._index_thread = ThreadPoolExecutor(1, "search-index")
        self._model_thread = ThreadPoolExecutor(1, "search-model")
        self._index: SearchIndex | None = None
        self._following: asyncio.Task[None] | None = None
        # This rises whenever skills get their vectors, which changes results although the catalog is the same.
        self.revision = 0

    def start(self) -> None:
        self._following = self._following or asyncio.create_task(self._follow_catalog())

    async def close(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])
        for thread in (self._index_thread, self._model_thread):
            thread.shutdown(wait=False, cancel_futures=True)

    async def rank(self, versions: Sequence[VersionEntry], sentence: str) -> list[int]:
        """Returns the positions of the versions that match, best first. One whose name is the sentence comes first."""
        if not versions:
            return []
        self.start()
        index = self._index or await self._run(self._first_index)
        while (order := await self._run(index.rank, versions, sentence)) is None:
            await self._add(index, versions)
        return order

    async def _run(self, function: Callable[..., T], *arguments: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._index_thread, function, *arguments)

    def _first_index(self) -> "SearchIndex":
        if self._index is None:
            self._index = self._new_index()
        return self._index

    def _new_index(self) -> "SearchIndex":
        # Imported here, off the event loop, because the import is slow and only a search needs it.
        from skills_app.discovery.search.index import SearchIndex

        return SearchIndex(self._model)

    async def _add(self, index: "SearchIndex", versions: Sequence[VersionEntry]) -> None:
        missing = await self._run(index.missing, versions)
        while missing:
            await self._run(_add_some, index, missing)

    async def _follow_catalog(self) -> None:
        indexed = None
        while True:
            snapshot = self._catalog.latest
            try:
                if snapshot is not indexed:
                    indexed = snapshot
                    await self._index_words(snapshot)
                if await self._embed_some():
                    continue
            except Exception:
                logger.exception("Some skills could not be indexed for search.")
            # A search can add a version too, such as a pinned one, so this also wakes when nothing has changed.
            await self._catalog.watch(snapshot, _RECHECK_SECONDS)

    async def _index_words(self, snapshot: Snapshot) -> None:
        index, versions = await self._run(self._first_index), await self._run(_searchable, snapshot)
        if index.count_versions() <= 2 * len(versions) + _SPARE_ENTRIES:
            await self._add(index, versions)
            return
        # Most entries are of versions that are gone. Searches use the old index until the new one is complete.
        await self._add(rebuilt := self._new_index(), versions)
        await self._run(rebuilt.copy_vectors, index)
        self._index = rebuilt

    async def _embed_some(self) -> bool:
        """Gives a few skills their vectors, and returns whether more may be waiting."""
        if not (self._model and (index := self._index)):
            return False
        if not (waiting := await self._run(index.take_unembedded, _VECTORS_A_STEP)):
            return False
        vectors = await asyncio.get_running_loop().run_in_executor(self._model_thread, _embed, self._model, waiting)
        await self._run(index.put_vectors, vectors)
        self.revision += 1
        if not await self._run(index.count_unembedded):
            logger.info("Search by meaning has indexed all %d texts.", index.count_texts())
            self._catalog.wake_watchers()  # A long poll may be waiting for a search's result to change.
        return True


def _searchable(snapshot: Snapshot) -> list[VersionEntry]:
    """Returns the versions to index. Those in dev are included, so that they are ready when they are released."""
    versions = (version for skill in snapshot.skills.values() for version in skill.versions.values())
    return [version for version in versions if version.status not in _RETIRED]


def _add_some(index: "SearchIndex", missing: list[VersionEntry]) -> None:
    begin_burst()
    until = time.monotonic() + _STEP_SECONDS
    while missing and time.monotonic() < until:
        index.add(missing.pop())
    give_way()


def _embed(model: "SentenceModel", waiting: "dict[int, Passages]") -> "dict[int, np.ndarray]":
    from skills_app.discovery.search.meanings import skill_vector

    begin_burst()
    vectors = {}
    for row, passages in waiting.items():
        vectors[row] = skill_vector(model, passages)
        give_way()
    return vectors


@contextlib.asynccontextmanager
async def searching(catalog: Catalog, model: "SentenceModel | None") -> AsyncIterator[None]:
    """With a model, indexing starts at once. Without one it starts at the first search, which may never come."""
    global _running
    searcher = _running = Searcher(catalog, model)
    if model:
        searcher.start()
    try:
        yield
    finally:
        await searcher.close()


def current_searcher() -> Searcher:
    if _running is None:
        raise RuntimeError("This process serves no searches. Start it with skillward up or serve.")
    return _running
