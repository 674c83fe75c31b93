import contextlib
import json
import signal
import socket
from pathlib import Path

import psutil
import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from railwatch.agent.metrics.otlp.destinations import Destination
from railwatch.agent.metrics.otlp.logs import LogPusher
from railwatch.collectors.common.errors import InputError
from support.agents import simulated_agent
from support.otlp import attributes, grpc_receiver, http_receiver, points
from support.waiting import until


@pytest.mark.parametrize(
    ("receiver", "protocol"), [(grpc_receiver, "grpc"), (http_receiver, "http/protobuf")]
)
def test_the_standard_variables_send_metrics_events_and_findings(tmp_path, receiver, protocol):
    with receiver() as received:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": received.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_HEADERS": "x-token=secret",
            "OTEL_EXPORTER_OTLP_COMPRESSION": "none",
            "OTEL_RESOURCE_ATTRIBUTES": "cluster=a",
            "OTEL_METRIC_EXPORT_INTERVAL": "200",
        }
        with simulated_agent(tmp_path, "gb200", "--interval=1h", env=env, hostname="gpu-017") as agent:
            pulled = until(lambda: pulled_if_pushed(agent, received))
            scrape = agent.scrape()
            resource = attributes(pulled.resource_metrics[0].resource)
            assert (resource["host.name"], resource["cluster"]) == ("gpu-017", "a")
            assert received.headers["x-token"] == "secret"
            assert {a["hw.id"]: value for a, value in points(pulled, "hw.energy")} == scrape.by(
                "uuid", "railwatch_gpu_energy_joules_total"
            )
            sent = {a["device"]: v for a, v in points(pulled, "hw.network.io") if "transmit" in a.values()}
            assert sent == scrape.by("device", "railwatch_infiniband_transmit_bytes_total")
            as_json = json.loads(agent.get("/otlp/v1/metrics", Accept="application/json").body)
            metrics = as_json["resourceMetrics"][0]["scopeMetrics"][0]["metrics"]
            assert sum(len((m.get("gauge") or m["sum"])["dataPoints"]) for m in metrics) == len(
                scrape.samples
            )

            def records(name):
                return [attributes(record) for record in received.records() if record.event_name == name]

            agent.simulation.inject("gpu-lost:gpu1")
            (finding,) = until(lambda: records("railwatch.finding.raised"))
            assert (finding["component"], finding["severity"]) == ("gpu1", "critical")
            assert [(r["hw.name"]) for r in until(lambda: records("railwatch.xid")) if r["code"] == "79"] == [
                "gpu1"
            ]


def pulled_if_pushed(agent, received):
    pulled = ExportMetricsServiceRequest.FromString(agent.get("/otlp/v1/metrics").body)
    return pulled if received.metrics and received.metrics[-1] == pulled else None


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_receiver_that_never_answers_holds_up_neither_scrapes_nor_the_exit(tmp_path, protocol):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        flags = [
            "--interval=200ms",
            "--otlp-interval=200ms",
            f"--otlp-endpoint={url}",
            f"--otlp-protocol={protocol}",
        ]
        with simulated_agent(tmp_path, "gb200", *flags, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}) as agent:
            agent.simulation.inject("xid-48:gpu1")
            times = set()
            until(
                lambda: (
                    times.add(agent.scrape().value("railwatch_snapshot_timestamp_seconds")) or len(times) > 8
                )
            )
            assert agent.scrape().value("railwatch_otlp_exports_total", result="success") == 0
            ours = [c for c in psutil.Process(agent.process.pid).net_connections() if c.raddr]
            assert len([c for c in ours if c.raddr == silent.getsockname()]) <= 2
            agent.process.send_signal(signal.SIGTERM)
            assert agent.process.wait(30) == 0


def test_a_dead_receiver_is_counted_and_logged_once(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        flags = [
            "--interval=200ms",
            "--otlp-interval=200ms",
            f"--otlp-endpoint=http://127.0.0.1:{closed.getsockname()[1]}",
        ]
        with simulated_agent(tmp_path, "gb200", *flags, env={"OTEL_EXPORTER_OTLP_TIMEOUT": "0.2"}) as agent:
            until(lambda: agent.scrape().value("railwatch_otlp_exports_total", result="failure") >= 3)
            assert len([line for line in agent.log.read_text().splitlines() if " INFO " not in line]) == 1


def test_grpc_keeps_no_thread_between_pushes(tmp_path):
    def thread_names(agent):
        with contextlib.suppress(OSError):  # one ended meanwhile
            return {
                path.read_text().strip() for path in Path(f"/proc/{agent.process.pid}").glob("task/*/comm")
            }

    with grpc_receiver() as received:
        flags = [f"--otlp-endpoint={received.url}", "--otlp-protocol=grpc", "--otlp-interval=1h"]
        with simulated_agent(tmp_path, "gb200", *flags) as agent:
            agent.simulation.inject("xid-48:gpu1")
            until(lambda: received.metrics and received.logs)
            until(lambda: (names := thread_names(agent)) and "event_engine" not in names)


def test_the_debug_log_of_failing_grpc_pushes_holds_no_header(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
            "OTEL_EXPORTER_OTLP_HEADERS": "authorization=Bearer%20hunter2",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "0.2",
        }
        with simulated_agent(tmp_path, "gb200", "--log-level=debug", env=env) as agent:
            log = until(lambda: "not being accepted" in (text := agent.log.read_text()) and text)
    assert "Failed to export" in log
    assert "hunter2" not in log


def test_a_bad_size_of_the_log_queue_is_refused(monkeypatch):
    monkeypatch.setenv("OTEL_BLRP_MAX_QUEUE_SIZE", "0")
    with pytest.raises(InputError, match="OTEL_BLRP_"):
        LogPusher(Destination("http/protobuf", "http://127.0.0.1:1/v1/logs", "none"))
