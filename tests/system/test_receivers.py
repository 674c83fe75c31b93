"""Real Prometheus and a real OTLP receiver hold what the agent serves."""

import socket

import pytest

from support import needs
from support.agents import logged, simulated_agent, started
from support.prometheus import QueryApi, listening_address, running_prometheus
from support.waiting import until


def test_prometheus_stores_every_series_with_its_value(tmp_path):
    with (
        simulated_agent(tmp_path, "h100-mig", "--interval=1h", hostname='odd "name"\\\n') as agent,
        running_prometheus(tmp_path / "prometheus", [agent.address]) as prometheus,
    ):

        def both():
            stored = {}
            for series in prometheus.query('{__name__=~"railwatch_.*|process_.*"}'):
                labels = {k: v for k, v in series["metric"].items() if k not in ("job", "instance")}
                stored[frozenset(labels.items())] = float(series["value"][1])
            samples = agent.scrape().samples
            return stored, {
                frozenset((s.labels | {"__name__": s.name}).items()): float(s.value) for s in samples
            }

        stored, served = until(lambda: (pair := both())[0] == pair[1] and pair)
        assert len(stored) == len(served) > 1000
        assert prometheus.values("up") == [1]


def victoria_metrics(tmp_path, port=0):
    return [
        needs.program("victoria-metrics"),
        f"-httpListenAddr=127.0.0.1:{port}",
        f"-storageDataPath={tmp_path / 'data'}",
        "-search.latencyOffset=0s",
        "-search.disableCache",
        "-opentelemetry.usePrometheusNaming",
    ]


def test_victoria_metrics_is_pushed_to_after_an_outage_and_the_logs_that_it_refuses_are_counted(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port, env = closed.getsockname()[1], {"OTEL_EXPORTER_OTLP_TIMEOUT": "2"}
        api, command = QueryApi(f"http://127.0.0.1:{port}"), victoria_metrics(tmp_path, port)
        flags = ["--interval=500ms", "--otlp-interval=1s", f"--otlp-endpoint={api.url}/opentelemetry"]
        with simulated_agent(tmp_path, "gb200", *flags, env=env, faults=["xid-48:gpu1"]) as agent:
            logged(agent.process, agent.log, "OTLP logs are not being accepted")
            assert agent.scrape().value("railwatch_otlp_log_records_total", result="dropped") == 0
            closed.close()
            with started(command, tmp_path / "receiver.log") as receiver:
                listening_address(receiver, tmp_path / "receiver.log")
                until(lambda: api.values('railwatch_otlp_log_records_total{result="dropped"} > 0'))
                assert api.values('railwatch_otlp_log_records_total{result="sent"}') == [0]


def test_victoria_metrics_holds_the_values_of_the_scrape(tmp_path):
    with started(victoria_metrics(tmp_path), tmp_path / "receiver.log") as receiver:
        api = QueryApi(f"http://{listening_address(receiver, tmp_path / 'receiver.log')}")
        flags = ["--interval=1h", "--otlp-interval=1s", f"--otlp-endpoint={api.url}/opentelemetry"]
        with simulated_agent(tmp_path, "dgx-h100", *flags, env={"OTEL_LOGS_EXPORTER": "none"}) as agent:
            scrape = agent.scrape()
            until(lambda: api.values('count({service_name="railwatch"})') == [len(scrape.samples)])
            same_values = {
                'hw_temperature_celsius{hw_sensor_location="gpu"}': "railwatch_gpu_temperature_celsius",
                "hw_power_watts": "railwatch_gpu_power_watts",
                "hw_energy_joules_total": "railwatch_gpu_energy_joules_total",
                "hw_gpu_memory_usage_bytes": "railwatch_gpu_memory_used_bytes",
                'hw_network_io_bytes_total{network_io_direction="receive"}': (
                    "railwatch_infiniband_receive_bytes_total"
                ),
            }
            names = {series["metric"]["__name__"] for series in api.query('{__name__=~"railwatch_.*"}')}
            assert len(names) > 60
            for stored, served in (same_values | {name: name for name in names}).items():
                expected = sorted(sample.value for sample in scrape.select(served))
                # The receiver keeps 12 significant digits.
                assert sorted(api.values(stored)) == pytest.approx(expected, rel=1e-11), stored
