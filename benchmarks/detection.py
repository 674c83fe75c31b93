"""How long a hard fault takes to become a finding, at default settings, on a simulated DGX H100.

    python benchmarks/detection.py [--trials 8] [CASE...]

Each trial has a fresh agent, waits until its node is steady, and injects at a random moment of an interval,
while a long poll waits on /v1/findings. It fails if the node is critical before that.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from railwatch.agent.simulator.simulation import Simulation
from railwatch.collectors.common.pace import PERIOD

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.agents import command_for, refreshing, running_agent
from support.sysfs import add_virtual_functions


class Case(NamedTuple):
    fault: str
    slow_files: tuple[str, float] | None = None  # the start of their paths, and the seconds that each takes
    virtual_functions: int = 0  # of mlx5_0


PORT_DOWN = "ib-down:mlx5_0"
CASES = {
    "xid": Case("xid-95:gpu3"),
    "gpu-lost": Case("gpu-lost:gpu3"),
    "hca-firmware": Case("ib-firmware-dead:mlx5_0"),
    "port-down": Case(PORT_DOWN),
    "port-down-128-vfs-2ms": Case(PORT_DOWN, ("class/infiniband/", 0.002), virtual_functions=128),
    "port-down-all-20ms": Case(PORT_DOWN, ("class/infiniband/", 0.02)),
    "port-down-other-150ms": Case(PORT_DOWN, ("class/infiniband/mlx5_3/", 0.15)),
    "port-down-own-150ms": Case(PORT_DOWN, ("class/infiniband/mlx5_0/", 0.15)),
}
GIVE_UP_AFTER = 60
STEADY_AFTER = PERIOD + 15
STAGGER = 4  # seconds between the starts of trials, which overlap


def trial(case: Case, start_after: float, delay: float) -> float:
    time.sleep(start_after)
    with tempfile.TemporaryDirectory() as folder:
        return seconds_to_finding(case, STEADY_AFTER + delay, Path(folder))


def seconds_to_finding(case: Case, delay: float, folder: Path) -> float:
    with Simulation("dgx-h100", folder / "machine") as simulation, refreshing(simulation, 5):
        add_virtual_functions(simulation.sysfs_root, "mlx5_0", case.virtual_functions)
        with running_agent(folder, command=command_for(simulation, case.slow_files)) as agent:
            time.sleep(delay)
            response = agent.get("/v1/findings")
            if is_critical(response.body):
                sys.exit(f"critical before any fault: {response.body.decode()}")
            began = time.monotonic()
            simulation.inject(case.fault)
            while not is_critical(response.body):
                if time.monotonic() - began > GIVE_UP_AFTER:
                    sys.exit(f"{case.fault} raised no critical finding")
                response = agent.get("/v1/findings?wait=10s", If_None_Match=response.headers["ETag"])
            return time.monotonic() - began


def is_critical(findings: bytes) -> bool:
    return bool(json.loads(findings or "{}").get("status") == "critical")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=8)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="\n".join(CASES))
    arguments, delays = parser.parse_args(), random.Random(0)
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    print(f"{'Case (simulated)':24}{'Median s':>10}{'Worst s':>10}")
    for name in arguments.cases or CASES:
        with ProcessPoolExecutor(arguments.trials) as pool:
            trials = [
                pool.submit(trial, CASES[name], number * STAGGER, delays.uniform(0, 10))
                for number in range(arguments.trials)
            ]
        times = [each.result() for each in trials]
        print(f"{name:24}{statistics.median(times):10.2f}{max(times):10.2f}", flush=True)


if __name__ == "__main__":
    main()
