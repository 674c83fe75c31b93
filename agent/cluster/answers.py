"""An agent's answers, decoded and checked. Nothing in them is trusted."""

import zlib
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from ..health.finding import Report
from ..protocol import FOLLOWED, Allocations, Loads
from ..topology.graph import AdapterVertex, Graph, Load, PortVertex, State
from ..topology.node.readers import document
from ..topology.node.readers.common import FormatError
from ..web.page.live_stats import LiveStats

MAX_ANSWER_BYTES = 1 << 20  # a DGX H100's three documents take 40 kB
SCHEMA = 1
_LONGEST_NAME = 253
_MOST_FINDINGS = _MOST_WORKLOADS = 2048
_FASTEST = 1e15

_Document = TypeVar("_Document", Report, Allocations, Loads, LiveStats)


class InvalidResponseError(Exception):
    """What an agent sent cannot be believed."""


class HostUpdate(NamedTuple):
    """What has changed on a host. A document that has not is None."""

    host: str
    tags: dict[str, str]
    graph: Graph | None = None
    packed_graph: bytes = b""  # its JSON, compressed: a fiftieth of the memory that a Graph takes
    report: Report | None = None
    holdings: Allocations | None = None


class _Change(msgspec.Struct):
    etag: Annotated[str, msgspec.Meta(pattern=r"^[\w-]{1,64}$(?!\n)")]
    document: msgspec.Raw


class _Changes(msgspec.Struct):
    schema: int
    topology: _Change | None = None
    findings: _Change | None = None
    workloads: _Change | None = None


class _Versioned(msgspec.Struct):
    schema: int


def read_news(body: bytes) -> HostUpdate:
    """From the body of /v1/changes."""
    try:
        _check_schema(body, "the answer")
        changes = msgspec.json.decode(body, type=_Changes)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InvalidResponseError(f"not an agent's answer: {error}") from None
    graph = _graph(changes.topology.document) if changes.topology else None
    report = _decoded(changes.findings.document, Report, "findings") if changes.findings else None
    holdings = _decoded(changes.workloads.document, Allocations, "workloads") if changes.workloads else None
    if report and len(report.findings) > _MOST_FINDINGS:
        raise InvalidResponseError(f"findings: more than {_MOST_FINDINGS}")
    if holdings and len(holdings.workloads) > _MOST_WORKLOADS:
        raise InvalidResponseError(f"workloads: more than {_MOST_WORKLOADS}")
    return HostUpdate(
        _host({each.host for each in (graph, report, holdings) if each}),
        {name: change.etag for name in FOLLOWED if (change := getattr(changes, name))},
        graph,
        zlib.compress(changes.topology.document, 1) if changes.topology else b"",
        report,
        holdings,
    )


def read_loads(body: bytes) -> dict[str, Load]:
    """From the body of /v1/load: the traffic on the host's cables, by the id of the port."""
    edges = _decoded(body, Loads, "load").edges
    if not all(
        0 <= (rate or 0) < _FASTEST for each in edges.values() for rate in (each.transmit, each.receive)
    ):
        raise InvalidResponseError("load: a rate is negative or absurd")
    return {name.removeprefix("cable:"): load for name, load in edges.items() if name.startswith("cable:")}


def read_vitals(body: bytes) -> LiveStats:
    return _decoded(body, LiveStats, "vitals")


def unpack_graph(packed: bytes) -> Graph:
    return document.read(zlib.decompress(packed).decode())


def port_guids(graph: Graph) -> frozenset[str]:
    """Those that no other host can have. An adapter that is gone may have been moved to one."""
    present = {a.id for a in graph.all(AdapterVertex) if a.state is not State.DOWN and not a.virtual_function}
    return frozenset(
        port.guid
        for port in graph.all(PortVertex)
        if port.adapter in present and port.guid and port.guid.strip("0:")
    )


def _graph(raw: msgspec.Raw) -> Graph:
    try:
        return document.read(str(raw, "utf-8"))
    except FormatError as error:
        raise InvalidResponseError(f"topology: {error.cause}") from None
    except UnicodeError:
        raise InvalidResponseError("topology: not UTF-8") from None


def _decoded(raw: bytes | msgspec.Raw, kind: type[_Document], name: str) -> _Document:
    try:
        _check_schema(raw, name)
        return msgspec.json.decode(raw, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InvalidResponseError(f"{name}: {error}") from None


def _check_schema(raw: bytes | msgspec.Raw, name: str) -> None:
    if (schema := msgspec.json.decode(raw, type=_Versioned).schema) != SCHEMA:
        raise InvalidResponseError(f"{name} has schema {schema}, but this railwatch reads schema {SCHEMA}")


def _host(names: set[str]) -> str:
    if len(names) != 1:
        raise InvalidResponseError(
            "its documents name different hosts" if names else "the answer has no document"
        )
    (name,) = names
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise InvalidResponseError(f"{name[:40]!r} is not a host's name")
    return name
