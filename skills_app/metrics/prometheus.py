"""Prometheus metrics. They are read from the database, so every process reports the whole installation's totals."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from django.db.models import Count
from prometheus_client import CollectorRegistry, Gauge, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from skills_app.errors import Code
from skills_app.metrics.chart_totals import EVER
from skills_app.metrics.ended_calls import unchained_calls
from skills_app.models import Call, CallState, ChartTotals, ShadowTotals, Status, ThrottledTotal, Version
from skills_app.models.calls import UNFINISHED
from skills_app.stats.detailed_totals import DetailedTotals
from skills_app.stats.shadow_counts import BUSY, ShadowCounts

# Each bound is also a bound of the stored latency buckets, so the histogram's counts are exact.
_BUCKETS_MS = (10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 90_000)
# These are reported even at zero, since Prometheus sees no increase in a series that first appears above zero.
_USUAL_STATUSES = ("200", "500", "502", "504")
_LABELS = ("skill", "version")
_NO_VERSION = ("", "")


class CatalogCollector(Collector):
    def __init__(self, now: datetime) -> None:
        self._now = now
        rows = Version.objects.values_list("skill__name", "number", "status", "breaker__is_open")
        in_use = (row for row in rows if row[2] != Status.INACTIVE)
        self._in_use = {(name, number): bool(is_open) for name, number, _, is_open in in_use}
        known = {_NO_VERSION, *(row[:2] for row in rows), *((row[0], "") for row in rows)}
        stored = ChartTotals.objects.filter(span=EVER).values_list("skill_name", "skill_version", "figures")
        self._totals = {version: DetailedTotals() for version in self._in_use}
        self._totals |= {row[:2]: DetailedTotals.from_stored(row[2]) for row in stored if row[:2] in known}

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield self._durations()
        yield from self._gauges()
        yield self._throttled()
        yield self._shadows()

    def _shadows(self) -> Metric:
        about = "Calls that were copied to a staging version, by what became of them."
        shadows = CounterMetricFamily("skill_shadows", about, labels=[*_LABELS, "result"])
        staged = ShadowTotals.objects.filter(version__status=Status.STAGING)
        for name, number, stored in staged.values_list("version__skill__name", "version__number", "counts"):
            counts = ShadowCounts.from_stored(stored)
            results = {
                "compared": counts.groups.total(),
                "failed": counts.failures.total(),
                "dropped": counts.skips[BUSY],
            }
            for result, count in (results | {"skipped": counts.skips.total() - counts.skips[BUSY]}).items():
                shadows.add_metric([name, number, result], count)
        return shadows

    def _throttled(self) -> Metric:
        about = "Requests that got no record, because too many of their agent's or user's calls were refused."
        throttled = CounterMetricFamily("skillward_throttled_requests", about, labels=["agent"])
        for name, count in ThrottledTotal.objects.values_list("agent_name", "requests"):
            throttled.add_metric([name], count)
        return throttled

    def _counters(self) -> Iterator[Metric]:
        calls = CounterMetricFamily("skill_calls", "Calls that have ended.", labels=[*_LABELS, "status_code"])
        errors = CounterMetricFamily("skill_errors", "Those that failed or fell back.", labels=[*_LABELS, "error_type"])
        retries = CounterMetricFamily("skill_retries", "Attempts after a call's first.", labels=_LABELS)
        for version, totals in self._totals.items():
            statuses, types = Counter(dict.fromkeys(_USUAL_STATUSES, 0)), {Code.VALIDATION_FAILED.value: 0}
            for key, count in totals.outcomes.items():
                statuses[key[:3]] += count
            for family, counts in ((calls, statuses), (errors, types | totals.error_types)):
                for label, count in counts.items():
                    family.add_metric([*version, label], count)
            retries.add_metric(version, totals.retries)
        return iter((calls, errors, retries))

    def _durations(self) -> Metric:
        about = "From a call's arrival to its end, for successes and the version's own failures."
        durations = HistogramMetricFamily("skill_duration_seconds", about, labels=_LABELS)
        for version, totals in self._totals.items():
            counts = totals.latencies
            buckets = [(str(max_ms / 1000), sum(counts[ms] for ms in counts if ms <= max_ms)) for max_ms in _BUCKETS_MS]
            durations.add_metric(version, [*buckets, ("+Inf", counts.total())], totals.milliseconds / 1000)
        return durations

    def _gauges(self) -> Iterator[Metric]:
        queue = GaugeMetricFamily("skill_queue_length", "Calls that wait for a worker.", labels=_LABELS)
        circuit = GaugeMetricFamily("skill_circuit_open", "1 while the breaker is open.", labels=_LABELS)
        queued = Call.objects.filter(UNFINISHED, state=CallState.QUEUED).order_by()
        lengths = {row[:2]: row[2] for row in queued.values_list("skill_name", "skill_version").annotate(Count("pk"))}
        for version, is_open in self._in_use.items():
            queue.add_metric(version, lengths.get(version, 0))
            circuit.add_metric(version, is_open)
        oldest = unchained_calls().values_list("ended_at", flat=True).first() or self._now
        about = "How long the oldest ended call has waited to be counted."
        lag = GaugeMetricFamily("skillward_counting_lag_seconds", about, max((self._now - oldest).total_seconds(), 0))
        return iter((queue, circuit, lag))


def render_metrics(*collectors: Collector, database_up: bool = True) -> bytes:
    registry = CollectorRegistry()
    about = "1 if this process can read the database. While it is 0, there are no other metrics."
    Gauge("skillward_database_up", about, registry=registry).set(database_up)
    for collector in collectors:
        registry.register(collector)
    return generate_latest(registry)
