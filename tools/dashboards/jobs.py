"""Which jobs are stalled or slow, and one job's hosts side by side."""

from ..rules import HOST, TARGET, record
from .board import FLEET, Board, choice, per_host, with_host
from .panels import Column, Panel, graph, stat, table
from .problems import NODE_COLUMN

_MEMBER = "host_job:railwatch_workload:member"
_FINDING = "job:railwatch_job_finding:since"
_LOST = "job:railwatch_job_stalled_gpu_seconds:max"
_BUSY = "host_job:railwatch_gpu_utilization_ratio:avg"
_POWER = "host_job:railwatch_gpu_power_watts:avg"
_TENSOR = "host_job:railwatch_gpu_tensor_ratio:avg"
_CLOCK = "host_job:railwatch_gpu_clock_hertz:min"
_NVLINK = "host_job:railwatch_nvlink_transmit_bytes:irate3m"
_NETWORK = "host:railwatch_infiniband_transmit_bytes:irate3m"

_GPU = f"{TARGET}, uuid"
_WORKLOAD = f"{HOST}, workload"
_HELD = f'group by ({_GPU}, workload) (railwatch_workload_gpu_allocation_ratio{{gpu_instance=""}} == 1)'
_TEXT = "check, severity, workload, summary"
_JOINED = f"group by ({_WORKLOAD}, job_id) (railwatch_job_member_info)"


def _by_job(aggregate: str, expr: str) -> str:
    """Over a job's whole GPUs on each node."""
    of_workloads = per_host(
        aggregate, f"{_HELD} * on ({_GPU}) group_left () max by ({_GPU}) ({expr})", "workload"
    )
    return (
        f"{aggregate} by ({HOST}, job_id) ({of_workloads} * on ({_WORKLOAD}) group_left (job_id) {_MEMBER})"
    )


def _raised(expr: str) -> str:
    """By the cluster service, or by an agent whose job is indeed within its node."""
    agents = f"{with_host(expr)} unless on ({_WORKLOAD}) railwatch_job_member_info"
    return f"({agents}) or ({expr} and on ({TARGET}) railwatch_cluster_info)"


_DESCRIBED = (
    f"railwatch_job_finding_info * on ({TARGET}, check, workload) group_left () "
    "railwatch_job_finding_since_timestamp_seconds"
)
_RULES = (
    record(
        _MEMBER,
        f"topk by ({_WORKLOAD}) (1, {_JOINED}) or on ({_WORKLOAD}) "
        f'label_replace({per_host("group", _HELD, "workload")}, "job_id", "$1", "workload", "(.+)")',
    ),
    record(
        _FINDING,
        f"min by (cluster, {_TEXT}, host) "
        f'(label_replace({_raised(f"({_DESCRIBED})")}, "host", "$1", "culprit_host", "(.*)"))',
    ),
    record(_LOST, f"max by (cluster, workload) ({_raised('railwatch_job_stalled_gpu_seconds')})"),
    record(_BUSY, _by_job("avg", "railwatch_gpu_utilization_ratio")),
    record(_POWER, _by_job("avg", "railwatch_gpu_power_watts")),
    record(_TENSOR, _by_job("avg", 'railwatch_gpu_activity_ratio{unit="tensor"}')),
    record(_CLOCK, _by_job("min", 'railwatch_gpu_clock_hertz{clock="sm"}')),
    record(_NVLINK, _by_job("sum", f"sum by ({_GPU}) (irate(railwatch_nvlink_transmit_bytes_total[3m]))")),
    record(_NETWORK, per_host("sum", "irate(railwatch_infiniband_transmit_bytes_total[3m])")),
)
_CHOSEN = f'{FLEET}, job_id="$job_id"'


def _count(check: str) -> str:
    return f'count(group by (cluster, workload) ({_FINDING}{{{FLEET}, check="{check}"}})) or vector(0)'


def _hosts(title: str, about: str, unit: str, metric: str) -> Panel:
    return graph(title, about, unit, {"{{host}}": f"{metric}{{{_CHOSEN}}}"})


BOARD = Board(
    "jobs",
    "Jobs",
    "Stalled and slow jobs, and one job's hosts side by side.",
    {
        "All jobs": [
            [
                stat(
                    "Running",
                    "Jobs that hold whole GPUs. The pods of a Kubernetes job count once.",
                    f"count(group by (cluster, job_id) ({_MEMBER}{{{FLEET}}}))",
                ),
                stat("Stalled", "Jobs whose GPUs are busy waiting.", _count("job_stalled"), alarm="red"),
                stat("Slow", "Jobs that a part holds back.", _count("job_slow_host"), alarm="orange"),
                stat(
                    "GPU-hours lost",
                    "What the jobs that are stalled now have lost so far.",
                    f"sum({_LOST}{{{FLEET}}}) / 3600 or vector(0)",
                ),
            ],
            [
                table(
                    "Stalled and slow jobs",
                    "`railwatch diagnose --cluster URL JOB` gives the evidence.",
                    f"time() - {_FINDING}{{{FLEET}}}",
                    {
                        "workload": Column("Job", width=200),
                        "check": Column("Check", width=140),
                        "Value": Column("For", "dtdurations", 110),
                        "host": Column("Likeliest culprit", width=NODE_COLUMN.width),
                        "summary": Column("Summary", wraps=True),
                    },
                    sort="-Value",
                    empty="No job is stalled or slow",
                )
            ],
        ],
        "The chosen job, by node": [
            [
                _hosts(
                    "Utilisation",
                    "It stays at 100% in a hang. Look for the node that does not.",
                    "percentunit",
                    _BUSY,
                ),
                _hosts("Power", "Mean of the job's GPUs. It drops while ranks wait.", "watt", _POWER),
                _hosts(
                    "Tensor activity", "Zero while ranks wait. It needs GPM or DCGM.", "percentunit", _TENSOR
                ),
            ],
            [
                _hosts("Lowest clock", "Of the job's GPUs. The slowest sets the pace.", "hertz", _CLOCK),
                _hosts("NVLink traffic", "Sent by the job's GPUs.", "Bps", _NVLINK),
                graph(
                    "RDMA traffic",
                    "Sent by the whole node, with any other job on it.",
                    "Bps",
                    {"{{host}}": f"{_NETWORK}{{{FLEET}}} and on ({HOST}) {_MEMBER}{{{_CHOSEN}}}"},
                ),
            ],
        ],
    },
    variables=(choice("job_id", "Job", f"{_MEMBER}{{{FLEET}}}"),),
    rules=_RULES,
)
