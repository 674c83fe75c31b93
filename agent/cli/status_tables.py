"""`railwatch status` for a person."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..common.dates import date
from ..health.finding import Status, worst_status
from ..node.status import GpuStatus, NodeSummary, PortStatus, WorkloadStatus
from ..snapshot import Origin
from ..topology.words import plural
from .findings_text import acknowledged_lines, readmission_lines
from .terminal import plain

if TYPE_CHECKING:
    from ..cluster.documents import Hosts, HostSummary

_GIB = 1 << 30
_UNBOUNDED_WIDTH = 400
_STYLES = {
    **dict.fromkeys(("ok", "active"), "green"),
    **dict.fromkeys(("stale", "unknown", "init", "armed", "released", "warning"), "yellow"),
    **dict.fromkeys(("failed", "lost", "hung", "down", "missing", "critical"), "bold red"),
    "absent": "dim",
}
_LATELY = 60.0
_ORIGINS = {Origin.LIVE: "", Origin.SIMULATED: " (simulated)", Origin.REPLAY: " (replay of a capture)"}


def _sampled(status: NodeSummary) -> str:
    if abs(time.time() - status.time) < _LATELY:
        return "sampled just now"
    return f"sampled {date(status.time)}"  # a capture


def _console() -> Console:
    return Console(highlight=False, width=None if sys.stdout.isatty() else _UNBOUNDED_WIDTH)


def print_hosts(fleet: "Hosts") -> None:
    console, counts = _console(), Counter(each.status for each in fleet.hosts)
    words = "".join(f", {count} {status}" for status, count in counts.most_common())
    console.print(plural(len(fleet.hosts), "host") + words + (" (simulated)" if fleet.simulated else ""))
    headings = ("Host", "State", "Findings", "Accepted", "Maintenance", "Workloads", "Notes")
    _print_table(console, headings, map(_host_row, fleet.hosts))


def _host_row(host: "HostSummary") -> Sequence[str]:
    planned = host.maintenance
    return (
        host.host,
        host.status,
        ", ".join([*([] if host.fresh else ["no agent answers"]), *host.checks]),
        ", ".join(dict.fromkeys(each.check for each in host.accepted)),
        f"{planned.source}: {planned.reason}" if planned else "",
        ", ".join(host.workloads),
        "; ".join(readmission_lines(host.readmission)),
    )


def print_status(status: NodeSummary, notes: Iterable[str] = ()) -> None:
    console = _console()
    facts = [
        *(f"{n} x {model}" for model, n in Counter(gpu.model for gpu in status.gpus if gpu.model).items()),
        *([f"driver {status.driver_version}"] if status.driver_version else []),
        "from the running agent" if status.from_agent else _sampled(status),
    ]
    title = Text(plain(status.host + _ORIGINS[status.origin]), "bold")
    console.print(Text.assemble(title, plain(": " + ", ".join(facts))))
    scope = "" if status.gpus else " (no GPU was found)"
    console.print(Text.assemble("Health: ", (status.health, _STYLES[status.health]), scope))
    for finding in status.findings:
        affects = f" It affects {', '.join(finding.workloads)}." if finding.workloads else ""
        summary = finding.summary.rstrip(".")
        text = plain(f" {finding.check} on {finding.component}: {summary}.{affects} {finding.action}")
        console.print(Padding.indent(Text.assemble((finding.severity, _STYLES[finding.severity]), text), 2))
    for line in (*acknowledged_lines(status.maintenance, status.accepted), *notes):
        console.print(Padding.indent(Text(plain(line)), 2))
    for blind_spot in status.blind_spots:
        console.print(Padding.indent(Text(plain(f"not checked: {blind_spot}")), 2))
    tables = {
        ("GPU", "State", "Busy", "Memory", "Temp", "Power", "NVLink", "PCIe", "NUMA", "Rail", "Notes"): map(
            _gpu_row, status.gpus
        ),
        ("Port", "State", "Rate", "Layer", "Role", "Interfaces", "Notes"): [
            *map(_port_row, status.ports),
            *((name, "skipped", "", "", "", "", why) for name, why in status.skipped_adapters.items()),
        ],
        ("Workload", "Scheduler", "User", "Devices", "Memory", "Adapters"): map(
            _workload_row, status.workloads
        ),
        ("Collector", "State", "Notes"): [
            (each.name, each.state, each.detail or (_unavailable(status) if each.name == "nvml" else ""))
            for each in status.collectors
        ]
        + [(f"  {each.source}", each.state, each.detail) for each in status.workload_sources],
    }
    for headings, rows in tables.items():
        _print_table(console, headings, rows)
    _print_privileges(console, status)


def _print_privileges(console: Console, status: NodeSummary) -> None:
    if not (privileges := status.privileges):
        return
    who = f"{'The agent' if status.from_agent else 'This command'} runs as uid {privileges.uid}"
    console.print()
    console.print(Text(f"{who} and lacks {'these privileges:' if privileges.lacks else 'no privilege.'}"))
    for missing in privileges.lacks:
        text = plain(f": needs {missing.needs}. Cost: {missing.costs}.")
        console.print(Padding.indent(Text.assemble((plain(missing.name), "yellow"), text), 2))
    if not status.from_agent:
        remedy = (
            " To query one, run this as root, or as its user with its --state-dir." if privileges.uid else ""
        )
        console.print(Text(f"No running agent was queried; an agent may have different privileges.{remedy}"))


def _print_table(console: Console, headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """The second column is a state. A column with nothing in it is left out."""
    cells = [[Text(plain(cell)) for cell in row] for row in rows]
    used = [index for index in range(len(headings)) if any(row[index] for row in cells)]
    if not used:
        return
    table = Table(*(headings[index] for index in used), box=None, pad_edge=False, header_style="bold")
    for column in table.columns:
        column.overflow = "fold"
    for row in cells:
        row[1].stylize(_STYLES.get(row[1].plain, ""))
        table.add_row(*(row[index] for index in used))
    console.print()
    console.print(table)


def _shown(value: float | None, layout: str, scale: float = 1) -> str:
    return "" if value is None else layout.format(value * scale)


def _state(part: GpuStatus | PortStatus) -> str:
    """A part that answers, or has a link, may still have a finding."""
    if part.findings and part.state in ("ok", "active"):
        return worst_status(map(Status, part.findings.values()))
    return part.state


def _gpu_row(gpu: GpuStatus) -> Sequence[str]:
    profiles = ", ".join(f"{n} x {profile}" for profile, n in Counter(gpu.mig_profiles).items())
    return (
        gpu.id,
        _state(gpu),
        _shown(gpu.utilization, "{:.0%}"),
        _shown(gpu.memory_used, "{:.0f}/", 1 / _GIB) + _shown(gpu.memory_total, "{:.0f} GiB", 1 / _GIB),
        _shown(gpu.temperature, "{:.0f} C"),
        _shown(gpu.power, "{:.0f} W"),
        f"{gpu.nvlinks_up}/{gpu.nvlinks}" if gpu.nvlinks else "",
        _shown(gpu.pcie_generation, "Gen{} ") + _shown(gpu.pcie_lanes, "x{}"),
        _shown(gpu.numa_node, "{}"),
        " ".join(gpu.adapters),
        "; ".join(filter(None, (*gpu.findings, gpu.detail or (profiles and f"MIG: {profiles}")))),
    )


def _port_row(port: PortStatus) -> Sequence[str]:
    linked = port.physical_state in ("link_up", None)
    rate = [_shown(port.bandwidth, "{:g} Gb/s", 8e-9), _shown(port.lanes, "{}x"), port.speed]
    notes = ["" if linked else port.physical_state, *(f"{name} is saturated" for name in port.saturated)]
    return (
        f"{port.device}/{port.port}",
        _state(port),
        " ".join(filter(None, rate)) if linked else "",
        port.link_layer or "",
        port.role or "",
        " ".join(port.interfaces),
        "; ".join(filter(None, (*port.findings, *notes))),
    )


def _workload_row(workload: WorkloadStatus) -> Sequence[str]:
    return (
        workload.id,
        workload.scheduler,
        workload.user or "",
        " ".join(workload.devices),
        _shown(workload.memory, "{:.0f} GiB", 1 / _GIB),
        " ".join(workload.adapters),
    )


def _unavailable(status: NodeSummary) -> str:
    fields: dict[str, set[str]] = {}
    for gpu in status.gpus:
        for field, reason in gpu.unavailable.items():
            fields.setdefault(reason.replace("_", " "), set()).add(field)
    return "; ".join(f"{reason}: {', '.join(sorted(names))}" for reason, names in sorted(fields.items()))
