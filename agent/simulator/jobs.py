"""The Slurm jobs behind the load: their users, processes and bindings."""

from typing import NamedTuple

from .faults import Condition
from .gpu import SimulatedGpu, SimulatedMigDevice
from .load import JobRun
from .node import SimulatedNode
from .parts import MIG_PROFILES

_PLACES_PER_GPU = 8  # room for a process on each MIG device
_PLACES = 8 * _PLACES_PER_GPU
_PID_MAX = 4_194_304
_COMMANDS = ("python3", "pt_main_thread", "ray::WorkerDict", "VLLM::Worker", "lmp")


class SimulatedProcess(NamedTuple):
    pid: int
    gpu: int
    mig_device: SimulatedMigDevice | None
    gpu_memory_mib: int
    numa_node: int  # where its CPUs and memory are
    cpus: tuple[range, ...]


class SimulatedJob(NamedTuple):
    id: int
    uid: int
    command: str
    start: float
    processes: tuple[SimulatedProcess, ...]


def running(node: SimulatedNode, now: float) -> list[SimulatedJob]:
    number, age, shift = node.load.moment(now)
    if age >= shift.length:
        return []
    start = max(round(now - age, 3), node.state.boot)
    return [job for run in shift.runs for job in of_run(node, number, run, start, now)]


def of_run(node: SimulatedNode, shift: int, run: JobRun, start: float, now: float) -> list[SimulatedJob]:
    """A run is one job on its whole GPUs, and one more on each of its MIG devices."""
    gpus = [gpu for gpu in node.counted_gpus if gpu.number in run.gpus]
    gpus = [gpu for gpu in gpus if not node.load.stopped(gpu.number, now)]
    groups = [[_process(node, shift, run, gpu, device)] for gpu in gpus for device in gpu.mig_devices]
    if whole := [_process(node, shift, run, gpu, None) for gpu in gpus if not gpu.mig_devices]:
        groups.append(whole)
    jobs = []
    for processes in groups:
        first = processes[0]
        job = shift * _PLACES + _place(first.gpu if first.mig_device else run.gpus[0], first.mig_device)
        choice = node.dice.bits(16, "job", job)
        jobs.append(
            SimulatedJob(job, 20001 + choice % 6, _COMMANDS[choice % len(_COMMANDS)], start, tuple(processes))
        )
    return jobs


def _place(gpu: int, device: SimulatedMigDevice | None) -> int:
    return gpu * _PLACES_PER_GPU + (device.index_in_gpu + 1 if device else 0)


def _process(
    node: SimulatedNode, shift: int, run: JobRun, gpu: SimulatedGpu, device: SimulatedMigDevice | None
) -> SimulatedProcess:
    memory = gpu.model.memory_mib - gpu.model.reserved_mib
    if device:
        profile = MIG_PROFILES[device.instance.profile]
        memory = profile.memory_mib * device.slices // profile.slices
    processors = node.machine.processors
    numa_node = gpu.slot.numa_node
    neighbours = [other.number for other in node.gpus if other.slot.numa_node == numa_node]
    if Condition.MISBOUND in gpu.holds:
        numa_node = (numa_node + processors.nodes // 2) % processors.nodes
    cores = processors.cores_per_node // len(neighbours)
    first = cores * neighbours.index(gpu.number)
    return SimulatedProcess(
        pid=4000 + (shift * _PLACES + _place(gpu.number, device)) % (_PID_MAX - 4000),
        gpu=gpu.number,
        mig_device=device,
        gpu_memory_mib=2 * int(memory * run.mean / 2),
        numa_node=numa_node,
        cpus=tuple(threads[first : first + cores] for threads in processors.cpu_ranges(numa_node)),
    )
