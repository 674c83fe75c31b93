import socket

import pytest

from railwatch.agent.common.redaction import redacted, scrubbed, shown
from support.agents import simulated_agent
from support.canned_http import serving
from support.waiting import until

SECRET = "s3cr3t-t0ken"


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (f"to https://a:{SECRET}@host/v1", "to https://…@host/v1"),
        (f"to 'https://host/v1?key={SECRET}', again", "to 'https://host/v1?…', again"),
        (f"https://a:b@host?{SECRET}: refused", "https://…@host?…: refused"),
        (f"https://host/?mail=a@b&key={SECRET}", "https://…"),
        (f"https://a:{SECRET}?x@host", "https://…"),
        ("http://host/v1: did you mean 'status'?", "http://host/v1: did you mean 'status'?"),
    ],
)
def test_a_url_loses_its_password_and_its_query(message, expected):
    assert redacted(message) == scrubbed(message) == expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (f"exporting to a:{SECRET}@host:4317, retrying", "exporting to …@host:4317, retrying"),
        (f'"POST /v1?key={SECRET} HTTP/1.1" 200', '"POST /v1?… HTTP/1.1" 200'),
        (f"a:{SECRET}://b@host", "…@host"),
        (f"/v1?key={SECRET}&next=http://a", "/v1?…"),
    ],
)
def test_a_librarys_words_lose_them_even_without_a_scheme(message, expected):
    assert scrubbed(message) == expected


@pytest.mark.parametrize(
    ("typed", "expected"),
    [(f"host?key={SECRET}", "host?…"), (f"a:{SECRET} b@host", "…@host"), ("mlx5_?=disk", "mlx5_?=disk")],
)
def test_a_mistyped_address_loses_them_and_a_pattern_is_left_alone(typed, expected):
    assert shown(typed) == expected


def test_a_token_in_an_otlp_endpoints_query_stays_out_of_the_debug_log(tmp_path):
    with serving() as (url, _), socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        env = {
            "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}/?key={SECRET}",
            "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"{url}/v1/logs?key={SECRET}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "1",
            "OTEL_BLRP_SCHEDULE_DELAY": "50",
        }
        with simulated_agent(tmp_path, "gb200", "--log-level=debug", env=env) as agent:
            agent.simulation.inject("gpu-lost:gpu1")
            until(
                lambda: all(words in agent.log.read_text() for words in ("/v1/logs?", "not being accepted"))
            )
    assert SECRET not in agent.log.read_text()
