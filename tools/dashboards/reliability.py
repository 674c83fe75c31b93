"""What has failed in the last 30 days, from the cluster service's history."""

from .board import FLEET, Board, deduplicated
from .panels import Column, graph, stat, table
from .problems import NODE_COLUMN


def _incidents(kind: str) -> str:
    return deduplicated("history_incidents", "check, kind", f'kind=~"{kind}"')


_OUT = deduplicated("history_out_of_service_seconds", "check")
_HELD = deduplicated("history_held_gpu_seconds", "check")
_HOURS = Column("Hours", "short")
_INCIDENTS = Column("Incidents", "none")

BOARD = Board(
    "reliability",
    "Reliability",
    "The last 30 days, from the cluster service. `railwatch history` has the incidents themselves.",
    {
        "The last 30 days": [
            [
                stat(
                    "Critical incidents", "Not counting excused incidents.", f"sum({_incidents('critical')})"
                ),
                stat("Warnings", "Not counting excused incidents.", f"sum({_incidents('warning')})"),
                stat(
                    "Excused incidents",
                    "Shared events, planned work, drills, and findings about jobs.",
                    f"sum({_incidents('excused')})",
                ),
                stat(
                    "Node-hours out of service",
                    "Under a critical incident. Overlapping ones count once.",
                    f"sum({_OUT}) / 3600",
                    "short",
                ),
                stat(
                    "GPU-hours held under a fault",
                    "By the jobs that a critical incident names, on its node.",
                    f"sum({_HELD}) / 3600",
                    "short",
                ),
                stat(
                    "Replicas not saving",
                    "Their disk is full or failing, so their history is in memory alone.",
                    f"sum(1 - railwatch_cluster_history_saved{{{FLEET}}})",
                    alarm="orange",
                ),
            ],
            [
                graph(
                    "Critical incidents, by check",
                    "Each point covers the 30 days before it, so a rising line is a fleet that gets worse.",
                    "none",
                    {"{{check}}": f"sum by (check) ({_incidents('critical')}) > 0"},
                    stacked=True,
                    empty="None",
                ),
                table(
                    "Time out of service, by check",
                    "It goes to the check that began each outage.",
                    f"sum by (check) ({_OUT}) / 3600 > 0",
                    {"check": "Check", "Value": _HOURS},
                    sort="-Value",
                    empty="None",
                ),
            ],
        ],
        "What fails most": [
            [
                table(
                    "Nodes, by time out of service",
                    "The 100 with the most.",
                    f"{deduplicated('history_host_out_of_service_seconds', 'host')} / 3600 > 0",
                    {"host": NODE_COLUMN, "Value": _HOURS},
                    sort="-Value",
                    empty="None",
                    height=12,
                ),
                table(
                    "Nodes, by critical incidents",
                    "Among the same 100.",
                    f"{deduplicated('history_host_critical_incidents', 'host')} > 0",
                    {"host": NODE_COLUMN, "Value": _INCIDENTS},
                    sort="-Value",
                    empty="None",
                    height=12,
                ),
                table(
                    "Parts, by incidents",
                    "A part is followed from node to node, and shown where it last failed.",
                    deduplicated("history_part_incidents", "part, host, device"),
                    {"part": "Serial", "host": NODE_COLUMN, "device": "Device", "Value": _INCIDENTS},
                    sort="-Value",
                    empty="None",
                    height=12,
                ),
            ]
        ],
    },
    span="30d",
)
