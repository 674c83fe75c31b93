"""Where OTLP goes, from railwatch's settings and then the standard OTEL_* variables.

The SDK's exporters read headers, certificates and timeouts themselves.
"""

import logging
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

from opentelemetry.util.re import parse_env_headers

from ....collectors.common.errors import InputError
from ...settings import values
from ...settings.node import OTLP_PROTOCOLS, Service

GRPC = "grpc"
_DEFAULT_INTERVAL = 60.0
_DEFAULT_QUEUE_SIZE, _LARGEST_QUEUE = 2048, 1_000_000
_Value = TypeVar("_Value")
_log = logging.getLogger(__name__)
_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_GRPC_NAME = re.compile(r"(?!.*-bin$)[\w.-]+", re.ASCII)


class Destination(NamedTuple):
    protocol: str
    endpoint: str | None  # None leaves it to the SDK, which reads the variables
    compression: str


class Destinations(NamedTuple):
    metrics: Destination | None
    logs: Destination | None
    interval: float


def destinations(settings: Service, environ: Mapping[str, str]) -> Destinations | None:
    """None when nothing is to be pushed, which is so until an endpoint or an exporter is named."""
    if environ.get("OTEL_SDK_DISABLED", "").lower() == "true" and not settings.otlp_endpoint:
        return None
    metrics, logs = (_destination(signal, settings, environ) for signal in ("METRICS", "LOGS"))
    if not (metrics or logs):
        return None
    interval = settings.otlp_interval or _variable(environ, _milliseconds, "OTEL_METRIC_EXPORT_INTERVAL")
    return Destinations(metrics, logs, interval or _DEFAULT_INTERVAL)


def log_queue_size(environ: Mapping[str, str]) -> int:
    return _variable(environ, _queue_size, "OTEL_BLRP_MAX_QUEUE_SIZE") or _DEFAULT_QUEUE_SIZE


def _destination(signal: str, settings: Service, environ: Mapping[str, str]) -> Destination | None:
    def variables(option: str) -> tuple[str, str]:
        return f"OTEL_EXPORTER_OTLP_{signal}_{option}", f"OTEL_EXPORTER_OTLP_{option}"

    exporters = environ.get(f"OTEL_{signal}_EXPORTER", "").lower().replace(",", " ").split()
    has_endpoint = settings.otlp_endpoint or any(map(environ.get, variables("ENDPOINT")))
    if not ("otlp" in exporters if exporters else has_endpoint):
        return None
    protocol = (
        settings.otlp_protocol
        or _variable(environ, values.one_of(*OTLP_PROTOCOLS), *variables("PROTOCOL"))
        or OTLP_PROTOCOLS[0]
    )
    is_grpc, endpoint = protocol == GRPC, settings.otlp_endpoint
    if not endpoint:
        _variable(environ, _grpc_target if is_grpc else values.url, *variables("ENDPOINT"))
    elif is_grpc:
        _variable({"--otlp-endpoint": endpoint}, _grpc_target, "--otlp-endpoint")
    else:
        base = urlsplit(endpoint)
        endpoint = base._replace(path=f"{base.path.rstrip('/')}/v1/{signal.lower()}").geturl()
    if name := next(filter(environ.get, variables("HEADERS")), None):
        check_headers(name, environ[name], is_grpc=is_grpc)
    compressions = values.one_of("none", "gzip", *(() if is_grpc else ("deflate",)))
    compression = _variable(environ, lambda text: compressions(text.lower()), *variables("COMPRESSION"))
    return Destination(protocol, endpoint, compression or "none")


@lru_cache(maxsize=4)  # metrics and logs may share a variable, and one warning is enough
def check_headers(variable: str, text: str, *, is_grpc: bool) -> None:
    logging.getLogger(parse_env_headers.__module__).disabled = True
    for number, header in enumerate(text.split(","), 1):
        parsed = parse_env_headers(header, liberal=True)
        if header.strip() and not parsed:
            _log.warning("Header format invalid: header %d of %s is not NAME=VALUE", number, variable)
        for name, value in parsed.items():
            if not (_GRPC_NAME if is_grpc else _NAME).fullmatch(name):
                raise InputError(f"{variable} is not valid: the name of header {number} cannot be sent")
            if not (value.isascii() and value.isprintable()):
                raise InputError(f"{variable} is not valid: header {number} is not printable ASCII")


def _variable(environ: Mapping[str, str], parse: Callable[[str], _Value], *names: str) -> _Value | None:
    for name in filter(environ.get, names):
        try:
            return parse(environ[name].strip())
        except ValueError as error:
            raise InputError(f"{name} is not valid: {error}") from None  # a URL may hold a password
    return None


def _grpc_target(text: str) -> str:
    """A URL, or one of gRPC's own forms, such as HOST:PORT or unix:///PATH."""
    if "@" in text and not text.startswith("unix:"):
        raise ValueError("gRPC takes no user or password in its address; use OTEL_EXPORTER_OTLP_HEADERS")
    urlsplit(text)  # the SDK does, and would raise at every push
    return text


def _queue_size(text: str) -> int:
    if not 0 < (size := values.count(text)) <= _LARGEST_QUEUE:
        raise ValueError(f"expected 1 to {_LARGEST_QUEUE}")
    return size


def _milliseconds(text: str) -> float:
    return values.duration_from("200ms")(f"{values.count(text)}ms")
