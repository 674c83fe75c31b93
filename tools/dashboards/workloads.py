"""Who uses the GPUs, and how well."""

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.models.dashboard import VariableOption

from ..rules import HOST, TARGET, record
from .board import FLEET, Board, any_of, per_host, with_host
from .panels import Column, Panel, graph, stat, table
from .problems import NODE_COLUMN

_OWNERS = "instance_workload:railwatch_workload:owner"
_HELD = "workload:railwatch_gpus_allocated:sum"
_BUSIEST = "workload:railwatch_gpu_utilization_ratio:max"
_NEED = "workload:railwatch_whole_gpu_need:ratio"
_ALLOCATED = "owner:railwatch_gpus_allocated:sum"
_IDLE = "owner:railwatch_gpus_idle:sum"
_POWER = "owner:railwatch_gpu_power_watts:sum"
_MIG = "profile:railwatch_mig_instances:count"
_MIG_HELD = "profile:railwatch_mig_instances_held:count"
_SHARERS = "host_gpu:railwatch_gpu_replicas_held:sum"
_MISALIGNED = "workload:railwatch_workload_numa_misaligned:max"

_IDLE_BELOW = 0.05
_FITS_BELOW = 0.4  # a 3g instance has 3/7 of the multiprocessors and half of the memory

_SHARE = "railwatch_workload_gpu_allocation_ratio"
_GPU = f"{TARGET}, uuid"
_INSTANCE = f"{_GPU}, gpu_instance"
_HOLDINGS = f"group by ({_INSTANCE}, workload) ({_SHARE})"
_WORKLOAD = f"{HOST}, owner, workload"


def _owned(aggregate: str, expr: str) -> str:
    """For each workload on each node. A node that is scraped twice counts once."""
    return f"""\
max by ({_WORKLOAD}) (
  {aggregate} by ({TARGET}, workload) ({expr})
  * on ({TARGET}, workload) group_left (host, owner) {_OWNERS}
)"""


def _by_owner(expr: str) -> str:
    return f"sum by (cluster, owner) ({_owned('sum', expr)})"


def _by_profile(expr: str) -> str:
    return f"sum by (cluster, profile) ({per_host('sum', expr, 'profile')})"


def _busy(window: str = "") -> str:
    """Of each whole GPU and MIG instance; only the latter has a gpu_instance label."""
    selectors = ("railwatch_gpu_utilization_ratio", 'railwatch_mig_activity_ratio{unit="graphics"}')
    either = " or ".join(f"avg_over_time({each}[{window}])" if window else each for each in selectors)
    return f"max by ({_INSTANCE}) ({either})"


# Each label_replace overrides the one inside it: a namespace, else a user, else nothing known.
_OWNER = (
    "label_replace(label_replace(label_replace(railwatch_workload_info, "
    '"owner", "unknown", "workload", ".*"), "owner", "$1", "workload_user", "(.+)"), '
    '"owner", "$1", "workload_namespace", "(.+)")'
)
_ALONE_ON_ONE_GPU = (
    f'{_SHARE}{{gpu_instance=""}} == 1 and on ({_GPU}) railwatch_mig_enabled == 0 '
    "and on (cluster, workload) "
    f"count by (cluster, workload) (group by (cluster, workload, uuid) ({_SHARE})) == 1"
)
_USE = (
    f"max by ({_GPU}) (railwatch_gpu_memory_used_bytes / railwatch_gpu_memory_total_bytes "
    'or railwatch_gpu_activity_ratio{unit=~"sm|dram"} '
    'or label_replace(railwatch_gpu_utilization_ratio, "unit", "sm", "uuid", ".*"))'
)

_RULES = (
    record(_OWNERS, with_host(f"group by ({TARGET}, workload, owner) ({_OWNER})")),
    record(_HELD, _owned("sum", _SHARE)),
    record(_BUSIEST, _owned("max", f"{_HOLDINGS} * on ({_INSTANCE}) group_left () {_busy()}")),
    record(_NEED, _owned("max", f"({_ALONE_ON_ONE_GPU}) * on ({_GPU}) group_left () {_USE}")),
    record(_ALLOCATED, f"sum by (cluster, owner) ({_HELD})"),
    record(
        _IDLE, _by_owner(f"{_SHARE} * on ({_INSTANCE}) group_left () ({_busy('5m')} < bool {_IDLE_BELOW})")
    ),
    record(
        _POWER, _by_owner(f"{_SHARE} * on ({_GPU}) group_left () max by ({_GPU}) (railwatch_gpu_power_watts)")
    ),
    record(_MIG, _by_profile("railwatch_mig_info")),
    record(_MIG_HELD, f"{_by_profile(f'railwatch_mig_info and on ({_INSTANCE}) {_SHARE}')}\nor 0 * {_MIG}"),
    record(_SHARERS, per_host("sum", "railwatch_workload_gpu_replicas", "gpu", "gpu_instance")),
    record(_MISALIGNED, per_host("max", "railwatch_workload_numa_misaligned", "workload", "kind")),
)

_CHOSEN = f'{FLEET}, owner=~"$owner"'
_WHO: dict[str, Column | str] = {"workload": "Workload", "owner": "Owner", "host": NODE_COLUMN}


