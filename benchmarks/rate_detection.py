"""How long each rate check takes to find its fault, at default settings, on a simulated DGX H100.

    python benchmarks/rate_detection.py

The clock is simulated. The faults begin just after a sample, once for each of the six samples in a minute,
since counters that stand still are read once a minute.
"""

import asyncio
import logging
import math
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.nodes import stepped_node

# Each has a device of its own, so that they can run together.
CHECKS = {
    "nvlink-errors:gpu1": "nvlink_errors",
    "pcie-replays:gpu3": "pcie_errors",
    "pcie-aer:mlx5_5": "pcie_errors",
    "thermal-slowdown:gpu6": "gpu_thermal_slowdown",
    "ib-errors:mlx5_0": "port_errors",
    "ib-flap:mlx5_4": "port_flapping",
    "ib-congested:mlx5_3": "port_congested",
}
INTERVAL, WARM_UP_SAMPLES, GIVE_UP_AFTER = 10, 8, 600


async def seconds_to_findings(folder: Path, samples_before: int) -> dict[str, float]:
    found: dict[str, float] = {}
    async with stepped_node(folder, simulation={"load": "busy"}) as node:
        for _ in range(samples_before):
            await node.step_in_turn(INTERVAL)
        for fault in CHECKS:
            node.simulation.inject(fault)
        for seconds in range(INTERVAL, GIVE_UP_AFTER, INTERVAL):
            raised = {
                (each.check, each.device) for each in (await node.step_in_turn(INTERVAL)).report.findings
            }
            now = {
                fault: seconds for fault, check in CHECKS.items() if (check, fault.split(":")[1]) in raised
            }
            found = now | found
            if len(found) == len(CHECKS):
                break
    return found


def main() -> None:
    logging.disable()
    runs = []
    for later in range(60 // INTERVAL):
        with tempfile.TemporaryDirectory() as folder:
            runs.append(asyncio.run(seconds_to_findings(Path(folder), WARM_UP_SAMPLES + later)))
    print(f"{'Fault (simulated)':24}{'Check':24}{'Best s':>8}{'Worst s':>8}")
    for fault, check in CHECKS.items():
        times = [run.get(fault, math.inf) for run in runs]
        print(f"{fault:24}{check:24}{min(times):8}{max(times):8}")


if __name__ == "__main__":
    main()
