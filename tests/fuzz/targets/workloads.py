"""What names a workload: procfs, the kubelet and the job-mapping folder."""

from random import Random

from fuzz.readings import TextTree, is_sound
from fuzz.target import Target, text
from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.workloads import procfs
from railwatch.collectors.workloads.device_names import parse_device_id, parse_dra_device, parse_file_name
from railwatch.collectors.workloads.job_mapping import parse_jobs
from railwatch.collectors.workloads.memory import MemoryReader
from railwatch.collectors.workloads.pod_resources import PodDecoder
from railwatch.collectors.workloads.processes import ProcessTable
from railwatch.collectors.workloads.procfs import parse_cgroup
from support.kubelet_messages import (
    DraDevice,
    SimulatedContainer,
    SimulatedPod,
    list_response,
)

UUID = "5fd4f087-86f3-7a43-b711-4771313afc50"
CGROUPS = [
    b"4:devices:/slurm_gpu017/uid_1000/job_812/step_0\n3:cpu:/\n",
    b"0::/system.slice/gpu017_slurmstepd.scope/job_812/step_0/user/task_0\n",
    f"0::/kubepods.slice/kubepods-pod{UUID.replace('-', '_')}.slice/crio-{'3f' * 32}.scope\n".encode(),
    f"0::/user.slice/user@1000.service/libpod-{'3f' * 32}.scope\n".encode(),
]
PROCESSES = b"""\
10/stat=10 (a) b) S 9 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 4200 0
10/status=Name:\ta|Tgid:\t10|Uid:\t1000\t1000|Cpus_allowed_list:\t0-3,8
10/cgroup=0::/slurmstepd.scope/s5K1KKYAYG5D00/step_0
9/stat=9 (slurmstepd) S 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 4100 0
9/status=Name:\tslurmstepd|Uid:\t0\t0
9/cgroup=0::/slurmstepd.scope/s5K1KKYAYG5D00/step_0
9/cmdline=slurmstepd: [812.0]
"""
MEMORY = b"""\
10/status=Name:\ta|RssAnon:\t  8 kB
10/cgroup=0::/../job/task
11/status=Name:\ta|RssAnon:\t  8 kB
11/cgroup=4:cpu,memory:/job|0::/
slice/job/task/cgroup.procs=10
slice/job/memory.numa_stat=anon N0=8192 N1=0|file N0=4096 N1=0
memory/job/memory.numa_stat=anon=2 N0=2|hierarchical_anon=2 N0=2|hierarchical_unevictable=1 N0=1
"""
DEVICES = [f"GPU-{UUID}::3", f"MIG-GPU-{UUID}/1/0", "nvidia0/gi3/vgpu1", "gpu-0-mig-1g10gb-19-2", "3.1"]
CONTAINER = SimulatedContainer(
    "main",
    {"nvidia.com/gpu": ["nvidia0"], "rdma/ib": ["0000:18:00.1", "mlx5_0"]},
    [DraDevice("claim", "gpu-1")],
    cpus=[1, 300],
    memory_nodes=[0, 1],
)


def device_names(data):
    parsers = (parse_device_id, parse_dra_device, parse_file_name)
    return [parse(text(data)) for parse in parsers]


def memory(data):
    reader = MemoryReader(TextTree(data), TextTree(data))
    return reader.read(10), reader.read(11)


def jobs_read_back_as_themselves(answer):
    jobs, _ = answer
    assert parse_jobs("\n".join(jobs).encode()) == (jobs, None)


TARGETS = [
    Target("cgroup", lambda data: parse_cgroup(text(data)), seeds=CGROUPS, invariant=is_sound),
    Target(
        "processes",
        lambda data: (ProcessTable(TextTree(data)).read([10], []), procfs.parse_thread_group(data)),
        seeds=[PROCESSES, b"Name:\ta\nTgid:\t10\n"],
        invariant=is_sound,
        regressions=[PROCESSES.replace(b"4200", b"9" * 400)],
    ),
    Target("cgroup_memory", memory, seeds=[MEMORY], invariant=is_sound),
    Target("device_names", device_names, seeds=[name.encode() for name in DEVICES], invariant=is_sound),
    Target(
        "job_file",
        parse_jobs,
        seeds=[b"# prolog\n812\r\n813_4\n", "812\n".encode("utf-16")],
        invariant=jobs_read_back_as_themselves,
    ),
    Target(
        "pod_resources",
        lambda data: PodDecoder().decode(data),
        seeds=[
            list_response(
                [SimulatedPod("ml", "trainer-0", [CONTAINER]), SimulatedPod("ml", "idle")], Random(0)
            )
        ],
        refusals=(CollectorError,),
        invariant=is_sound,
    ),
]
