"""The first screen: what is broken, and where. It reads recorded series alone, a few for each node."""

from ..rules import HOST, PROBLEM, REACHABLE, record
from .board import BANDWIDTH, EXPECTED, FLEET, FULL_RATE, Board, per_host
from .panels import Column, Panel, graph, stat, table
from .problems import (
    CRITICAL,
    NODE_COLUMN,
    SILENT,
    STATUS,
    STATUS_WORDS,
    UNKNOWN,
    WARNING,
    problem_table,
    worst_nodes,
)

_GPUS = "host:railwatch_gpus:count"
_GPUS_UP = "host:railwatch_gpus_up:count"
_NODES = "cluster_status:railwatch_nodes:count"
_WEAK_LINKS = "component:railwatch_link_bandwidth:ratio_below_expected"
_TEMPERATURE = "host:railwatch_gpu_temperature_celsius:max"
_PORT_ERRORS = "host_port:railwatch_infiniband_errors:rate5m"
_NVLINK_ERRORS = "host_gpu:railwatch_nvlink_errors:rate5m"
_XIDS = "cluster_xid:railwatch_gpu_xid_errors:increase5m"
_BUSY = "cluster:railwatch_gpus_busy:sum"
_POWER = "cluster:railwatch_gpu_power_watts:sum"
_SENT = "cluster:railwatch_infiniband_transmit_bytes:rate5m"
_DRIVERS = "cluster_version:railwatch_gpu_driver_info:count"
_FIRMWARE = "cluster_version:railwatch_infiniband_device_info:count"


def _total(expr: str, *labels: str) -> str:
    return f"sum by ({', '.join(('cluster', *labels))}) ({per_host('sum', expr, *labels)})"


_RULES = (
    record(STATUS, f"{per_host('max', 'railwatch_health_status')}\nor ({REACHABLE} == 0) + {SILENT}"),
    *(
        record(_NODES, f"sum by (cluster) ({STATUS} == bool {code})", status=word)
        for code, (word, _) in STATUS_WORDS.items()
    ),
    record(_GPUS, per_host("count", "railwatch_gpu_up")),
    record(_GPUS_UP, per_host("sum", "railwatch_gpu_up")),
    record(_WEAK_LINKS, per_host("min", f"{BANDWIDTH} / {EXPECTED} < {FULL_RATE}", "component", "kind")),
    record(_TEMPERATURE, per_host("max", "railwatch_gpu_temperature_celsius")),
    record(
        _PORT_ERRORS,
        per_host("sum", "rate(railwatch_infiniband_port_errors_total[5m]) > 0", "device", "port"),
    ),
    # Healthy NVLink 5 links count symbol errors all the time, which would bury the others.
    record(
        _NVLINK_ERRORS,
        per_host("sum", 'rate(railwatch_gpu_nvlink_errors_total{counter!="symbol"}[5m]) > 0', "gpu"),
    ),
    record(_XIDS, _total("increase(railwatch_gpu_xid_errors_total[5m]) > 0", "xid")),
    # A GPU in MIG mode has no utilisation, but has the activity of its graphics engine.
    record(
        _BUSY,
        _total(
            'railwatch_gpu_utilization_ratio or ignoring (unit) railwatch_gpu_activity_ratio{unit="graphics"}'
        ),
    ),
    record(_POWER, _total("railwatch_gpu_power_watts")),
    record(_SENT, _total("rate(railwatch_infiniband_transmit_bytes_total[5m])")),
    record(_DRIVERS, _total('railwatch_gpu_driver_info{driver_version!=""}', "driver_version")),
    record(_FIRMWARE, _total("railwatch_infiniband_device_info", "model", "firmware")),
)


def _nodes(title: str, about: str, code: int, alarm: str) -> Panel:
    return stat(title, about, f'sum({_NODES}{{{FLEET}, status="{STATUS_WORDS[code][0]}"}})', alarm=alarm)


_ERROR_RATE = Column("Errors", "cps")

