"""The Slurm jobs behind the load: their users, processes and bindings, and the faults that end them."""

from collections.abc import Iterator
from typing import NamedTuple

from .faults import FATAL_XIDS, FAULTS, Condition, Fault
from .gpu import SimulatedGpu, SimulatedMigDevice
from .load import JobRun
from .node import SimulatedNode
from .parts import MIG_PROFILES
from .state import Stop

_SLOTS_PER_GPU = 8  # room for a process on each MIG device
_SLOTS = 8 * _SLOTS_PER_GPU
_TEARDOWN = 5.0  # seconds until the other ranks have noticed, and all have exited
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
    number, age, job_round = node.load.position(now)
    if age >= job_round.length:
        return []
    start = max(round(now - age, 3), node.state.boot)
    return [job for run in job_round.runs for job in of_run(node, number, run, start, now)]


def of_run(
    node: SimulatedNode, round_number: int, run: JobRun, start: float, now: float
) -> list[SimulatedJob]:
    """A run is one job on its whole GPUs, and one more on each of its MIG devices."""
    gpus = [gpu for gpu in node.enumerated_gpus if gpu.number in run.gpus]
    gpus = [gpu for gpu in gpus if not node.load.stopped(gpu.number, now)]
    gpus = [gpu for gpu in gpus if Condition.EXITED not in gpu.conditions]
    groups = [[_process(node, round_number, run, gpu, device)] for gpu in gpus for device in gpu.mig_devices]
    if whole := [_process(node, round_number, run, gpu, None) for gpu in gpus if not gpu.mig_devices]:
        groups.append(whole)
    jobs = []
    for processes in groups:
        first = processes[0]
        job = round_number * _SLOTS + _process_slot(
            first.gpu if first.mig_device else run.gpus[0], first.mig_device
        )
        choice = node.rng.bits(16, "job", job)
        uid, command = 20001 + choice % 6, _COMMANDS[choice % len(_COMMANDS)]
        jobs.append(SimulatedJob(job, uid, command, start, tuple(processes)))
    return jobs


def _process_slot(gpu: int, device: SimulatedMigDevice | None) -> int:
    return gpu * _SLOTS_PER_GPU + (device.index_in_gpu + 1 if device else 0)


def _process(
    node: SimulatedNode, round_number: int, run: JobRun, gpu: SimulatedGpu, device: SimulatedMigDevice | None
) -> SimulatedProcess:
    memory = gpu.model.memory_mib - gpu.model.reserved_mib
    if device:
        profile = MIG_PROFILES[device.instance.profile]
        memory = profile.memory_mib * device.slices // profile.slices
    processors = node.machine.processors
    numa_node = gpu.slot.numa_node
    neighbours = [other.number for other in node.gpus if other.slot.numa_node == numa_node]
    if Condition.MISBOUND in gpu.conditions:
        numa_node = (numa_node + processors.nodes // 2) % processors.nodes
    cores = processors.cores_per_node // len(neighbours)
    first = cores * neighbours.index(gpu.number)
    return SimulatedProcess(
        pid=4000 + (round_number * _SLOTS + _process_slot(gpu.number, device)) % (_PID_MAX - 4000),
        gpu=gpu.number,
        mig_device=device,
        gpu_memory_mib=2 * int(memory * run.mean / 2),
        numa_node=numa_node,
        cpus=tuple(threads[first : first + cores] for threads in processors.cpu_ranges(numa_node)),
    )


class JobFailures:
    def __init__(self) -> None:
        self._faulted_at: dict[int, float] = {}  # by GPU, until its job has ended

    def fault(self, node: SimulatedNode, now: float, fault: Fault, target: str) -> None:
        for gpu in _affected_gpus(node, fault, target):
            self._faulted_at.setdefault(gpu, now)

    def due(self, node: SimulatedNode, now: float) -> Iterator[Stop]:
        """The jobs to end now. While a fault lasts, each job that starts on it fails too."""
        affected = {gpu for gpu, time in self._faulted_at.items() if time + _TEARDOWN <= now}
        self._faulted_at = {gpu: time for gpu, time in self._faulted_at.items() if gpu not in affected}
        for episode in node.state.episodes:
            if episode.end is None and episode.start + _TEARDOWN <= now:
                affected.update(_affected_gpus(node, FAULTS[episode.fault], episode.target))
        if not affected or node.state.loads[-1][1] != "varying":
            return
        _, age, job_round = node.load.position(now)
        used = ({process.gpu for process in job.processes} for job in running(node, now))
        for gpu in sorted({gpu for gpus in used if gpus & affected for gpu in gpus}):
            yield Stop(gpu, now, now - age + job_round.length)


def _affected_gpus(node: SimulatedNode, fault: Fault, target: str) -> list[int]:
    if not fault.fatal and FATAL_XIDS.isdisjoint(fault.xids):
        return []
    if target.startswith("nvswitch"):
        return [gpu.number for gpu in node.gpus if not gpu.slot.mig]
    adapters = (adapter for adapter in node.machine.adapters if adapter.name == target)
    return [
        *(gpu.number for gpu in node.gpus if gpu.name == target.partition("/")[0]),
        *(adapter.gpu for adapter in adapters if adapter.gpu is not None),
    ]
