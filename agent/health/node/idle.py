"""What a reading of an idle GPU cannot show. It is said, but it leaves the node's status as it is."""

from msgspec.structs import replace

from ....collectors.readings.node import Readings
from ...topology.graph import Graph
from ...topology.node.live.pcie import is_busy
from ..finding import Report


def with_idle_blind_spot(report: Report, readings: Readings, graph: Graph) -> Report:
    """For a command to print. In an agent's document it would change with every pause of a job."""
    devices = readings.gpus.devices if readings.gpus else ()
    resting = {gpu.identity.uuid for gpu in devices if gpu.sample and not is_busy(gpu)}
    if not (idle := [gpu.id for gpu in graph.gpus if gpu.uuid in resting]):
        return report
    which = (
        "the GPUs are" if len(idle) == len(graph.gpus) else f"{', '.join(idle)} {'are' if idle[1:] else 'is'}"
    )
    return replace(report, blind_spots=(*report.blind_spots, idle_blind_spot(which)))


def idle_blind_spot(which: str) -> str:
    """`which` ends in its verb."""
    return (
        f"{which} idle, and only load would show a slow, hot or throttled GPU, a PCIe link below its "
        "generation, or memory and link errors; railwatch verify loads an idle node"
    )
