"""What users and scrapers tell the outputs. Whatever is accepted must still give a scrape that parses."""

import asyncio
import gzip
import re
import tempfile
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.util.re import parse_env_headers
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics
from prometheus_client.parser import text_string_to_metric_families as parse_prometheus
from requests.utils import check_header_validity

from fuzz.target import Target, as_file, text
from railwatch.agent.metrics.compat.dcgm_exporter import dcgm_fields
from railwatch.agent.metrics.exposition import Exposition, negotiate, response_headers
from railwatch.agent.metrics.model import ScopeOf, collect
from railwatch.agent.metrics.otlp.destinations import destinations
from railwatch.agent.metrics.otlp.payload import encode, metrics_data
from railwatch.agent.metrics.text import Renderer
from railwatch.agent.node.outputs import compat_metrics
from railwatch.agent.settings.compat import Compat
from railwatch.agent.settings.loading import load
from railwatch.agent.settings.node import Service
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import InputError
from support.nodes import stepped_node

COUNTERS = b"""\
# Format
DCGM_FI_DEV_GPU_TEMP,  gauge, GPU temperature (in C).
DCGM_FI_DEV_XID_ERRORS; gauge; "The ""last""
Xid";;
DCGM_FI_DRIVER_VERSION\tlabel\tDriver
DCGM_FI_DEV_SM_CLOCK_HERTZ, label, Clock
DCGM_EXP_XID_ERRORS_COUNT, histogram, Xids, lately
dcgm_nvlink_bandwidth_total, counter, \\n
"""
RELEASES = [(), ("dcgm-exporter",), ("dcgm-exporter-4.9",), ("dcgm-exporter", "dcgm-exporter-4.9")]


@cache
def snapshot():
    async def sample(folder):
        async with stepped_node(Path(folder), "h100-mig", faults=["xid-48:gpu1"]) as node:
            return await node.step()

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(sample(folder))


def scraped(families):
    """The series, which both formats must agree on."""
    found = [
        [(s.name, s.labels, s.value) for family in parse(body.decode()) for s in family.samples]
        for parse, body in (
            (parse_prometheus, Renderer().render(families)),
            (parse_openmetrics, Renderer().render(families, openmetrics=True)),
        )
    ]
    assert [series[1:] for series in found[0]] == [series[1:] for series in found[1]]
    return found[1]


def served(**flags):
    settings = load(Compat, flags, {})
    dcgm_fields(settings)
    return collect(compat_metrics(settings), snapshot())


def counters(data):
    return served(counters=str(as_file(data)), compat=RELEASES[len(data) % 4], compat_devices="g:1")


def selection(data):
    devices, _, labels = text(data).partition(" ")
    file = as_file(b"DCGM_FI_DEV_FB_USED, gauge, Used.")
    return served(counters=str(file), compat_devices=devices, compat_workload_labels=labels)


def loses_no_series(families):
    assert len(scraped(families)) == sum(len(list(family.series())) for family in families)


def labelled(data):
    """Names from sysfs and the environment keep their undecodable bytes as surrogates."""
    texts = data.decode(errors="surrogateescape").split("|")[:20]
    scope = ScopeOf(("text",), lambda _: [((each,), each) for each in texts])
    return texts, collect([scope.counter("things_total", "Things.", len)], None)


def keeps_the_texts(parsed):
    texts, families = parsed
    expected = [each.encode(errors="replace").decode() for each in texts]
    assert [labels.get("text", "") for _, labels, _ in scraped(families)] == list(dict.fromkeys(expected))
    request = ExportMetricsServiceRequest.FromString(
        encode(metrics_data(snapshot(), families), as_json=False)
    )
    points = request.resource_metrics[0].scope_metrics[0].metrics[0].sum.data_points
    assert ["".join(each.value.string_value for each in point.attributes) for point in points] == expected


