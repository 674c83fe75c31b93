"""nvbandwidth. Each cell of its matrices is judged: their sum hides one bad GPU."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from ....health.verification import Measurement, Outcome
from ....topology.graph import GpuVertex, Graph
from ....topology.node.paths import PathClass, paths_of
from ..programs import Output
from ..report import Speed, ToolReport

SIGNATURE = re.compile(r"nvbandwidth Version|\((?:row|column)\) (?:total )?bandwidth \(GB/s\)", re.IGNORECASE)
_TESTS = ("host_to_device_memcpy_ce", "device_to_host_memcpy_ce", "device_to_device_memcpy_read_ce")
_DEVICE = re.compile(r"^Device (\d{1,3}): .*\(([0-9a-f]{8}):([0-9a-f]{2}:[0-9a-f]{2})\)", re.MULTILINE)
_RUNNING = re.compile(r"Running (\w+)\.")
_WAIVED = re.compile(r"Waiv(?:ed:|ing \w+\.)")
_CELL = re.compile(r"\d{1,9}\.\d+")
_GAVE_UP = re.compile(r" in expression |^(?:ERROR|Error):")
_ALIKE, _NEARLY_ALL = 0.05, 0.7  # one GPU of eight is in a quarter of the pairs
_CORRUPT = "Invalid value when checking the pattern"


def command(graph: Graph) -> list[str]:
    return ["nvbandwidth", "-t", *(_TESTS if len(graph.gpus) > 1 else _TESTS[:2])]


def read(output: Output, graph: Graph) -> ToolReport:
    report = ToolReport()
    at = {(gpu.pci_address or "").partition(".")[0]: gpu.id for gpu in graph.gpus}
    ids = {
        number: at.get(f"{int(domain, 16):04x}:{rest}")
        for number, domain, rest in _DEVICE.findall(output.text)
    }
    for name, row, column, value in _cells(output.text):
        gpu, peer = (number and (ids.get(number) or f"gpu{number}") for number in (column, row))
        report.speeds.append(_speed(name, str(gpu), peer, value, graph))
    report.speeds = _with_likely_siblings(report.speeds)
    if _CORRUPT in output.text:
        report.add(Outcome.FAILED, "nvbandwidth found that a copy had changed its data")
    if _WAIVED.search(output.text):
        report.not_tested.append("nvbandwidth waived a test, as it does where GPUs cannot reach each other")
    report.add_ending("nvbandwidth", output, _GAVE_UP)
    seen = {speed.measurement.component for speed in report.speeds}
    if not report.problems and (missed := [gpu.id for gpu in graph.gpus if gpu.id not in seen]):
        report.add(Outcome.INCONCLUSIVE, f"nvbandwidth did not test {', '.join(missed)}")
    return report


def _with_likely_siblings(speeds: list[Speed]) -> list[Speed]:
    """Where the topology is not known, pairs are siblings if nearly all are equally fast, as on a switch."""
    unplaced = defaultdict(list)
    for speed in speeds:
        if speed.siblings is None:
            unplaced[speed.measurement.name].append(speed.measurement.value)
    uniform = set()
    for name, values in unplaced.items():
        usual = median(values)
        if sum(abs(value - usual) <= _ALIKE * usual for value in values) >= _NEARLY_ALL * len(values):
            uniform.add(name)
    return [
        each._replace(siblings="switched")
        if each.siblings is None and each.measurement.name in uniform
        else each
        for each in speeds
    ]


def _cells(text: str) -> Iterator[tuple[str, str | None, str, float]]:
    """The matrix's name, the row's GPU (None for the CPU), the column's, and GB/s."""
    test, name, matrices, between_gpus = "", "", 0, False
    columns: list[str] = []
    for line in text.splitlines():
        words = line.split()
        if running := _RUNNING.match(line.strip()):
            test, name, matrices = running[1], "", 0
        elif test and line.rstrip().endswith("(GB/s)"):
            matrices += 1  # a bidirectional test prints each direction, and then their total
            name = test if matrices == 1 else f"{test} (matrix {matrices})"
            between_gpus, columns = "GPU(row)" in line, []
        elif not name or not words or not words[0].isdecimal():
            continue
        elif not columns:
            columns = words if all(map(str.isdecimal, words)) else []
        elif len(words) == len(columns) + 1:
            for column, cell in zip(columns, words[1:], strict=True):
                if _CELL.fullmatch(cell) and not (between_gpus and column == words[0]):
                    yield name, words[0] if between_gpus else None, column, float(cell)


def _speed(name: str, gpu: str, peer: str | None, value: float, graph: Graph) -> Speed:
    vertex, paths = graph.vertex.get(gpu), paths_of(graph)
    serial, model = (vertex.uuid, vertex.model) if isinstance(vertex, GpuVertex) else (None, None)
    measurement = Measurement(name=name, component=gpu, peer=peer, serial=serial, value=value, unit="GB/s")
    if peer is None:
        edges = [c2c] if (c2c := paths.c2c(gpu)) else paths.uplinks(gpu) if vertex else ()
        rate = min((edge.expected_bandwidth for edge in edges if edge.expected_bandwidth), default=None)
        siblings, has_link_alone = (model, rate), True
    elif vertex and peer in graph.vertex and (path := paths.between(gpu, peer)).kind is not PathClass.UNKNOWN:
        # Some CPUs pass peer traffic between their PCIe ports at a fraction of the links' rate.
        rate, has_link_alone = path.expected_bandwidth, path.kind is PathClass.NVLINK
        siblings = (path.kind, rate)
    else:
        return Speed(measurement)
    # In the other tests several copies share a link.
    return Speed(measurement, siblings, rate / 1e9 if rate and has_link_alone and name in _TESTS else None)
