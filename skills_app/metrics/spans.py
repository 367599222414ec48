"""OpenTelemetry spans. They are built from ended calls' records, so they slow no call and survive a worker's crash."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from skills_app.formats.traces import EXECUTE_SPAN, NO_PARENT, Trace, attempt_span, span_id
from skills_app.infra.rows import Row
from skills_app.stats.detailed_totals import outcome_code

_CALL = "call"
_WAITS = {"claim": "queue", "approval": "approval"}
_MAX_QUEUED = 20_000
_SCOPE = InstrumentationScope("skillward")


@cache
def _processor() -> BatchSpanProcessor:
    return BatchSpanProcessor(OTLPSpanExporter(), max_queue_size=_MAX_QUEUED, schedule_delay_millis=1000)


@cache
def _resource() -> Resource:
    return Resource.create({"service.name": "skillward"}).merge(OTELResourceDetector().detect())


def export_spans(calls: list[Row]) -> None:
    for call in calls:
        if call["trace"] and (trace := Trace.from_stored(call["trace"])).is_sampled:
            for span in _CallSpans(call, trace):
                _processor().on_end(span)


def flush_spans(seconds: int) -> None:
    _processor().force_flush(seconds * 1000)


class _CallSpans:
    def __init__(self, call: Row, trace: Trace) -> None:
        self._call, self._trace = call, trace
        self._duration_ms = max((call["ended_at"] - call["created_at"]).total_seconds() * 1000, 0)
        self._common_attributes = {
            "skillward.skill": call["skill_name"],
            "skillward.version": call["skill_version"],
            "skillward.context_id": call["context_id"],
            "skillward.call_id": str(call["id"]),
        }

    def __iter__(self) -> Iterator[ReadableSpan]:
        call, stages = self._call, self._call["audit_trail"]
        attributes = {f"skillward.{name}": call[name] for name in ("status_code", "retry_count", "agent_name", "kind")}
        attributes |= {"error.type": code} if (code := outcome_code(call)) else {}
        # Span names must be few, and a caller can send any skill name, so only a routed call's name is used.
        name = f"call {call['skill_name']}" if call["skill_version"] else _CALL
        kind = SpanKind.INTERNAL if call["parent_id"] else SpanKind.SERVER
        yield self._span(name, _CALL, None, kind, (0, self._duration_ms), call["status_code"] >= 500, attributes)
        accepted = next((_times(stage)[1] for stage in stages if stage["step"] == "accept"), None)
        admitted = (0, self._duration_ms if accepted is None else accepted)
        yield self._span("admit", "admit", _CALL, SpanKind.INTERNAL, admitted, False)
        for index, stage in enumerate(stages):
            if wait := _WAITS.get(stage["step"]):
                yield self._span(wait, f"{wait} {index}", _CALL, SpanKind.INTERNAL, _times(stage), False)
        if started := [_times(stage)[0] for stage in stages if stage["step"] == "check_again"]:
            yield self._span(
                EXECUTE_SPAN, EXECUTE_SPAN, _CALL, SpanKind.CONSUMER, (started[0], self._duration_ms), False
            )
        for number, stage in enumerate((stage for stage in stages if stage["step"] == "run"), 1):
            attempt, failed = attempt_span(number), stage["status"] == "failed"
            yield self._span(attempt, attempt, EXECUTE_SPAN, SpanKind.CLIENT, _times(stage), failed)

    def _span(
        self,
        name: str,
        key: str,
        parent_key: str | None,
        kind: SpanKind,
        times_ms: tuple[float, float],
        failed: bool,
        attributes: dict[str, Any] | None = None,
    ) -> ReadableSpan:
        began = round(self._call["created_at"].timestamp() * 1e6) * 1000
        start, end = (began + round(min(ms, self._duration_ms) * 1e6) for ms in times_ms)
        parent = span_id(self._call["id"], parent_key) if parent_key else self._trace.parent_id
        return ReadableSpan(
            name,
            self._context(span_id(self._call["id"], key)),
            None if parent == NO_PARENT else self._context(parent),
            _resource(),
            self._common_attributes | (attributes or {}),
            kind=kind,
            status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
            start_time=start,
            end_time=end,
            instrumentation_scope=_SCOPE,
        )

    def _context(self, own_id: str) -> SpanContext:
        return SpanContext(int(self._trace.trace_id, 16), int(own_id, 16), False, TraceFlags(TraceFlags.SAMPLED))


def _times(stage: Row) -> tuple[float, float]:
    start = stage.get("start_ms", 0)
    return start, start + stage["duration_ms"]
