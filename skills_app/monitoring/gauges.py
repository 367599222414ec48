"""The overview as Prometheus gauges."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from skills_app.monitoring.overview import Overview

_PROCESS = ("process", "pid")


class OverviewCollector(Collector):
    def __init__(self, overview: Overview) -> None:
        self._overview = overview

    def collect(self) -> Iterator[Metric]:
        yield from self._queues()
        yield from self._processes()
        about = "How long ago a worker last received a job from a scheduler."
        yield GaugeMetricFamily("skillward_scheduler_tick_age_seconds", about, self._overview.seconds_without_tick)

    def _queues(self) -> Iterator[Metric]:
        length = _gauge("queue_length", "Calls that wait for a worker of the queue.", "queue")
        oldest = _gauge("queue_oldest_seconds", "How long the queue's oldest call has waited.", "queue")
        workers = _gauge("queue_workers", "Workers that take the queue's calls.", "queue")
        for queue in self._overview.queues:
            length.add_metric([queue.name], queue.length)
            oldest.add_metric([queue.name], queue.oldest_seconds)
            workers.add_metric([queue.name], queue.workers)
        return iter((length, oldest, workers))

    def _processes(self) -> Iterator[Metric]:
        info = _gauge("process_info", "1 for each live process.", *_PROCESS, "roles", "state", "release")
        skew = _gauge("process_clock_skew_seconds", "How far its clock is ahead of the database's.", *_PROCESS)
        running = _gauge("worker_running_calls", "Calls that the worker is running.", *_PROCESS)
        concurrency = _gauge("worker_concurrency", "How many calls the worker may run at once.", *_PROCESS)
        missing = _gauge("worker_missing_variable", "1 for each needed variable that it lacks.", *_PROCESS, "variable")
        # A restarted container has the same name and pid as the process before it, whose row may still look alive.
        newest = {(process.row.name, str(process.row.pid)): process for process in self._overview.alive}
        for labels, process in newest.items():
            row = process.row
            info.add_metric([*labels, ",".join(process.roles), process.state.value, row.release], 1)
            skew.add_metric(labels, row.skew_seconds)
            if row.is_worker:
                running.add_metric(labels, row.running)
                concurrency.add_metric(labels, row.concurrency)
            for name in process.missing_variables:
                missing.add_metric([*labels, name], 1)
        return iter((info, skew, running, concurrency, missing))


def _gauge(name: str, about: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"skillward_{name}", about, labels=labels)
