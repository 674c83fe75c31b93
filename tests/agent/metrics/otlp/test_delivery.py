"""What becomes of a push that the receiver does not take."""

import socket

import pytest
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import SimpleLogRecordProcessor

from railwatch.agent.metrics.node.sections import catalogue
from railwatch.agent.metrics.otlp.conventions import AGENTS_OWN
from railwatch.agent.metrics.otlp.destinations import Destination
from railwatch.agent.metrics.otlp.exporters import Exporter
from railwatch.agent.metrics.otlp.log_queue import LogQueue
from support.agents import logged, simulated_agent
from support.nodes import settings_of
from support.otlp import grpc_receiver, http_receiver
from support.waiting import until

both_protocols = pytest.mark.parametrize(
    ("receiver", "protocol"), [(grpc_receiver, "grpc"), (http_receiver, "http/protobuf")]
)


def flags(url, protocol):
    return f"--otlp-endpoint={url}", f"--otlp-protocol={protocol}", "--interval=300ms", "--otlp-interval=1s"


@both_protocols
def test_a_finding_of_an_outage_is_delivered_after_it_once(tmp_path, receiver, protocol):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port, env = closed.getsockname()[1], {"OTEL_EXPORTER_OTLP_TIMEOUT": "0.5"}
        with simulated_agent(
            tmp_path, "gb200", *flags(f"http://127.0.0.1:{port}", protocol), env=env
        ) as agent:
            agent.simulation.inject("gpu-lost:gpu1")
            logged(agent.process, agent.log, "OTLP logs are not being accepted")
            until(lambda: agent.scrape().select("railwatch_finding", check="gpu_lost"))
            closed.close()
            with receiver(port) as received:

                def counted(result):
                    return agent.scrape().value("railwatch_otlp_log_records_total", result=result)

                until(lambda: counted("sent") == len(received.records()) > 1)
                names = [record.event_name for record in received.records()]
                assert (names.count("railwatch.finding.raised"), counted("dropped")) == (1, 0)


@both_protocols
def test_a_partial_success_is_a_failure_that_is_logged(tmp_path, receiver, protocol):
    with (
        receiver(rejecting=True) as received,
        simulated_agent(tmp_path, "gb200", *flags(received.url, protocol), faults=["xid-48:gpu1"]) as agent,
    ):
        until(lambda: agent.scrape().value("railwatch_otlp_exports_total", result="failure") >= 2)
        assert agent.scrape().value("railwatch_otlp_exports_total", result="success") == 0
        until(
            lambda: (
                agent.scrape().value("railwatch_otlp_log_records_total", result="dropped")
                == len(received.logs)
                > 0
            )
        )
        for signal in ("metrics", "logs"):
            assert agent.log.read_text().count(f"rejected 1 items of a push of {signal}: too old") == 1


def test_a_storm_of_events_displaces_no_finding_and_what_it_drops_is_counted():
    with http_receiver() as received:
        queue = LogQueue(Exporter("logs", Destination("http/protobuf", f"{received.url}/v1/logs", "none")), 4)
        provider = LoggerProvider(shutdown_on_exit=False)
        provider.add_log_record_processor(SimpleLogRecordProcessor(queue))
        logger = provider.get_logger("test")
        logger.emit(event_name="railwatch.finding.raised", body="lost")
        for number in range(10):
            logger.emit(event_name="railwatch.xid", body=str(number))
        queue.force_flush()
        until(lambda: queue.records["sent"])
        queue.shutdown()
    assert [record.body.string_value for record in received.records()] == ["lost", "6", "7", "8", "9"]
    assert queue.records == {"sent": 5, "dropped": 6}


def test_the_agents_own_counters_start_when_it_does_and_the_hardwares_at_the_boot(tmp_path):
    with (
        http_receiver() as received,
        simulated_agent(tmp_path, "gb200", *flags(received.url, "http/protobuf")) as agent,
    ):
        started = agent.scrape().value("process_start_time_seconds")
        count = len(received.metrics)
        until(lambda: len(received.metrics) > count + 1)
    metrics = received.metrics[-1].resource_metrics[0].scope_metrics[0].metrics
    starts = {m.name: m.sum.data_points[0].start_time_unix_nano / 1e9 for m in metrics if m.HasField("sum")}
    for name in ("process_cpu_seconds", "railwatch_collector_failures", "railwatch_gpu_worker_restarts"):
        assert starts[name] == pytest.approx(started, abs=0.01)
    assert starts["hw.energy"] < started - 60
    assert set(AGENTS_OWN) <= {metric.name for metric in catalogue(settings_of())}
