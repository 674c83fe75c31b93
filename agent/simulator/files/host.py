"""procfs, and the kernel modules in sysfs."""

from collections.abc import Sequence

from ..jobs import SimulatedJob, SimulatedProcess
from ..layout import Processors
from ..node import SimulatedNode
from .disk import Entries, ranges, under
from .numa import PROCESS_KIB

_TICKS = 100  # a second


def modules(node: SimulatedNode) -> Entries:
    entries: Entries = {"module/ib_core/parameters/netns_mode": "N" if node.exclusive_rdma else "Y"}
    return entries | {
        f"module/{module}/{name}": text
        for module, version in _modules(node).items()
        for name, text in (("version", version), ("initstate", "live"))
    }


def _modules(node: SimulatedNode) -> dict[str, str]:
    nvidia = ("nvidia_peermem", "nvidia_uvm", "nvidia") if node.driver_loaded else ()
    return dict.fromkeys(nvidia, node.machine.driver) | {"mlx5_core": "24.10-1.1.4"}


def system(node: SimulatedNode) -> Entries:
    state, machine = node.state, node.machine
    boot_time = int(state.wall_origin + state.boot) + round(state.wall_steps)
    entries: Entries = {
        "sys/kernel/random/boot_id": node.rng.uuid("boot", state.boots, state.wall_origin),
        "sys/kernel/osrelease": machine.kernel,
        "sys/kernel/hostname": state.hostname,
        "stat": f"cpu  0 0 0 0 0 0 0 0 0 0\nctxt 0\nbtime {boot_time}\nprocesses 0",
        "cpuinfo": _cpuinfo(machine.processors),
        "modules": "\n".join(f"{name} 16384 0 - Live 0x0000000000000000 (OE)" for name in _modules(node)),
    }
    if node.driver_loaded:
        architecture = "aarch64" if machine.processors.vendor == "arm" else "x86_64"
        module = f"NVIDIA UNIX Open Kernel Module for {architecture}"
        entries["driver/nvidia/version"] = f"NVRM version: {module}  {machine.driver}  Release Build"
        for gpu in node.enumerated_gpus:
            entries[f"driver/nvidia/gpus/{gpu.address}/information"] = (
                f"Model: \t\t {gpu.model.name}\nGPU UUID: \t {gpu.uuid}\n"
                f"Video BIOS: \t {gpu.model.vbios.lower()}\n"
                f"Bus Location: \t {gpu.address}\nDevice Minor: \t {gpu.slot.minor}\nGPU Excluded:\t No"
            )
    return entries


def uptime(node: SimulatedNode, now: float) -> Entries:
    return {"uptime": f"{now - node.state.boot:.2f} 0.00"}


def _cpuinfo(processors: Processors) -> str:
    identity = (
        f"vendor_id\t: {processors.vendor}\ncpu family\t: {processors.family}\n"
        f"model\t\t: {processors.model}\nmodel name\t: {processors.name}"
    )
    if processors.vendor == "arm":
        identity = "BogoMIPS\t: 2000.00\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: 0xd4f"
    return "\n".join(f"processor\t: {cpu}\n{identity}\n" for cpu in range(processors.cpus))


def processes(node: SimulatedNode, jobs: Sequence[SimulatedJob]) -> Entries:
    entries: Entries = {}
    for job in jobs:
        for task, process in enumerate(job.processes):
            entries |= under(str(process.pid), _process(node, job, task, process))
    return entries


def cgroups(node: SimulatedNode, jobs: Sequence[SimulatedJob]) -> Entries:
    """In sysfs."""

    def line(kind: str, home: int) -> str:
        nodes = range(node.machine.processors.nodes)
        return " ".join([kind, *(f"N{each}={PROCESS_KIB << 10 if each == home else 0}" for each in nodes)])

    page_cache = line("file", 0)  # wherever a task runs
    return {
        f"fs/cgroup/{_cgroup(job, task)}/memory.numa_stat": f"{line('anon', each.numa_node)}\n{page_cache}"
        for job in jobs
        for task, each in enumerate(job.processes)
    }


def _cgroup(job: SimulatedJob, task: int) -> str:
    return f"system.slice/slurmstepd.scope/job_{job.id}/step_0/user/task_{task}"


def _process(node: SimulatedNode, job: SimulatedJob, task: int, process: SimulatedProcess) -> Entries:
    pages = PROCESS_KIB // 4
    ids = "\t".join([str(job.uid)] * 4)
    stat: list[object] = [process.pid, f"({job.command})", "R", 3000, process.pid, process.pid, *[0] * 46]
    started = int((job.start - node.state.boot) * _TICKS)
    stat[17], stat[19], stat[21], stat[23], stat[38] = 20, 1, started, pages, process.cpus[0][0]
    return {
        "comm": job.command,
        "cgroup": f"0::/{_cgroup(job, task)}",
        "stat": " ".join(map(str, stat)),
        "status": (
            f"Name:\t{job.command}\nState:\tR (running)\nTgid:\t{process.pid}\nPid:\t{process.pid}\n"
            f"PPid:\t3000\nUid:\t{ids}\nGid:\t{ids}\nVmRSS:\t{PROCESS_KIB:8} kB\n"
            f"RssAnon:\t{PROCESS_KIB:8} kB\nThreads:\t1\n"
            f"Cpus_allowed_list:\t{ranges(process.cpus)}\n"
            f"Mems_allowed_list:\t0-{node.machine.processors.nodes - 1}"
        ),
    }
