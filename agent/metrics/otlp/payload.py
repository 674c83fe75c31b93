"""A snapshot's series as the OpenTelemetry SDK's metric data.

The SDK's instruments are passed over: they would aggregate values that are already final, at twice the cost.
"""

from collections.abc import Iterable

from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    Gauge,
    Metric,
    MetricsData,
    NumberDataPoint,
    ResourceMetrics,
    ScopeMetrics,
    Sum,
)
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from ...snapshot import Snapshot
from ..model import Family
from .conventions import AGENTS_OWN, HARDWARE, Convention, Instrument, convention, hardware_attributes

SERVICE = "railwatch"
_INT64_LIMIT = 2**63


def resource_of(snapshot: Snapshot) -> Resource:
    """OTEL_SERVICE_NAME and OTEL_RESOURCE_ATTRIBUTES win over what the agent knows."""
    ours = {
        "service.name": SERVICE,
        "service.version": snapshot.version,
        "service.instance.id": snapshot.host,
        "host.name": snapshot.host,
        "railwatch.origin": snapshot.origin.value,
    }
    return Resource(_encodable(ours)).merge(OTELResourceDetector().detect())


def nanoseconds(seconds: float) -> int:
    return max(0, round(seconds * 1e6)) * 1000


def metrics_data(snapshot: Snapshot, families: Iterable[Family]) -> MetricsData:
    now = nanoseconds(snapshot.time)
    # Hardware counts from before the agent started; the boot is the nearest start that is known.
    host = snapshot.readings.host
    boot = min(now, nanoseconds(host.boot_time)) if host and host.boot_time else 0
    started = min(now, nanoseconds(snapshot.usage.start_time)) if snapshot.usage else now
    merged: dict[str, tuple[Convention, str, list[NumberDataPoint]]] = {}
    for family in families:
        metric, named = family.metric, convention(family.metric)
        is_hardware = metric.name in HARDWARE
        start = started if metric.name in AGENTS_OWN else boot
        *_, points = merged.setdefault(named.name, (named, "" if is_hardware else metric.help, []))
        for labels, value in family.series():
            attributes = hardware_attributes(metric, labels) if is_hardware else labels
            fitted = value if abs(value) < _INT64_LIMIT else float(value)
            points.append(NumberDataPoint(_encodable(attributes), start, now, fitted))
    metrics = [_metric(named, help, points) for named, help, points in merged.values() if points]
    scope = ScopeMetrics(InstrumentationScope(SERVICE, snapshot.version), metrics, "")
    return MetricsData([ResourceMetrics(resource_of(snapshot), [scope], "")])


def encode(data: MetricsData, *, as_json: bool) -> bytes:
    request = encode_metrics(data)
    if as_json:
        return MessageToJson(request, indent=None, use_integers_for_enums=True).encode()
    return request.SerializeToString()


def _encodable(attributes: dict[str, str]) -> dict[str, str]:
    """The SDK drops an attribute that holds undecodable bytes, and its point then passes for another."""
    if "".join(attributes.values()).isascii():
        return attributes
    return {name: text.encode(errors="replace").decode() for name, text in attributes.items()}


def _metric(named: Convention, description: str, points: list[NumberDataPoint]) -> Metric:
    monotonic = named.instrument is Instrument.COUNTER
    is_gauge = named.instrument is Instrument.GAUGE
    data = Gauge(points) if is_gauge else Sum(points, AggregationTemporality.CUMULATIVE, monotonic)
    return Metric(named.name, description, named.unit, data)
