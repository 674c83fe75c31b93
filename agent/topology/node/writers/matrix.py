"""The layout and words of `nvidia-smi topo -m`."""

from .....collectors.common.errors import InputError
from .....collectors.common.text import printable
from ...graph import GpuVertex, Graph
from ...words import ranges, title
from ..paths import PathClass, paths_of

_LEGEND = {
    "X": "The device itself",
    "SYS": "PCIe, and the interconnect between NUMA nodes",
    "NODE": "PCIe, between host bridges of one NUMA node",
    "PHB": "PCIe, through a host bridge",
    "PXB": "PCIe, through several switches and no host bridge",
    "PIX": "PCIe, through one switch at most",
    "NV#": "That many NVLinks",
}


def write(graph: Graph) -> str:
    paths = paths_of(graph)
    gpus = {f"GPU{gpu.index}": gpu.id for gpu in graph.gpus if gpu.index is not None}
    if not gpus:
        raise InputError("there is no GPU to draw a matrix of; try the tree format")
    nics = {f"NIC{number}": adapter for number, adapter in enumerate(graph.adapters)}
    devices = gpus | {label: adapter.id for label, adapter in nics.items()}
    lines = ["\t".join(["", *devices, "CPU Affinity", "NUMA Affinity", "GPU NUMA ID"])]
    legend = dict(_LEGEND)
    for label, name in devices.items():
        cells = [" X " if other == name else paths.between(name, other).label for other in devices.values()]
        if PathClass.UNKNOWN in cells:
            legend[PathClass.UNKNOWN] = "The machine does not show where a device is"
        affinity = ["", "", "", ""]
        if isinstance(graph.vertex[name], GpuVertex):
            numa = paths.numa(name)
            affinity = [ranges(numa.cpus) or "N/A", str(numa.index)] if numa else ["N/A", "N/A"]
            affinity += ["", "N/A"]
        lines.append("\t".join([label, *cells, *affinity]))
    lines += ["", "Legend:", "", *(f"  {word:4} = {meaning}" for word, meaning in legend.items())]
    if nics:
        lines += ["", "NIC Legend:", ""]
        lines += (f"  {label}: {printable(a.name or a.id)}" for label, a in nics.items())
    if graph.simulated:
        lines += ["", title(graph)]
    return "\n".join(lines) + "\n"
