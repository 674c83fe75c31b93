"""/sys/devices/system/node and /sys/devices/system/cpu."""

from collections.abc import Sequence

from ..jobs import SimulatedJob
from ..layout import Machine
from .disk import Entries, mask, ranges, under

_NODES = "devices/system/node"
_NODES_PER_COHERENT_GPU = 8  # one holds its memory, and seven wait empty for MIG instances
PROCESS_KIB = 24 << 20


def _kib_by_node(machine: Machine) -> dict[int, int]:
    sizes = dict.fromkeys(range(machine.processors.nodes), machine.processors.gib_per_node << 20)
    for slot in machine.gpus:
        if slot.memory_node is not None:
            sizes |= dict.fromkeys(range(slot.memory_node, slot.memory_node + _NODES_PER_COHERENT_GPU), 0)
            sizes[slot.memory_node] = (machine.gpu_model.memory_mib - machine.gpu_model.reserved_mib) << 10
    return sizes


def _distance(machine: Machine, one: int, other: int) -> int:
    processors = machine.processors
    low, high = sorted((one, other))
    if low == high:
        return 10
    if high < processors.nodes:
        same_package = 2 * low // processors.nodes == 2 * high // processors.nodes
        return 12 if same_package else processors.remote_distance
    if low >= processors.nodes:
        return 11
    gpu = machine.gpus[(high - processors.nodes) // _NODES_PER_COHERENT_GPU]
    return 80 if gpu.numa_node == low else 120


def layout(machine: Machine) -> Entries:
    processors, sizes, count = machine.processors, _kib_by_node(machine), machine.processors.cpus
    entries = under("devices/system/cpu", dict.fromkeys(("online", "possible", "present"), f"0-{count - 1}"))
    entries |= under(_NODES, dict.fromkeys(("online", "possible"), f"0-{len(sizes) - 1}"))
    entries[f"{_NODES}/has_cpu"] = f"0-{processors.nodes - 1}"
    for node in sizes:
        spans = processors.cpu_ranges(node) if node < processors.nodes else []
        distances = " ".join(str(_distance(machine, node, other)) for other in sizes)
        files = {"cpulist": ranges(spans), "cpumap": mask(spans, count), "distance": distances}
        entries |= under(f"{_NODES}/node{node}", files)
        for threads in zip(*spans, strict=True):
            package, core = divmod(threads[0], processors.nodes * processors.cores_per_node // 2)
            files = {
                "physical_package_id": str(package),
                "core_id": str(core),
                "thread_siblings_list": ",".join(map(str, threads)),
            }
            for cpu in threads:
                entries |= under(f"devices/system/cpu/cpu{cpu}/topology", files)
    return entries


def memory(machine: Machine, jobs: Sequence[SimulatedJob]) -> Entries:
    entries: Entries = {}
    for node, total in _kib_by_node(machine).items():
        processes = sum(process.numa_node == node for job in jobs for process in job.processes)
        used = total // 50 + processes * PROCESS_KIB
        sizes = {"MemTotal:": total, "MemFree:": total - used, "MemUsed:": used}
        lines = (f"Node {node} {name:<15} {kib:8} kB" for name, kib in sizes.items())
        entries[f"{_NODES}/node{node}/meminfo"] = "\n".join(lines)
    return entries
