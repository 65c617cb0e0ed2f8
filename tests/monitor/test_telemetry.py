"""Prometheus's own checker reads the metrics, and OpenTelemetry's own decoder the spans."""

import gzip
import ssl
import subprocess
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status

from support.alerts import Receiver
from support.harness import PEERS, Agent, role, wait_for
from support.host_tools import APP, outcome, problem, try_spawn
from support.processes import beside, store, through
from support.raw_mcp import NEW, OLD
from support.web_servers import certify

POLICY = APP + role("lead", "app.look", ask=["app.pay"], spawns=["lead"])
TRACE, SPAN = "1f" * 16, "2e" * 8
PARENT = f"00-{TRACE}-{SPAN}-01"
PRIVATE = "for-your-eyes-only"


def get(leastwise, path):
    """With no credential."""
    return leastwise.http.get(leastwise.url + path)


def samples(leastwise):
    lines = get(leastwise, "/metrics").text.splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name.removeprefix("leastwise_"): float(value) for name, value in pairs}


def test_promtool_accepts_the_metrics_and_they_count_what_happened(serve):
    leastwise = serve(POLICY)
    lead = leastwise.open_run("lead", request=PRIVATE)
    for tool in ["look", "look", "pay", "wipe", f'{PRIVATE}"\n']:
        lead.call(f"app.{tool}")
    lead.spawn("lead")
    try_spawn(lead, PRIVATE)

    response = get(leastwise, "/metrics")
    command = [PEERS / "bin/promtool", "check", "metrics"]
    check = subprocess.run(command, input=response.text, capture_output=True, text=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, "")
    assert response.headers["content-type"].startswith("text/plain")
    assert PRIVATE not in response.text
    expected = {
        'records_total{code="",decision="allow",kind="call"}': 2,
        'records_total{code="needs_approval",decision="ask",kind="call"}': 1,
        'records_total{code="not_allowed",decision="deny",kind="call"}': 1,
        "decision_seconds_count": 5,
        "live_agents": 2,
        "pending_approvals": 1,
        "open_alerts": 1,
        "store_failures_total": 0,
    }
    found = samples(leastwise)
    assert {name: found.get(name) for name in expected} == expected


def test_a_locked_store_is_healthy_but_not_ready(serve):
    leastwise = serve(POLICY)
    with store(leastwise) as database:
        database.execute("BEGIN IMMEDIATE")
        assert problem(get(leastwise, "/readyz")) == (503, "store_unavailable")
        assert get(leastwise, "/healthz").json() == {"ok": True}
        assert samples(leastwise)["store_failures_total"] >= 1
    assert get(leastwise, "/readyz").json() == {"ok": True}


def test_an_isolated_agent_is_refused_the_metrics(install):
    script = "curl -s -w '%{stderr}%{http_code} ' $LEASTWISE_URL/{healthz,metrics} 2>&1 >/dev/null"
    done = install(POLICY).cli("run", "--role", "lead", "--", "bash", "-c", script)
    assert done.stdout.split() == ["200", "403"], done.stderr


class Collector(Receiver):
    def exports(self):
        return [ExportTraceServiceRequest.FromString(post.body) for post in list(self.heard)]

    def spans(self):
        """By the id of their records."""
        resources = [each for export in self.exports() for each in export.resource_spans]
        scopes = [scope for resource in resources for scope in resource.scope_spans]
        spans = [describe(span) for scope in scopes for span in scope.spans]
        return {span.tags["leastwise.id"]: span for span in spans}

    def span(self, record):
        return wait_for(lambda: self.spans().get(record))


def tags(holder):
    return {each.key: each.value.string_value for each in holder.attributes}


def describe(span):
    ids = {"trace": span.trace_id, "id": span.span_id, "parent": span.parent_span_id}
    return SimpleNamespace(raw=span, tags=tags(span), **{k: v.hex() for k, v in ids.items()})


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def traced(install, collector):
    return install(POLICY, {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url})


def look(agent, traceparent):
    headers = {"traceparent": traceparent}
    return agent.post("/v1/calls", {"tool": "app.look"}, headers=headers).json()["id"]


def test_an_observed_runs_spans_say_so(traced, collector):
    lead = traced.start("--observe").open_run("lead")
    call = lead.call("app.wipe")["id"]
    traced.stop()
    spans = collector.spans()
    assert {span.tags["leastwise.observed"] for span in spans.values()} == {"true"}
    assert (spans[call].tags["leastwise.would"], spans[call].raw.status.code) == ("deny", 0)


