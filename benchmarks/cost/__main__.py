"""What the node agent costs on a simulated DGX H100 and GB200, beside node_exporter and any other exporter.

    .venv/bin/python -m benchmarks.cost [VARIANT ...] [--peer COMMAND] [--live]

All run at the same time, each agent on a machine of its own, so that all see the same noise.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from .meter import Target, scrape_all
from .variants import NODE_EXPORTER, VARIANTS, agent_target, peer_target

_WARM_UP_SCRAPES = 5  # in its first minute an agent reads everything in every sample
_GB200 = "gb200"
_HEADINGS = (
    *("", "CPU", "Ratio", "Stand-in CPU", "RSS MiB", "PSS MiB"),
    *("Field values in 10 s", "Series", "Scrape ms", "Ratio"),
)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "variants", nargs="*", metavar="VARIANT", help=f"all, or any of {', '.join(VARIANTS)}"
    )
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        metavar="COMMAND",
        help="also measure this exporter; {port}, {sysfs} and {procfs} are filled in",
    )
    parser.add_argument("--live", action="store_true", help="read this machine, not a simulated one")
    parser.add_argument("--scrapes", type=int, default=12, help="of each, after a warm-up (default 12)")
    parser.add_argument("--scrape-interval", type=float, default=15, metavar="SECONDS", help="(default 15)")
    arguments = parser.parse_args()
    wanted = VARIANTS if arguments.variants == ["all"] else arguments.variants
    if unknown := [name for name in wanted if name not in VARIANTS]:
        parser.error(f"there is no variant {unknown[0]}")
    if arguments.live and wanted:
        parser.error("the variants are simulated, so they do not go with --live")
    if arguments.scrapes < 1:
        parser.error("--scrapes must be at least 1")
    arguments.variants = ["default"] if arguments.live else list(dict.fromkeys(["default", _GB200, *wanted]))
    return arguments


class Cost(NamedTuple):
    cpu: float  # as a share of one core, without the stand-in's
    stand_in_cpu: float
    field_values: float  # in 10 s
    rss: float
    pss: float  # beside all the other programs
    scrape: float


def _measure(targets: list[Target], scrapes: int, interval: float) -> list[Cost]:
    scrape_all(targets, _WARM_UP_SCRAPES, interval)
    for target in targets:
        target.latencies.clear()
    began, before = time.monotonic(), [(*each.cpu_seconds(), each.field_values()) for each in targets]
    scrape_all(targets, scrapes, interval)
    elapsed, after = (
        time.monotonic() - began,
        [(*each.cpu_seconds(), each.field_values()) for each in targets],
    )
    costs = []
    for target, first, last in zip(targets, before, after, strict=True):
        whole, stand_in, fields = ((end - start) / elapsed for start, end in zip(first, last, strict=True))
        memory = target.mebibytes("rss"), target.mebibytes("pss")
        costs.append(
            Cost(whole - stand_in, stand_in, 10 * fields, *memory, statistics.median(target.latencies))
        )
    return costs


def _row(target: Target, cost: Cost, yardstick: Cost, pss: float) -> list[str]:
    simulated = target.simulation is not None
    return [
        target.name,
        f"{cost.cpu:.3%}",
        f"{cost.cpu / yardstick.cpu:.1f}",
        f"{cost.stand_in_cpu:.3%}" if simulated else "",
        f"{cost.rss:.1f}",
        f"{pss:.1f}",
        f"{cost.field_values:.0f}" if simulated else "",
        str(target.series),
        f"{cost.scrape * 1000:.2f}",
        f"{cost.scrape / yardstick.scrape:.2f}",
    ]


def main() -> None:
    arguments = _arguments()
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        folder, live = Path(scratch), arguments.live
        default, *others = arguments.variants
        agents = [stack.enter_context(agent_target(default, folder / default, live=live))]
        root = Path("/") if live else folder / default / "machine"
        with contextlib.ExitStack() as rest:
            agents += [rest.enter_context(agent_target(name, folder / name, live=live)) for name in others]
            commands = [(command, root) for command in (NODE_EXPORTER, *arguments.peer)]
            commands += [] if live else [(NODE_EXPORTER, folder / _GB200 / "machine")]
            peers = [
                rest.enter_context(peer_target(command, machine, folder / f"peer-{number}.log"))
                for number, (command, machine) in enumerate(commands)
            ]
            costs = _measure(agents + peers, arguments.scrapes, arguments.scrape_interval)
        # The agents map the same libraries, so each would have this much more of them if it ran alone.
        shared = agents[0].mebibytes("pss") - costs[0].pss
    if not live:
        peers[-1].name += f" {_GB200}"
    table = Table(*_HEADINGS, box=None)
    for number, (target, cost) in enumerate(zip(agents + peers, costs, strict=True)):
        yardstick = costs[-1 if target.name.endswith(f" {_GB200}") else len(agents)]
        table.add_row(*_row(target, cost, yardstick, cost.pss + shared * (number < len(agents))))
    console = Console(width=150)
    console.print(table)
    hardware = "This machine's" if live else "Simulated"
    console.print(f"{hardware} hardware. Ratios are against node_exporter on the same machine.")


if __name__ == "__main__":
    main()