def _hours(metric: str) -> str:
    """The integral over the dashboard's range, in the metric's unit times hours."""
    return f"sum_over_time({metric}{{{_CHOSEN}}}[$__range:$__interval]) * $__interval_ms / 3600000"


def _account(title: str, about: str, metric: str, value: Column) -> Panel:
    panel = table(
        title, about, f"sum by (owner) ({_hours(metric)})", {"owner": "Owner", "Value": value}, sort="-Value"
    )
    return panel.interval("1m")


def _owners(title: str, about: str, unit: str, metric: str) -> Panel:
    return graph(title, about, unit, {"{{owner}}": f"sum by (owner) ({metric}{{{_CHOSEN}}})"}, stacked=True)


def _throughout(metric: str, limit: float) -> str:
    """The peak of workloads that still run, have run for the whole window, and stayed below the limit."""
    chosen = f"{metric}{{{_CHOSEN}}}"
    return f"max_over_time({chosen}[$window]) < {limit} and {chosen} and {chosen} offset $window"


_WINDOW = (
    dashboard.CustomVariable("window")
    .label("Idle or small for")
    .values("15m,1h,6h,1d")
    .current(VariableOption(selected=True, text="1h", value="1h"))
)

BOARD = Board(
    "workloads",
    "Workloads",
    "GPU time and energy by owner, which is a pod's namespace or else the user, where the agents serve "
    "user names; and what could be freed.",
    {
        "Now": [
            [
                stat("GPUs allocated", "A shared GPU counts once.", f"sum({_ALLOCATED}{{{_CHOSEN}}})"),
                stat(
                    "Allocated but idle",
                    f"Busy for under {_IDLE_BELOW:.0%} of the last 5 minutes.",
                    f"sum({_IDLE}{{{_CHOSEN}}})",
                    alarm="orange",
                ),
                stat("Their power", "Drawn by allocated GPUs.", f"sum({_POWER}{{{_CHOSEN}}})", "watt"),
                stat(
                    "Workloads",
                    "Pods, jobs and users with a GPU.",
                    f"count(group by (cluster, workload) ({_HELD}{{{_CHOSEN}}}))",
                ),
            ],
            [
                _owners(
                    "Allocated by owner",
                    "A GPU is divided among those who hold it, by slices and replicas.",
                    "none",
                    _ALLOCATED,
                ),
                _owners(
                    "Idle by owner", "Allocated GPUs that did next to nothing for 5 minutes.", "none", _IDLE
                ),
                _owners("Power by owner", "Each GPU's power, divided as the GPU is.", "watt", _POWER),
            ],
        ],
        "Over the time range": [
            [
                _account("GPU-hours", "Held, whether used or not.", _ALLOCATED, Column("GPU-hours", "short")),
                _account("Idle GPU-hours", "Held and not used.", _IDLE, Column("GPU-hours", "short")),
                _account(
                    "Energy",
                    "Of the GPU boards alone, from sampled power.",
                    _POWER,
                    Column("Energy", "watth"),
                ),
            ]
        ],
        "What could be freed": [
            [
                table(
                    "Idle workloads",
                    f"None of their GPUs on the node was {_IDLE_BELOW:.0%} busy at any sample in the window.",
                    f"{_HELD}{{{_CHOSEN}}} and ({_throughout(_BUSIEST, _IDLE_BELOW)})",
                    {**_WHO, "Value": Column("GPUs", "short", 90)},
                    sort="-Value",
                    empty="None",
                ),
                table(
                    "Whole GPUs that would fit a MIG slice",
                    "An estimate: workloads alone on one GPU that has MIG, whose memory, bandwidth and SM "
                    f"use stayed under {_FITS_BELOW:.0%}. Under 11% suits a 1g slice, and under 23% a 2g.",
                    _throughout(_NEED, _FITS_BELOW),
                    {**_WHO, "Value": Column("Peak use", "percentunit", 110)},
                    sort="Value",
                    empty="None",
                ),
            ]
        ],
        "Sharing and alignment, for all owners": [
            [
                graph(
                    "MIG occupancy",
                    "The share of each profile's instances that a workload holds.",
                    "percentunit",
                    {
                        "{{profile}}": f"sum by (profile) ({_MIG_HELD}{{{FLEET}}}) "
                        f"/ sum by (profile) ({_MIG}{{{FLEET}}})"
                    },
                    empty="No MIG instances",
                ),
                graph(
                    "Time-slice occupancy",
                    "Time-sliced or MPS replicas in use on each device that has any in use.",
                    "short",
                    {"most": f"max({_SHARERS}{{{FLEET}}})", "mean": f"avg({_SHARERS}{{{FLEET}}})"},
                    empty="No replicas in use",
                ),
                table(
                    "Far from their GPU",
                    "Workloads whose CPUs, memory or adapter are on another NUMA node.",
                    f"{_MISALIGNED}{{{FLEET}}}",
                    {"workload": "Workload", "host": NODE_COLUMN, "kind": "Part"},
                    sort="workload",
                    empty="None",
                ),
            ]
        ],
    },
    (any_of("owner", "Owner", f"{_ALLOCATED}{{{FLEET}}}").all_value(".*"), _WINDOW),
    _RULES,
    span="24h",
)
