"""nccl-tests. Only the largest size is judged: its average is mostly of sizes too small to fill a link."""

import itertools
import re
from typing import NamedTuple

from ....health.verification import Measurement, Outcome
from ....topology.graph import NODE, Graph
from ....topology.node.models import nvlinks_of
from ....topology.node.paths import paths_of
from ....topology.rates import COMMON_NVLINK
from ..programs import Output
from ..report import Speed, ToolReport, size_words

SIGNATURE = re.compile(r"algbw +busbw|# nThread \d+ nGpus|Test (?:NCCL|CUDA) failure")
_FILLS_A_LINK = 256 << 20
_LAUNCHER = re.compile(r"^ *(?:\d+:|\[\d+,\d+\]<std(?:out|err)>:)")  # srun --label; mpirun --tag-output
_ROW = re.compile(r" *(\d{1,15}) +\d+ +[a-z]\w* +(?:[a-z]+ +)?(\S.*)")
_RANK = re.compile(r"# +Rank +(\d{1,6}) .*? on +(\S+) device +\d+ \[[^]]*\] (.+)")
_OUT_OF_BOUNDS = re.compile(r"# Out of bounds values +: [1-9]")
_GAVE_UP = re.compile(r"Test (?:NCCL|CUDA) failure|Test timeout")
_NUMBER = re.compile(r"\d{1,15}(?:\.\d+)?(?:e[-+]\d\d)?")


class _Row(NamedTuple):
    size: int
    bandwidth: float  # the lower of out of place and in place
    wrong: float | None  # None if the results were not checked


def command(graph: Graph) -> list[str]:
    """It lowers the largest size by itself where a GPU's memory is too small."""
    return ["all_reduce_perf", "-b", "8", "-e", "8G", "-f", "8", "-g", str(len(graph.gpus)), "-c", "1"]


def read(output: Output, graph: Graph) -> ToolReport:
    lines = [_LAUNCHER.sub("", line) for line in output.text.splitlines()]
    ranks = {found[1]: (found[2], found[3].strip()) for found in map(_RANK.match, lines) if found}
    rows, report = _rows(lines), ToolReport()
    if wrong := [row for row in rows if row.wrong]:
        report.add(Outcome.FAILED, f"nccl-tests got wrong results at {size_words(wrong[0].size)}")
    elif any(map(_OUT_OF_BOUNDS.match, lines)):
        report.add(Outcome.FAILED, "nccl-tests got wrong results")
    # A run that broke off has only its small sizes, and the bus bandwidth of a single GPU is 0.
    cut_short = "# nThread" in output.text and "# Out of bounds" not in output.text
    if rows and len(ranks) != 1 and not (output.status or cut_short or _GAVE_UP.search(output.text)):
        largest = max(rows)
        name = f"busbw at {size_words(largest.size)}" + (f" on {len(ranks)} GPUs" if ranks else "")
        measurement = Measurement(name=name, component=NODE, value=largest.bandwidth, unit="GB/s")
        link = _nvlink_rate(list(ranks.values()), graph) if largest.size >= _FILLS_A_LINK else None
        report.speeds.append(Speed(measurement, link=link))
        if all(row.wrong is None for row in rows):
            report.not_tested.append("nccl-tests did not check its results; its -c 1 does")
    report.add_ending("nccl-tests", output, _GAVE_UP)
    return report


def _rows(lines: list[str]) -> list[_Row]:
    """The heading says where the columns are. Old builds have no `root`, and may leave `redop` blank."""
    columns: list[str] = []
    rows = []
    for line in lines:
        if "busbw" in (words := line.split()) and "redop" in words:
            columns = words[words.index("redop") + 1 :]
        elif found := _ROW.match(line):
            cells = list(zip(columns, found[2].split(), strict=False))
            speeds = [float(cell) for name, cell in cells if name == "busbw" and _NUMBER.fullmatch(cell)]
            # `error` is the largest rounding error, of which some is right: the last line judges it.
            checked = [
                float(cell) if name == "#wrong" else 0
                for name, cell in cells
                if name in ("#wrong", "error") and _NUMBER.fullmatch(cell)
            ]
            if len(speeds) == columns.count("busbw") > 0:
                rows.append(_Row(int(found[1]), min(speeds), max(checked, default=None)))
    return rows


def _nvlink_rate(ranks: list[tuple[str, str]], graph: Graph) -> float | None:
    """In GB/s, if the ranks are on one host and NVLink joins them all."""
    if len({host for host, _ in ranks}) != 1:
        return None
    if not graph.gpus:
        links = nvlinks_of(f"NVIDIA {ranks[0][1].removeprefix('NVIDIA ')}")
        return links and links * COMMON_NVLINK / 1e9
    paths = [paths_of(graph).nvlink(a.id, b.id) for a, b in itertools.combinations(graph.gpus, 2)]
    return min(((path and path.expected_bandwidth) or 0 for path in paths), default=0) / 1e9 or None
