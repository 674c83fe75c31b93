"""OTLP receivers on loopback, built from the official protos."""

import contextlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2 as logs
from opentelemetry.proto.collector.logs.v1 import logs_service_pb2_grpc as logs_grpc
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2_grpc as metrics_grpc


class Received:
    def __init__(self):
        self.url = None
        self.metrics, self.logs, self.headers = [], [], {}

    def records(self):
        scopes = [
            scope for each in self.logs for resource in each.resource_logs for scope in resource.scope_logs
        ]
        return [record for scope in scopes for record in scope.log_records]


def attributes(message):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in message.attributes}


def points(request, name):
    """Each point of a metric, as its attributes and its value."""
    (metric,) = [m for m in request.resource_metrics[0].scope_metrics[0].metrics if m.name == name]
    data = getattr(metric, metric.WhichOneof("data"))
    return [(attributes(point), getattr(point, point.WhichOneof("value"))) for point in data.data_points]


def answers(rejecting):
    """To metrics and to logs. A rejecting receiver takes all but one item."""
    of_metrics, of_logs = metrics.ExportMetricsServiceResponse(), logs.ExportLogsServiceResponse()
    if rejecting:
        of_metrics.partial_success.rejected_data_points = of_logs.partial_success.rejected_log_records = 1
        of_metrics.partial_success.error_message = of_logs.partial_success.error_message = "too old"
    return of_metrics, of_logs


@contextlib.contextmanager
def grpc_receiver(port=0, rejecting=False):
    received = Received()
    metrics_answer, logs_answer = answers(rejecting)

    class Service:
        def __init__(self, requests, response):
            def export(request, context):
                received.headers.update(context.invocation_metadata())
                requests.append(request)
                return response

            self.Export = export

    server = grpc.server(ThreadPoolExecutor(2))
    metrics_grpc.add_MetricsServiceServicer_to_server(Service(received.metrics, metrics_answer), server)
    logs_grpc.add_LogsServiceServicer_to_server(Service(received.logs, logs_answer), server)
    received.url = f"http://127.0.0.1:{server.add_insecure_port(f'127.0.0.1:{port}')}"
    server.start()
    try:
        yield received
    finally:
        server.stop(None)


@contextlib.contextmanager
def http_receiver(port=0, rejecting=False):
    received = Received()
    metrics_answer, logs_answer = (each.SerializeToString() for each in answers(rejecting))
    routes = {
        "/v1/metrics": (received.metrics, metrics.ExportMetricsServiceRequest, metrics_answer),
        "/v1/logs": (received.logs, logs.ExportLogsServiceRequest, logs_answer),
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            requests, kind, answer = routes[self.path]
            received.headers.update({name.lower(): value for name, value in self.headers.items()})
            requests.append(kind.FromString(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            self.wfile.write(answer)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        received.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield received
        finally:
            server.shutdown()
