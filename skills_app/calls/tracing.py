"""Passes a call's trace on to its upstream and its child calls. The spans are made later, from the call's record."""

import random

from django.conf import settings

from skills_app.calls.live import LiveCall
from skills_app.formats.traces import EXECUTE_SPAN, NO_PARENT, Trace, attempt_span


def trace_to_store(given: Trace | None) -> str:
    if given is None and settings.EXPORTS_SPANS and random.random() < settings.TRACE_RATIO:
        given = Trace(f"{random.getrandbits(128):032x}", NO_PARENT, "01")
    return str(given) if given else ""


def _onward(call: LiveCall, span: str) -> Trace:
    """Returns the trace to pass on. If this server exports no spans, the caller's span stays the parent."""
    trace = Trace.from_stored(call.trace)
    return trace.under(call.id, span) if settings.EXPORTS_SPANS or trace.parent_id == NO_PARENT else trace


def trace_for_a_child(parent: LiveCall) -> str:
    return parent.trace and str(_onward(parent, EXECUTE_SPAN))


def headers_for_next_attempt(call: LiveCall) -> dict[str, str]:
    if not call.trace:
        return {}
    return _onward(call, attempt_span(1 + sum(stage["step"] == "run" for stage in call.audit_trail))).headers()
