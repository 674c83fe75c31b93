"""The SDK's exporters, by protocol, with what they throw away: the receiver's answer.

While any gRPC channel exists, the library's threads wake a dozen times a second, which costs more than the
pushes do. So a gRPC exporter lasts for one export, and connecting again takes about 3 ms.
"""

import logging
from collections.abc import Callable
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceResponse

from .destinations import GRPC, Destination

_LONGEST_CAUSE = 200
_log = logging.getLogger(__name__)


class Delivery(NamedTuple):
    failed: bool = False
    final: bool = True  # sending the same again would not help, or would double what was taken
    rejected: int | None = None  # how many items, if the receiver took the others
    cause: str = ""


_UNREACHED = Delivery(failed=True, final=False)


class Exporter:
    """Sends one signal, `metrics` or `logs`, and logs when that begins and ceases to fail."""

    def __init__(self, signal: str, destination: Destination) -> None:
        self._signal = signal
        self._send = (_over_grpc if destination.protocol == GRPC else _over_http)(signal, destination)
        self._last = Delivery()

    def export(self, data: Callable[[], object]) -> Delivery:
        try:
            delivery = self._send(data())
        except Exception:
            _log.log(logging.DEBUG if self._last.failed else logging.ERROR, "cannot push OTLP", exc_info=True)
            delivery = Delivery(failed=True)
        before, self._last = self._last, delivery
        if delivery.rejected and not before.rejected:
            message = "the OTLP receiver rejected %d items of a push of %s: %s"
            _log.warning(message, delivery.rejected, self._signal, delivery.cause or "it gave no reason")
        elif delivery.failed and not before.failed:
            cause = delivery.cause or "--log-level debug shows each attempt"
            _log.warning("OTLP %s are not being accepted; %s", self._signal, cause)
        elif before.failed and not delivery.failed:
            _log.info("OTLP %s are being accepted again", self._signal)
        return delivery


def _accepted(response: ExportLogsServiceResponse | ExportMetricsServiceResponse) -> Delivery:
    if isinstance(response, ExportLogsServiceResponse):
        rejected = response.partial_success.rejected_log_records
    else:
        rejected = response.partial_success.rejected_data_points
    cause = response.partial_success.error_message[:_LONGEST_CAUSE]
    return Delivery(failed=True, rejected=rejected, cause=cause) if rejected > 0 else Delivery()


def _over_http(signal: str, destination: Destination) -> Callable[[Any], Delivery]:
    import requests
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter

    answers: list[requests.Response] = []
    session = requests.Session()
    session.hooks["response"].append(lambda response, **_: answers.append(response))
    is_logs = signal == "logs"
    exporter = (OTLPLogExporter if is_logs else OTLPMetricExporter)(destination.endpoint, session=session)
    response_kind = ExportLogsServiceResponse if is_logs else ExportMetricsServiceResponse

    def send(data: Any) -> Delivery:
        answers.clear()
        exporter.export(data)
        if not answers:
            return _UNREACHED
        if (status := answers[-1].status_code) >= HTTPStatus.MULTIPLE_CHOICES:
            # A proxy says 404 or 500 while its backend is away, and a token may yet be renewed.
            final = status in (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            return Delivery(failed=True, final=final, cause=f"the receiver answered {status}")
        try:
            return _accepted(response_kind.FromString(answers[-1].content))
        except DecodeError:  # some receivers answer in JSON
            return Delivery()

    return send


def _over_grpc(signal: str, destination: Destination) -> Callable[[Any], Delivery]:
    from grpc import Compression, RpcError, StatusCode
    from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.grpc.metric_exporter import OTLPMetricExporter

    # Left to read the variable, the SDK's gRPC exporters raise on the standard's `none`.
    compression = {"none": Compression.NoCompression, "gzip": Compression.Gzip}[destination.compression]
    kind: Any = OTLPLogExporter if signal == "logs" else OTLPMetricExporter
    deliveries: list[Delivery] = []

    class Listening(kind):  # type: ignore[misc]
        """The SDK has no public way to the answer. It makes its stub here, and again when it reconnects."""

        def _initialize_channel_and_stub(self) -> None:
            super()._initialize_channel_and_stub()
            self._call: Any = self._client.Export
            self._client: Any = SimpleNamespace(Export=self._listen)

        def _listen(self, **request: object) -> None:
            try:
                deliveries.append(_accepted(self._call(**request)))
            except RpcError as error:
                final = error.code() in (StatusCode.INVALID_ARGUMENT, StatusCode.UNIMPLEMENTED)
                deliveries.append(Delivery(failed=True, final=final, cause=f"gRPC says {error.code().name}"))
                raise

    def send(data: Any) -> Delivery:
        deliveries.clear()
        exporter = Listening(destination.endpoint, compression=compression)
        try:
            exporter.export(data)
        finally:
            exporter.shutdown()
        return deliveries[-1] if deliveries else _UNREACHED

    return send
