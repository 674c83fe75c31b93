"""An agent's answers, decoded and checked. Nothing in them is trusted."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

import msgspec

from ..common.files import FormatError
from ..common.http import InvalidResponseError, decode_json
from ..common.validation import describe
from ..health.finding import Report
from ..health.jobs.activity import Activity
from ..protocol import SCHEMA, WATCHED, Allocations, Changes, LiveStats, Loads
from ..topology.graph import AdapterVertex, Graph, Load, PortVertex, State
from ..topology.node.readers import document
from .newer_agents import LenientReader

_LONGEST_NAME = 253
_MOST_FINDINGS = _MOST_WORKLOADS = 2048
_FASTEST = 1e15

_Document = TypeVar("_Document")


class HostUpdate(NamedTuple):
    """What has changed on a host. A document that has not is None."""

    host: str
    tags: dict[str, str]
    graph: Graph | None = None
    packed_graph: bytes = b""  # its JSON, compressed: a fiftieth of the memory that a Graph takes
    report: Report | None = None
    allocations: Allocations | None = None
    unread: Mapping[str, list[str]] = {}  # by document: the values that this release does not know
    activity: Activity | None = None


class _Versioned(msgspec.Struct):
    schema: int


class _OfHost(msgspec.Struct):
    host: str


def read_update(body: bytes) -> HostUpdate:
    """From the body of /v1/changes."""
    changes = _decode(body, Changes, "not an agent's answer")
    graph, report, allocations, packed, unread = None, None, None, b"", {}
    if changes.topology:
        graph, encoded, unread["topology"] = _read_graph(changes.topology.document)
        packed = zlib.compress(encoded, 1)
    if changes.findings:
        report, unread["findings"] = _read_report(changes.findings.document)
        if len(report.findings) > _MOST_FINDINGS:
            raise InvalidResponseError(f"findings: more than {_MOST_FINDINGS}")
    if changes.workloads:
        allocations = _decode(changes.workloads.document, Allocations, "workloads")
        if len(allocations.workloads) > _MOST_WORKLOADS:
            raise InvalidResponseError(f"workloads: more than {_MOST_WORKLOADS}")
    activity = _read_activity(changes.activity.document) if changes.activity else None
    history = _decode(changes.history.document, _OfHost, "history") if changes.history else None
    host = _host({each.host for each in (activity, graph, report, allocations, history) if each})
    tags = {
        name: change.etag for name in (*WATCHED, "activity", "history") if (change := getattr(changes, name))
    }
    return HostUpdate(host, tags, graph, packed, report, allocations, unread, activity=activity)


def read_loads(body: bytes) -> dict[str, Load]:
    """From the body of /v1/load: the traffic on the host's cables, by the id of the port."""
    edges = _decode(body, Loads, "load").edges
    if not all(
        0 <= (rate or 0) < _FASTEST for each in edges.values() for rate in (each.transmit, each.receive)
    ):
        raise InvalidResponseError("load: a rate is negative or absurd")
    return {name.removeprefix("cable:"): load for name, load in edges.items() if name.startswith("cable:")}


def read_live_stats(body: bytes) -> LiveStats:
    return _decode(body, LiveStats, "vitals")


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


def _read_graph(raw: msgspec.Raw) -> tuple[Graph, bytes | msgspec.Raw, list[str]]:
    """With its JSON, and what could not be read of it."""
    reader = LenientReader()
    with _refusing("topology"):
        with contextlib.suppress(FormatError):
            return document.read(str(raw, "utf-8")), raw, []
        # What is left must pass the same checks as any other graph.
        encoded = msgspec.json.encode(reader.graph(_decode(raw, dict[str, Any], "topology")))
        return document.read((encoded if reader.unread else bytes(raw)).decode()), encoded, reader.unread


def _read_report(raw: msgspec.Raw) -> tuple[Report, list[str]]:
    with contextlib.suppress(InvalidResponseError):
        return _decode(raw, Report, "findings"), []
    reader = LenientReader()
    with _refusing("findings"):
        return reader.report(_decode(raw, dict[str, Any], "findings")), reader.unread


def _read_activity(raw: msgspec.Raw) -> Activity:
    """What a later release says of its jobs must not cost us its host."""
    with contextlib.suppress(InvalidResponseError):
        return _decode(raw, Activity, "activity")
    return Activity(host=_decode(raw, _OfHost, "activity").host)


def _decode(raw: bytes | msgspec.Raw, kind: type[_Document], name: str) -> _Document:
    with _refusing(name):
        if (schema := decode_json(raw, _Versioned).schema) != SCHEMA:
            raise ValueError(f"it has schema {schema}, but this railwatch reads schema {SCHEMA}")
        return decode_json(raw, kind)


@contextlib.contextmanager
def _refusing(name: str) -> Iterator[None]:
    try:
        yield
    except FormatError as error:
        raise InvalidResponseError(f"{name}: {error.cause}") from None
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise InvalidResponseError(f"{name}: {describe(error)}") from None


def _host(names: set[str]) -> str:
    if len(names) != 1:
        raise InvalidResponseError(
            "its documents name different hosts" if names else "the answer has no document"
        )
    (name,) = names
    if not 0 < len(name) <= _LONGEST_NAME or not name.isprintable():
        raise InvalidResponseError(f"{name[:40]!r} is not a host's name")
    return name
