"""perftest between the node's own adapters. That crosses both cables, and the switches between them."""

import asyncio
import re
import socket
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ....health.verification import Measurement, Outcome
from ....topology.graph import NODE, AdapterVertex, Edge, Graph, PortVertex, Role
from ....topology.node.paths import paths_of
from ..programs import Output, Programs, ToolError
from ..report import Speed, ToolReport, size_words

SIGNATURE = re.compile(r"#bytes +#iterations|\bMsgSize\b")
_PROGRAM = "ib_write_bw"
_FLAGS = ("--size=65536", "--qp=2", "--tx-depth=16", "--duration=4", "--report_gbits", "--CPU-freq")
_LONGEST_PAIR = 120.0
_RETRY = 0.2
_NOT_LISTENING = "Couldn't connect to"

_TITLE = re.compile(r"(Write|Read|Send)[ _](?:Bidirectional[ _])?(?:BW|Latency)[ _]Test")
_DEVICE = re.compile(r'Device"?[ \t]*:[ \t]*"?([\w.-]+)')
_NUMBER = r"\d{1,15}(?:\.\d+)?"
_ROW = re.compile(rf"^[ \t]*(\d{{1,15}})[ \t]+\d+((?:[ \t]+{_NUMBER}){{2,}})[ \t]*\r?$", re.MULTILINE)
_BANDWIDTH_HEADING = re.compile(r"BW average\[(Gb|MB|MiB)/sec\]")
_GIGABITS = {"Gb": 1.0, "MB": 8 * 2**20 / 1e9, "MiB": 8 * 2**20 / 1e9}  # its MB has always been a MiB
_FIELD = re.compile(rf'\b(MsgSize|BW_average|MsgRate|t_typical)"?: *({_NUMBER})')


class _End(NamedTuple):
    adapter: AdapterVertex
    port: PortVertex
    cable: Edge


class _Result(NamedTuple):
    size: int
    value: float
    unit: str


def read(output: Output, graph: Graph) -> ToolReport:
    """Bandwidth at the largest size, or the typical latency."""
    report = ToolReport()
    device = found[1] if (found := _DEVICE.search(output.text)) else NODE
    adapter = next((each for each in graph.adapters if each.name == device), None)
    if not output.status and (measurement := _measurement(output.text, adapter.id if adapter else device)):
        report.speeds.append(Speed(measurement))
    else:
        report.add(Outcome.INCONCLUSIVE, f"perftest did not finish: {output.last_line}")
    return report


def _measurement(text: str, component: str) -> Measurement | None:
    if not (result := max(_table(text), default=None) or _document(text)):
        return None
    verb = title[1].lower() if (title := _TITLE.search(text)) else "write"
    name = f"ib_{verb}_{'lat' if result.unit == 'us' else 'bw'} at {size_words(result.size)}"
    value = float(f"{result.value:.7g}")
    return Measurement(name=name, component=component, value=value, unit=result.unit)


def _table(text: str) -> Iterator[_Result]:
    bandwidth = _BANDWIDTH_HEADING.search(text)
    is_latency = "t_typical[usec]" in text
    for size, rest in _ROW.findall(text):
        cells = rest.split()
        if bandwidth:
            yield _Result(int(size), float(cells[1]) * _GIGABITS[bandwidth[1]], "Gb/s")
        elif is_latency and cells[2:]:
            yield _Result(int(size), float(cells[2]), "us")


def _document(text: str) -> _Result | None:
    """--out_json, which in perftest 4.5 is not JSON, and names no unit: the rate of messages tells which."""
    fields = {name: float(value) for name, value in _FIELD.findall(text)}
    if not (size := int(fields.get("MsgSize", 0))):
        return None
    if "t_typical" in fields:
        return _Result(size, fields["t_typical"], "us")
    if not {"BW_average", "MsgRate"} <= fields.keys():
        return None
    readings = (fields["BW_average"] * factor for factor in _GIGABITS.values())
    implied = fields["MsgRate"] * size * 8 / 1000
    return _Result(size, min(readings, key=lambda gigabits: abs(gigabits - implied)), "Gb/s")


