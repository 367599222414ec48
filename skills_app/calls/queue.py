"""Wakes workers. A message carries call ids only, and losing one delays a call until the next sweep."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

from celery import current_app

from skills_app.infra.batching import Batcher

logger = logging.getLogger(__name__)

EXECUTE_TASK = "skillward.execute"
SWEEP_TASK = "skillward.sweep"
CALLS_QUEUE = "calls"
JOBS_QUEUE = "jobs"
IDS_PER_MESSAGE = 32


class CallQueue:
    def __init__(self) -> None:
        self._publisher = ThreadPoolExecutor(1, thread_name_prefix="publisher")
        self._batches = Batcher(self._publish, IDS_PER_MESSAGE)

    def enqueue(self, call_id: UUID) -> None:
        self._batches.add(str(call_id))

    async def _publish(self, call_ids: list[str]) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._publisher, _send, call_ids)
        except Exception as error:
            logger.warning("%d accepted calls wait for the broker (%s).", len(call_ids), type(error).__name__)

    async def close(self) -> None:
        await self._batches.flush(2)
        self._publisher.shutdown(wait=False)


def _send(call_ids: list[str]) -> None:
    current_app.send_task(EXECUTE_TASK, (call_ids,), queue=CALLS_QUEUE, ignore_result=True, argsrepr="", kwargsrepr="")