BOARD = Board(
    "fleet",
    "Fleet",
    "What is broken, and where. A node's name opens its dashboard.",
    {
        "What is broken, and where": [
            [
                _nodes("Critical nodes", "Jobs on them are failing or very slow.", CRITICAL, "red"),
                _nodes("Silent nodes", "Their last scrape failed.", SILENT, "red"),
                _nodes("Unknown nodes", "Their agent cannot see enough to tell.", UNKNOWN, "purple"),
                _nodes("Nodes with warnings", "These can wait for working hours.", WARNING, "orange"),
                stat(
                    "GPUs not answering",
                    "Lost, hung or released, on nodes that answer.",
                    f"sum({_GPUS}{{{FLEET}}} - {_GPUS_UP}{{{FLEET}}})",
                    alarm="red",
                ),
                stat(
                    "Nodes",
                    "Every agent that Prometheus discovers and has heard from.",
                    f"sum({_NODES}{{{FLEET}}})",
                ),
            ],
            [problem_table(FLEET, hosts=True, height=12)],
            [
                table(
                    "Nodes that are not healthy",
                    "A silent node is here at once, before it counts as a problem.",
                    f"{STATUS}{{{FLEET}}} > 0",
                    {"host": "Node", "Value": Column("Status", words=STATUS_WORDS)},
                    sort="-Value",
                    empty="None",
                ),
                graph(
                    "Nodes affected, by check",
                    "A step shows when a shared cause began.",
                    "none",
                    {"{{check}}": f"count by (check) (group by ({HOST}, check) ({PROBLEM}{{{FLEET}}}))"},
                    stacked=True,
                    empty="No problems",
                ),
                table(
                    "Links below their expected bandwidth",
                    "PCIe links, NVLinks and cables. 0% is down.",
                    f"bottomk(500, {_WEAK_LINKS}{{{FLEET}}})",
                    {
                        "host": NODE_COLUMN,
                        "component": "Link",
                        "Value": Column("Of expected", "percentunit", 120),
                    },
                    sort="Value",
                    empty="None",
                ),
            ],
        ],
        "What may break next": [
            [
                worst_nodes(
                    "Hottest nodes",
                    "Each node's hottest GPU.",
                    _TEMPERATURE,
                    {"Value": Column("GPU", "celsius")},
                ),
                worst_nodes(
                    "Ports with most errors",
                    "All of a port's error counters, over 5 minutes.",
                    _PORT_ERRORS,
                    {"device": "Adapter", "port": Column("Port", width=70), "Value": _ERROR_RATE},
                    "None",
                ),
                worst_nodes(
                    "GPUs with most NVLink errors",
                    "All of a GPU's links, over 5 minutes, without symbol errors.",
                    _NVLINK_ERRORS,
                    {"gpu": "GPU", "Value": _ERROR_RATE},
                    "None",
                ),
            ],
            [
                graph(
                    "Xids in 5 minutes",
                    "13, 31, 43 and 45 usually come from applications.",
                    "short",
                    {"Xid {{xid}}": f"sum by (xid) ({_XIDS}{{{FLEET}}})"},
                    empty="No Xids",
                ),
                table(
                    "Driver versions",
                    "More than one means a rollout, or nodes that missed it.",
                    f"sum by (driver_version) ({_DRIVERS}{{{FLEET}}})",
                    {"driver_version": "Version", "Value": Column("Nodes", "none")},
                    sort="-Value",
                ),
                table(
                    "Adapter firmware",
                    "Adapters of one model should agree.",
                    f"sum by (model, firmware) ({_FIRMWARE}{{{FLEET}}})",
                    {"model": "Model", "firmware": "Firmware", "Value": Column("Adapters", "none")},
                    sort="model",
                ),
            ],
        ],
        "Load": [
            [
                graph(
                    "GPUs",
                    "Busy is the sum of their utilisation.",
                    "none",
                    {"answering": f"sum({_GPUS_UP}{{{FLEET}}})", "busy": f"sum({_BUSY}{{{FLEET}}})"},
                ),
                graph(
                    "GPU power",
                    "A sudden fall is a job that has stalled.",
                    "watt",
                    {"power": f"sum({_POWER}{{{FLEET}}})"},
                ),
                graph("RDMA traffic", "Sent by all ports.", "Bps", {"sent": f"sum({_SENT}{{{FLEET}}})"}),
            ]
        ],
    },
    rules=_RULES,
)