def test_each_record_is_a_span_beneath_its_cause_and_holds_no_content(traced, collector):
    lead = traced.start().open_run("lead", request=PRIVATE)
    child = lead.spawn("lead")
    call = child.call("app.look", value=PRIVATE)["id"]
    child.post(f"/v1/calls/{call}/result", {"result": PRIVATE})
    denial = child.call("app.wipe")["id"]
    traced.stop()

    spans, records = collector.spans(), traced.records()
    assert list(spans) == [record["id"] for record in records]
    assert [len(trace) for trace in {span.trace for span in spans.values()}] == [32]
    assert len({span.id for span in spans.values()}) == len(records)
    for record in records:
        span = spans[record["id"]]
        assert span.parent == (spans[record["cause"]].id if "cause" in record else "")
        assert 0 < span.raw.start_time_unix_nano <= span.raw.end_time_unix_nano
    assert spans[f"{call}.result"].raw.start_time_unix_nano == spans[call].raw.end_time_unix_nano
    assert (spans[call].raw.name, spans[call].raw.status.code) == ("call app.look", 0)
    assert spans[call].tags["leastwise.agent"] == child.id
    assert spans[denial].raw.status == Status(code=Status.STATUS_CODE_ERROR, message="not_allowed")
    for post in collector.heard:
        assert (post.path, post.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        assert PRIVATE.encode() not in post.body


def test_a_run_joins_its_callers_trace_in_every_process(traced, collector, cleanup):
    host = traced.start().host
    lead = Agent(traced, host.post("/v1/runs", {"role": "lead"}, headers={"traceparent": PARENT}))
    child = lead.spawn("lead")
    call = through(beside(traced, cleanup), child).call("app.look")["id"]
    assert (collector.span(lead.run).trace, collector.span(lead.run).parent) == (TRACE, SPAN)
    assert (collector.span(call).trace, collector.span(call).parent) == (
        TRACE,
        collector.span(child.id).id,
    )


def test_a_calls_own_traceparent_counts_if_it_is_valid_and_can_turn_sampling_off(traced, collector):
    lead = traced.start().open_run("lead")
    unsampled = look(lead, PARENT[:-1] + "0")
    own = collector.span(look(lead, PARENT))
    assert (own.trace, own.parent) == (TRACE, SPAN)
    for invalid in ["nonsense", PARENT.upper(), PARENT.replace(TRACE, "0" * 32)]:
        assert collector.span(look(lead, invalid)).parent == collector.span(lead.id).id
    assert unsampled not in collector.spans()
    assert unsampled in [record["id"] for record in traced.records()]


@pytest.mark.parametrize(("transport", "era"), [("stdio", OLD), ("http", OLD), ("http", NEW)])
def test_an_mcp_call_gives_its_traceparent_in_meta(traced, collector, puppet, transport, era):
    traced.write_policy(puppet(tools=["echo"]).table() + role("worker", "puppet.echo"))
    client = traced.connect("worker", transport, era=era)
    assert client.request("tools/call", name="echo", arguments={}, _meta={"traceparent": PARENT}).ok
    [call] = [record["id"] for record in traced.records() if record["kind"] == "call"]
    span, result = collector.span(call), collector.span(f"{call}.result")
    assert (span.trace, span.parent, result.trace, result.parent) == (TRACE, SPAN, TRACE, span.id)


def test_the_usual_variables_set_the_endpoint_headers_and_service(serve, collector):
    variables = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{collector.url}/spans",
        "OTEL_EXPORTER_OTLP_HEADERS": "x-team=blue%20sky, x-site=north",
        "OTEL_SERVICE_NAME": "guard",
    }
    collector.span(serve(POLICY, variables).open_run("lead").id)
    post, [resource] = collector.heard[0], collector.exports()[0].resource_spans
    assert post.path == "/spans" and tags(resource.resource) == {"service.name": "guard"}
    assert (post.headers["x-team"], post.headers["x-site"]) == ("blue sky", "north")


def test_calls_go_on_while_the_collector_hangs_or_fails(traced, collector):
    collector.status = 500
    collector.answering.clear()
    lead = traced.start().open_run("lead")
    wait_for(lambda: collector.heard)
    assert outcome(lead, "app.look") == "allow"
    collector.answering.set()
    wait_for(lambda: "spans are being dropped" in traced.stderr)
    assert collector.url not in traced.stderr
    collector.status = 200
    assert collector.span(lead.call("app.look")["id"]).tags["leastwise.decision"] == "allow"


