import pytest

from railwatch.agent.metrics.otlp.destinations import destinations
from railwatch.collectors.common.errors import InputError
from support.nodes import settings_of

URL = "http://127.0.0.1:4318"
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": URL}
HTTP = ("http/protobuf", None, "none")
GRPC = {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}


@pytest.mark.parametrize(
    ("flags", "environ", "expected"),
    [
        ({}, {}, None),
        ({}, ENDPOINT | {"OTEL_SDK_DISABLED": "true"}, None),
        ({}, ENDPOINT, (HTTP, HTTP, 60)),
        ({}, {"OTEL_METRICS_EXPORTER": "otlp"}, (HTTP, None, 60)),
        (
            {},
            ENDPOINT | {"OTEL_LOGS_EXPORTER": "none", "OTEL_METRIC_EXPORT_INTERVAL": "5000"},
            (HTTP, None, 5),
        ),
        ({}, ENDPOINT | {"OTEL_EXPORTER_OTLP_LOGS_PROTOCOL": "grpc"}, (HTTP, ("grpc", None, "none"), 60)),
        (
            {},
            GRPC
            | {"OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": "[::1]:4317", "OTEL_EXPORTER_OTLP_COMPRESSION": "GZIP"},
            (None, ("grpc", None, "gzip"), 60),
        ),
        (
            {"otlp_endpoint": URL + "/x/", "otlp_interval": "1s"},
            {"OTEL_METRIC_EXPORT_INTERVAL": "5000"},
            (
                ("http/protobuf", URL + "/x/v1/metrics", "none"),
                ("http/protobuf", URL + "/x/v1/logs", "none"),
                1,
            ),
        ),
    ],
)
def test_where_otlp_goes(flags, environ, expected):
    assert destinations(settings_of(**flags), environ) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_METRIC_EXPORT_INTERVAL", "10s"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
    ],
)
def test_a_bad_variable_is_named(name, value):
    with pytest.raises(InputError, match=name):
        destinations(settings_of(), ENDPOINT | {name: value})


@pytest.mark.parametrize(
    ("name", "value", "environ"),
    [
        ("OTEL_EXPORTER_OTLP_LOGS_HEADERS", "token=hunter2%0Ax", {}),
        ("OTEL_EXPORTER_OTLP_HEADERS", "token=hunter2%C3%A9", GRPC),
        ("OTEL_EXPORTER_OTLP_HEADERS", "to*ken=hunter2", GRPC),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://me:hunter2@127.0.0.1:4317", GRPC),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "me:hunter2@127.0.0.1:4317", GRPC),
    ],
)
def test_a_secret_that_the_sdk_would_log_is_refused_unquoted(name, value, environ):
    with pytest.raises(InputError, match=name) as refusal:
        destinations(settings_of(), ENDPOINT | environ | {name: value})
    assert "hunter2" not in str(refusal.value)


def test_grpc_refuses_a_password_in_the_flag_too():
    with pytest.raises(InputError, match="--otlp-endpoint is not valid: gRPC takes no user"):
        destinations(settings_of(otlp_endpoint="http://me:hunter2@127.0.0.1:4317"), GRPC)


@pytest.mark.parametrize("header", ["Authorization: Basic hunter2==", "hunter2", 'token="hunter2"'])
def test_a_malformed_header_is_reported_once_by_its_place(header, caplog):
    destinations(settings_of(), ENDPOINT | {"OTEL_EXPORTER_OTLP_HEADERS": f"a=b,{header}"})
    (message,) = caplog.messages
    assert "header 2 of OTEL_EXPORTER_OTLP_HEADERS" in message
    assert "hunter2" not in message


def test_the_signals_path_goes_before_a_query():
    wanted = destinations(settings_of(otlp_endpoint=URL + "/?tenant=a"), {})
    assert wanted.metrics.endpoint == URL + "/v1/metrics?tenant=a"
