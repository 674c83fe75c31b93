"""Any command, and any saved output. What a known tool printed is read as that tool's."""

from ....health.verification import Outcome
from ....topology.graph import Graph
from ..programs import Output
from ..report import ToolReport
from . import dcgm, nccl, nvbandwidth, perftest

_READERS = {
    dcgm.SIGNATURE: dcgm.read,
    nccl.SIGNATURE: nccl.read,
    nvbandwidth.SIGNATURE: nvbandwidth.read,
    perftest.SIGNATURE: perftest.read,
}
# A monitoring plugin's UNKNOWN, automake's skip, EX_CONFIG, and a shell's two for what it cannot run.
_NO_VERDICT = (3, 77, 78, 126, 127)


def read_known(output: Output, graph: Graph) -> ToolReport | None:
    """None if no known tool printed it. A script may run several."""
    reports = [read(output, graph) for signature, read in _READERS.items() if signature.search(output.text)]
    if not reports:
        return None
    return ToolReport(
        [speed for each in reports for speed in each.speeds],
        [problem for each in reports for problem in each.problems],
        [words for each in reports for words in each.not_tested],
    )


def read(name: str, output: Output, graph: Graph) -> ToolReport:
    if known := read_known(output, graph):
        return known
    report = ToolReport()
    if output.status < 0:
        report.add(Outcome.INCONCLUSIVE, f"{name} was ended by signal {-output.status}")
    elif output.status:
        outcome = Outcome.INCONCLUSIVE if output.status in _NO_VERDICT else Outcome.FAILED
        report.add(outcome, f"{name} ended with status {output.status}: {output.last_line}")
    return report