def negotiated(data):
    accept, _, encoding = data.decode(errors="surrogateescape").partition("\n")
    return negotiate(accept, encoding)


def is_what_its_headers_say(negotiation):
    headers = response_headers(*negotiation)
    metric = ScopeOf((), lambda _: [((), 1)]).gauge("up", "Up.", int)
    body = Exposition([metric], 10, ManualClock()).scrape(object(), negotiation[1])
    body = gzip.decompress(body) if headers.get("Content-Encoding") == "gzip" else body
    assert re.fullmatch(r"(text/plain|application/openmetrics-text); [\w ;=.-]+", headers["Content-Type"])
    parse = parse_prometheus if headers["Content-Type"].startswith("text/plain") else parse_openmetrics
    assert [family.name for family in parse(body.decode())] == ["railwatch_up"]


@cache
def no_flags():
    return load(Service, {}, {})


def otel(data):
    """Lines of NAME=VALUE, with `*` for the exporters' prefix and `|` for a newline."""
    lines = (line.partition("=") for line in data.decode(errors="surrogateescape").split("\n"))
    environ = {name.replace("*", "OTEL_EXPORTER_OTLP_"): value.replace("|", "\n") for name, _, value in lines}
    return environ, destinations(no_flags(), environ)


def suits_the_sdk(parsed):
    environ, wanted = parsed
    if wanted is None:
        return
    assert 0.2 <= wanted.interval < 1e7
    for signal, destination in (("METRICS", wanted.metrics), ("LOGS", wanted.logs)):
        if destination is None:
            continue
        endpoint, headers = (
            environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}")
            or environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")
            for name in ("ENDPOINT", "HEADERS")
        )
        assert not (urlsplit(endpoint.strip()).password and destination.protocol == "grpc")
        for name, value in parse_env_headers(headers, liberal=True).items():
            check_header_validity((name, value))
            assert value.isascii()


TARGETS = [
    Target(
        "counters",
        counters,
        seeds=[COUNTERS, COUNTERS + b"DCGM_FI_DEV_NEW_BYTES,gauge\n", COUNTERS.decode().encode("utf-16")],
        refusals=(InputError,),
        invariant=loses_no_series,
        regressions=[b"DCGM_FI_DEV_GPU_TEMP" + b" " * 500_000 + b"gauge"],  # took quadratic time
        examples=40,
    ),
    Target(
        "selection",
        selection,
        seeds=[b"f none", b"g:0,2-4+i pod,pod_uid,vgpu", b"i dra,hpc_job"],
        refusals=(InputError,),
        invariant=loses_no_series,
        examples=60,
    ),
    Target(
        "labels",
        labelled,
        seeds=[b'gpu0|a "b" \\n\n{c="d"} # 1||gpu0|\xc3\xa9'],
        invariant=keeps_the_texts,
        regressions=[b"a\xff|b\xff"],
        examples=40,
    ),
    Target(
        "negotiation",
        negotiated,
        seeds=[
            b"application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.5,*/*;q=0.1\ngzip",
            b"text/plain;version=1.0.0;escaping=underscores,text/plain;version=0.0.4\nbr, gzip;q=0.5",
        ],
        invariant=is_what_its_headers_say,
    ),
    Target(
        "otel_variables",
        otel,
        seeds=[
            b"*ENDPOINT=https://me:pw@collector:4318/x\n*HEADERS=a=b%20c, Authorization=Basic eA==|\n"
            b"*COMPRESSION=deflate\nOTEL_METRIC_EXPORT_INTERVAL=5000\nOTEL_SDK_DISABLED=false",
            b"*PROTOCOL=grpc\n*LOGS_ENDPOINT=http://[::1]:4317\n*LOGS_HEADERS=x-key=1\n*COMPRESSION=gzip\n"
            b"OTEL_METRICS_EXPORTER=console,otlp",
        ],
        refusals=(InputError,),
        invariant=suits_the_sdk,
    ),
]
