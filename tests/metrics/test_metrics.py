"""Metrics, logs and traces, as Prometheus and an OTLP receiver get them."""

import json
import re
import shutil
import subprocess

import pytest
import yaml
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import eventually, unique
from tests.harness.clients import DRY_RUN, LONG_TIMEOUT, expect, id_of, reading
from tests.harness.commands import ROOT
from tests.harness.tooling import rpc
from tests.harness.upstream import Held, UpstreamReply
from tests.harness.workflows import flow, reader

DEPLOY = ROOT / "deploy"
TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = {"traceparent": f"00-{TRACE}-{CALLER}-01", "tracestate": "vendor=1"}
NEEDS_CITY = {"type": "object", "required": ["city"], "properties": {"city": {"type": "string"}}}


def promtool(*arguments, stdin=""):
    if not shutil.which("promtool"):
        pytest.skip("It needs promtool on PATH.")
    done = subprocess.run(["promtool", *map(str, arguments)], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def samples(server, skill):
    """By name and the value of any third label."""
    families = text_string_to_metric_families(server.admin.request("GET", "/metrics").text)
    return {
        (each.name, *(value for label, value in each.labels.items() if label not in ("skill", "version"))): each.value
        for family in families
        for each in family.samples
        if each.labels.get("skill") == skill
    }


@pytest.mark.both_modes
def test_metrics_count_each_call_once_whichever_process_is_asked(server, upstream):
    route = upstream.route(UpstreamReply(status=503), UpstreamReply(), UpstreamReply(), UpstreamReply(status=404))
    name = server.publish(input_schema=NEEDS_CITY, execution=reading(route.url, max_retries=1))
    assert samples(server, name)["skill_errors_total", "VALIDATION_FAILED"] == 0
    for given in ({"city": "a"}, {"city": "b"}, {"city": "c"}, {}):
        server.agent.call(name, given)
    server.agent.call(name, {"city": "d"}, headers=DRY_RUN)
    server.breaker(name, "open")
    server.until_chained()
    found = samples(server, name)
    assert {key: value for key, value in found.items() if value and not re.search("bucket|sum", key[0])} == {
        ("skill_calls_total", "200"): 2,
        ("skill_calls_total", "400"): 1,
        ("skill_calls_total", "404"): 1,
        ("skill_errors_total", "UPSTREAM_REJECTED"): 1,
        ("skill_errors_total", "VALIDATION_FAILED"): 1,
        ("skill_retries_total",): 1,
        ("skill_duration_seconds_count",): 2,
        ("skill_circuit_open",): 1,
    }
    assert {"1.0", "10.0", "30.0", "90.0"} < {key[1] for key in found if key[0] == "skill_duration_seconds_bucket"}
    texts = server.admin.at_once(6, lambda client: client.request("GET", "/metrics").text)
    assert len({tuple(line for line in text.splitlines() if f'"{name}"' in line) for text in texts}) == 1
    promtool("check", "metrics", stdin=texts[0])


@pytest.mark.both_modes
def test_the_queue_length_is_of_calls_that_wait(server, upstream):
    route = upstream.route(held := Held())
    name = server.publish(execution=reading(route.url, max_concurrency=1, **LONG_TIMEOUT))
    calls = [server.agent.call_async(name) for _ in range(3)]
    eventually(lambda: samples(server, name)["skill_queue_length",] == 2)
    held.release()
    assert [server.agent.collect(call_id).status_code for call_id in calls] == [200] * 3
    assert samples(server, name)["skill_queue_length",] == 0


def test_a_caller_cannot_add_labels(server):
    name = server.publish()
    for path in (unknown := unique("nowhere"), f"{name}/9.9.9"):
        expect(server.agent.call(path), 404)
    server.until_chained()
    assert samples(server, name)["skill_errors_total", "SKILL_NOT_FOUND"] == 1
    assert not re.search(rf"{unknown}|9\.9\.9", server.admin.request("GET", "/metrics").text)


def test_metrics_are_for_the_metrics_role_and_auditors(server):
    roles = ("metrics", "auditor", "agent", "author", "security")
    assert [server.account(role).request("GET", "/metrics").status_code for role in roles] == [200, 200, 403, 403, 403]
    expect(server.agent.request("GET", "/metrics", headers={"Authorization": None}), 401, "UNAUTHENTICATED")


def test_the_alert_rules_fire_on_what_they_name(tmp_path):
    def series(name, values, **labels):
        text = ",".join(f'{label}="{value}"' for label, value in {"skill": "a", "version": "1", **labels}.items())
        return {"series": f"{name}{{{text}}}", "values": values}

    def firing(at, alert, summary, **labels):
        skill = {} if alert.startswith("Skillward") else {"skill": "a"}
        found = {"exp_labels": {"severity": "warning", **skill, **labels}, "exp_annotations": {"summary": summary}}
        return {"eval_time": at, "alertname": alert, "exp_alerts": [found] if summary else []}

    invalid = {"error_type": "VALIDATION_FAILED"}
    given = [
        *(series("skill_calls_total", "0+90x30", status_code="200", instance=host) for host in "xy"),
        series("skill_calls_total", "0x15 0+10x15", status_code="502"),
        series("skill_errors_total", "0+3x20 90+30x9", **invalid),
        series("skill_circuit_open", "0x5 1x25"),
        series("skillward_queue_workers", "1x5 0 1x5 0x15", queue="q"),
        series("skillward_queue_oldest_seconds", "0+10x30", queue="q"),
        series("skillward_scheduler_tick_age_seconds", "0+60x30"),
        series("skillward_process_clock_skew_seconds", "-120x30", process="w"),
        series("skillward_worker_missing_variable", "1x30", process="w", variable="TOKEN"),
    ]
    jump = "Validation failures of a are up 300% in 5 minutes."
    silent = "No worker is receiving jobs from a scheduler. Is celery -A governance beat running?"
    wanted = [
        firing("14m", "SkillFailing", None),
        firing("28m", "SkillFailing", "Over 5% of the calls to a fail."),
        firing("19m", "SkillValidationFailuresJump", None),
        firing("24m", "SkillValidationFailuresJump", jump, **invalid),
        firing("10m", "SkillCircuitOpen", "The breaker of a@1 is open.", version="1"),
        firing("7m", "SkillwardQueueUnserved", None),
        firing("20m", "SkillwardQueueUnserved", "No worker serves the queue q.", queue="q", severity="critical"),
        firing("20m", "SkillwardQueueSlow", "A call has waited for over 30 seconds in the queue q.", queue="q"),
        firing("20m", "SkillwardSchedulerSilent", silent),
        firing("20m", "SkillwardClockSkew", "The clock of w is over 3 seconds from the database's.", process="w"),
        firing("20m", "SkillwardVariableMissing", "TOKEN is not set on w.", process="w", variable="TOKEN"),
    ]
    cases = {"interval": "1m", "input_series": given, "alert_rule_test": wanted}
    (path := tmp_path / "test.yml").write_text(
        yaml.dump({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [cases]})
    )
    promtool("check", "rules", DEPLOY / "alerts.yml")
    promtool("test", "rules", path)


def test_the_grafana_dashboard_asks_valid_questions_of_metrics_that_exist(server, tmp_path):
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    queries = [
        target["expr"].replace("$__rate_interval", "5m") for rule_set in panels for target in rule_set["targets"]
    ]
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
    (path := tmp_path / "panels.yml").write_text(yaml.dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", path)
    used = re.findall(r"\bskill(?:ward)?_\w+", " ".join([*queries, (DEPLOY / "alerts.yml").read_text()]))
    offered = re.findall(r"# TYPE (\w+)", server.admin.request("GET", "/metrics").text)
    assert {name.removesuffix("_bucket") for name in used} == set(offered)


@pytest.mark.both_modes
def test_each_call_logs_one_json_line_with_no_payload(gateway, upstream):
    route, marker = upstream.route(UpstreamReply({"said": "reply-marker"})), unique("input-marker")
    name, context = gateway.publish(input_schema=NEEDS_CITY, execution=reading(route.url)), 'a"b\\n{c}'
    ids = [id_of(gateway.agent.call(name, given, context=context).json()) for given in ({"city": marker}, {})]

    def logged():
        lines = [json.loads(line) for line in gateway.deployment.logs().splitlines() if f'"{name}"' in line]
        return len(lines) >= 2 and sorted(lines, key=lambda line: line["call_id"])

    good, bad = eventually(logged)
    shared = {"skill_id": name, "version": "1.0.0", "context_id": context, "retry_count": 0, "level": "INFO"}
    assert good.items() >= (shared | {"call_id": ids[0], "status_code": 200, "error_type": None}).items()
    assert bad.items() >= (shared | {"call_id": ids[1], "status_code": 400, "error_type": "VALIDATION_FAILED"}).items()
    assert (len(good["input_hash"]), type(good["duration_ms"])) == (64, int)
    assert not re.search(f"{marker}|reply-marker", gateway.deployment.logs())


def spans_heard(receiver):
    exports = (ExportTraceServiceRequest.FromString(heard.body) for heard in receiver.heard)
    scopes = (scope for export in exports for resource in export.resource_spans for scope in resource.scope_spans)
    return [span for scope in scopes for span in scope.spans]


def ancestry(spans, span_id):
    """The names of that span and those above it, and then the id that the first of ours hangs from."""
    by_id = {span.span_id.hex(): span for span in spans}
    return (
        [by_id[span_id].name, *ancestry(spans, by_id[span_id].parent_span_id.hex())] if span_id in by_id else [span_id]
    )


@pytest.mark.both_modes
@pytest.mark.slow
def test_a_receiver_sees_one_trace_from_the_caller_through_the_worker_to_the_upstream(own_server, upstream):
    receiver = upstream.route(UpstreamReply(b"", content_type="application/x-protobuf"))
    server = own_server(OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url, TRACE_RATIO=0)
    part = reader(server, upstream, UpstreamReply(status=503), {}, execution={"max_retries": 1})
    workflow = server.publish(execution=flow(part.step()))
    expect(server.agent.call(part.name, {"secret": "input-marker"}, headers=TRACEPARENT), 200)
    expect(server.agent.call(workflow, headers=TRACEPARENT), 200)
    rpc(server.agent, "tools/call", {"name": part.name, "_meta": {"traceparent": TRACEPARENT["traceparent"]}})
    for unsampled in ({}, {"traceparent": f"00-{'1' * 32}-{CALLER}-00"}):
        expect(server.agent.call(part.name, headers=unsampled), 200)
    server.until_chained()
    eventually(lambda: sum(span.name.startswith("call ") for span in spans_heard(receiver)) >= 4)

    spans, sent = spans_heard(receiver), [heard.headers.get("traceparent", "").split("-") for heard in part.heard]
    assert {span.trace_id.hex() for span in spans} == {parts[1] for parts in sent[:4]} == {TRACE}
    call = ["execute", f"call {part.name}"]
    assert [ancestry(spans, parts[2]) for parts in sent[:4]] == [
        ["attempt 1", *call, CALLER],
        ["attempt 2", *call, CALLER],
        ["attempt 1", *call, "execute", f"call {workflow}", CALLER],
        ["attempt 1", *call, CALLER],
    ]
    assert {"admit", "queue"} < {span.name for span in spans}
    assert (part.heard[0].headers["tracestate"], sent[4], sent[5][3]) == ("vendor=1", [""], "00")
    assert all(span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)
    assert receiver.heard[0].rest == "/v1/traces"
    assert not any(b"input-marker" in heard.body for heard in receiver.heard)


def test_with_no_receiver_the_callers_trace_still_reaches_the_upstream(server, upstream):
    part = reader(server, upstream)
    for traceparent in (TRACEPARENT["traceparent"], "00-nonsense", f"00-{'0' * 32}-{CALLER}-01"):
        expect(server.agent.call(part.name, headers={"traceparent": traceparent}), 200)
    assert [heard.headers.get("traceparent") for heard in part.heard] == [TRACEPARENT["traceparent"], None, None]
