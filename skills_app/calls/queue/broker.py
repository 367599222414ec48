"""Tells workers which calls to run. A message holds no payload, and a lost message only delays its calls."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

from celery import current_app

from skills_app.calls.live import LiveCall, QueuedCall
from skills_app.infra.batching import Batcher

logger = logging.getLogger(__name__)

EXECUTE_TASK = "skillward.execute"
SWEEP_TASK = "skillward.sweep"
CALLS_QUEUE = "calls"
JOBS_QUEUE = "jobs"
CALLS_PER_MESSAGE = 32


class CallQueue:
    def __init__(self) -> None:
        self._publisher = ThreadPoolExecutor(1, thread_name_prefix="publisher")
        self._batches = Batcher(self._publish, CALLS_PER_MESSAGE)

    def enqueue(self, call: LiveCall) -> None:
        self._batches.add(QueuedCall(str(call.id), call.skill_name, call.skill_version))

    def enqueue_all(self, queued_calls: list[QueuedCall]) -> None:
        for queued_call in queued_calls:
            self._batches.add(queued_call)

    async def _publish(self, queued_calls: list[QueuedCall]) -> None:
        try:
            await asyncio.get_running_loop().run_in_executor(self._publisher, _send, queued_calls)
        except Exception as error:
            logger.warning("%d accepted calls wait for the broker (%s).", len(queued_calls), type(error).__name__)

    async def close(self) -> None:
        await self._batches.flush(2)
        self._publisher.shutdown(wait=False)


def _send(queued_calls: list[QueuedCall]) -> None:
    # The worker declares the queue. Declaring it again here would be a quarter of the cost of each message.
    current_app.send_task(
        EXECUTE_TASK, (queued_calls,), queue=CALLS_QUEUE, declare=(), ignore_result=True, argsrepr="", kwargsrepr=""
    )