def ends(graph: Graph) -> list[_End]:
    """The working ports that jobs use. EFA has neither link layer, and no reliable connections."""
    usable = [each for each in graph.adapters if each.name and not each.switchdev]
    adapters = [each for each in usable if each.role is Role.COMPUTE] or usable
    return [
        _End(adapter, port, cable)
        for adapter in [each for each in adapters if not each.virtual_function] or adapters
        for cable in paths_of(graph).cables(adapter.id)
        if cable.state.works
        and isinstance(port := graph.vertex[cable.source], PortVertex)
        and port.link_layer in ("InfiniBand", "Ethernet")
    ]


async def run(programs: Programs, graph: Graph, progress: Callable[[str], None]) -> ToolReport:
    """Each port sends to the next of its network, so a slow one is in two slow pairs."""
    networks = defaultdict(list)
    for end in ends(graph):
        is_infiniband = end.port.link_layer == "InfiniBand"
        networks[is_infiniband, end.port.subnet_prefix if is_infiniband else None].append(end)
    report = ToolReport()

    async def attempt(client: _End, server: _End) -> str:
        """Why it failed, if it did."""
        progress(f"{client.port.id} to {server.port.id}")
        try:
            report.speeds.append(await _pair(programs, graph, client, server))
        except ToolError as error:
            return str(error)
        return ""

    for ring in networks.values():
        pairs = list(zip(ring, ring[1:] + ring[:1], strict=True)) if ring[1:] else []
        errors = {pair: await attempt(*pair) for pair in pairs}
        reached = {end for pair, error in errors.items() if not error for end in pair}
        for end in (each for each in ring if each not in reached):
            if reached:
                error = next(error for pair, error in errors.items() if end in pair)
                report.add(
                    Outcome.INCONCLUSIVE,
                    f"{end.port.id} reaches no other port, though the others do: {error}",
                    end.adapter.id,
                )
            elif error := await attempt(end, end):
                report.add(
                    Outcome.INCONCLUSIVE, f"{_PROGRAM} failed on {end.port.id}: {error}", end.adapter.id
                )
        report.not_tested += [
            f"{client.port.id} to {server.port.id}: {error}"
            for (client, server), error in errors.items()
            if error and {client, server} <= reached
        ]
        if not reached:  # as where no switch joins the rails
            names = ", ".join(end.port.id for end in ring)
            report.not_tested.append(f"the cables of {names}, which reach no other port of this node")
    return report


async def _pair(programs: Programs, graph: Graph, client: _End, server: _End) -> Speed:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def invocation(end: _End, *rest: str) -> tuple[list[str], tuple[int, ...]]:
        """With the CPUs beside the adapter: memory on the other socket would hold a fast one back."""
        numa = paths_of(graph).numa(end.adapter.id)
        device = f"--ib-dev={end.adapter.name}", f"--ib-port={end.port.number}"
        return [_PROGRAM, *device, *_FLAGS, f"--port={port}", *rest], numa.cpus if numa else ()

    seconds = min(programs.timeout, _LONGEST_PAIR)
    until = asyncio.get_running_loop().time() + seconds
    async with programs.started(*invocation(server)) as serving:
        while True:
            await asyncio.sleep(_RETRY)
            if not serving.running:
                raise ToolError((await serving.wait(0)).last_line)
            async with programs.started(*invocation(client, "127.0.0.1")) as sending:
                output = await sending.wait(seconds)
            if _NOT_LISTENING not in output.text or asyncio.get_running_loop().time() > until:
                break
    peer = None if server == client else server.adapter.id
    measurement = _measurement(output.text, client.adapter.id)
    if output.status or not measurement:
        raise ToolError(output.last_line)
    if not measurement.value:
        raise ToolError("no data arrived")
    measurement = replace(measurement, peer=peer, serial=client.adapter.guid)
    links = [
        edge for end in (client, server) for edge in (end.cable, *paths_of(graph).uplinks(end.adapter.id))
    ]
    rate = min((edge.expected_bandwidth for edge in links if edge.expected_bandwidth), default=None)
    # A software adapter runs at the CPU's speed, whatever rate it reports.
    is_hardware = client.adapter.pci_address and server.adapter.pci_address
    return Speed(measurement, (rate, peer is None), rate * 8 / 1e9 if rate and is_hardware else None)
