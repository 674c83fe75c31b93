"""What is broken, shown in the same way for the fleet and for a node."""

from ..rules import PROBLEM
from .board import FLEET
from .panels import Column, Panel, Words, table

STATUS = "host:railwatch_health:status"
OK, WARNING, CRITICAL, UNKNOWN, SILENT = range(5)
STATUS_WORDS: Words = {
    OK: ("Healthy", "green"),
    WARNING: ("Warning", "orange"),
    CRITICAL: ("Critical", "red"),
    UNKNOWN: ("Unknown", "purple"),
    SILENT: ("Silent", "red"),
}
NODE_COLUMN = Column("Node", width=160)


def worst_nodes(
    title: str, about: str, metric: str, columns: dict[str, Column | str], empty: str = "No data"
) -> Panel:
    expr = f"topk(20, {metric}{{{FLEET}}})"
    return table(title, about, expr, {"host": NODE_COLUMN, **columns}, sort="-Value", empty=empty)


def problem_table(scope: str, *, hosts: bool, height: int) -> Panel:
    columns = {
        "severity": Column(
            "Severity", width=100, words={"critical": ("critical", "red"), "warning": ("warning", "orange")}
        ),
        **({"host": NODE_COLUMN} if hosts else {}),
        "component": Column("Component", width=170),
        "Value": Column("For", "dtdurations", 110),
        "summary": Column("Summary", wraps=True),
        "workloads": Column("Affected jobs", width=180, wraps=True),
        "action": Column("Action", wraps=True),
        "check": Column("Check", width=190),
    }
    return table(
        "Open problems",
        "Every finding and unreachable node, as the alerts see them. A silent node keeps its last findings.",
        f"sort(time() - {PROBLEM}{{{scope}}})",
        columns,
        sort="severity",
        empty="No open problems",
        height=height,
    )