def exporting(serve, collector, **variables):
    variables = {"EXPORTER_OTLP_ENDPOINT": collector.url, **variables}
    return serve(POLICY, {f"OTEL_{name}": str(value) for name, value in variables.items()})


@pytest.mark.parametrize(
    ("name", "value", "is_sent"),
    [
        ("TRACES_EXPORTER", "none", False),
        ("TRACES_EXPORTER", "console", False),
        ("SDK_DISABLED", "TRUE", False),
        ("TRACES_SAMPLER", "always_off", False),
        ("TRACES_EXPORTER", "console, OTLP", True),
        ("SDK_DISABLED", "false", True),
        ("METRICS_EXPORTER", "none", True),
    ],
)
def test_the_variables_that_turn_spans_off_do(serve, collector, name, value, is_sent):
    leastwise = exporting(serve, collector, **{name: value})
    leastwise.open_run("lead")
    leastwise.stop()
    assert bool(collector.heard) == is_sent


def test_the_variables_for_traces_replace_the_general_ones(serve, collector):
    leastwise = exporting(
        serve,
        collector,
        EXPORTER_OTLP_HEADERS="x-general=1,x-key=general",
        EXPORTER_OTLP_TRACES_HEADERS="x-key=a%2Cb=,",
        EXPORTER_OTLP_COMPRESSION="none",
        EXPORTER_OTLP_TRACES_COMPRESSION="gzip",
        EXPORTER_OTLP_TRACES_PROTOCOL="grpc",
        RESOURCE_ATTRIBUTES="service.name=guard, site=north%20hall",
    )
    leastwise.open_run("lead")
    post = wait_for(lambda: collector.heard)[0]
    assert post.headers["x-key"] == "a,b=" and "x-general" not in post.headers
    assert post.headers["content-encoding"] == "gzip"
    [resource] = ExportTraceServiceRequest.FromString(gzip.decompress(post.body)).resource_spans
    assert tags(resource.resource) == {"service.name": "guard", "site": "north hall"}
    assert "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL is ignored" in leastwise.stderr


@pytest.mark.parametrize(
    ("attributes", "kept"), [("service.name=other,a=1", {"a": "1"}), ("a=1,broken", {})]
)
def test_the_services_name_wins_and_broken_attributes_are_dropped(
    serve, collector, attributes, kept
):
    leastwise = exporting(serve, collector, SERVICE_NAME="guard", RESOURCE_ATTRIBUTES=attributes)
    collector.span(leastwise.open_run("lead").id)
    [resource] = collector.exports()[0].resource_spans
    assert tags(resource.resource) == {"service.name": "guard", **kept}


def test_a_collector_with_its_own_authority_gets_a_client_certificate(serve, tmp_path):
    context, _ = certify(tmp_path / "server"), certify(tmp_path / "client")
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(tmp_path / "client/ca.pem")
    with Collector(context) as collector:
        leastwise = exporting(
            serve,
            collector,
            EXPORTER_OTLP_CERTIFICATE=tmp_path / "server/ca.pem",
            EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE=tmp_path / "client/site.pem",
            EXPORTER_OTLP_TRACES_CLIENT_KEY=tmp_path / "client/site.pem",
        )
        assert collector.span(leastwise.open_run("lead").id)


@pytest.mark.parametrize("status", [429, 502, 503, 504, None])
def test_a_batch_is_sent_again_after_a_passing_failure(serve, collector, status):
    collector.first.append((status, {}))
    leastwise = exporting(serve, collector)
    leastwise.open_run("lead")
    wait_for(lambda: len(collector.heard) > 1)
    assert collector.heard[0].body == collector.heard[1].body
    assert "dropped" not in leastwise.stderr


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_a_batch_is_not_sent_again_before_the_collector_said(serve, collector, form):
    leastwise, due = exporting(serve, collector), int(time.time()) + 2
    value = "1" if form == "seconds" else formatdate(due, usegmt=True)
    collector.first.append((503, {"Retry-After": value}))
    leastwise.open_run("lead")
    first, second = wait_for(lambda: collector.heard[1:] and collector.heard[:2])
    assert second.time >= (first.time + 1 if form == "seconds" else due)


@pytest.mark.parametrize("status", [400, 500])
def test_a_batch_that_was_refused_for_good_is_not_sent_again(serve, collector, status):
    collector.first.append((status, {}))
    lead = exporting(serve, collector).open_run("lead")
    wait_for(lambda: collector.heard)
    collector.span(lead.call("app.look")["id"])
    assert [post.body for post in collector.heard].count(collector.heard[0].body) == 1
