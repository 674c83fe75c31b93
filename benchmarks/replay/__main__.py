"""Replay a year of faults under each placement policy. It is simulation: see docs/fleet-placement.md.

.venv/bin/python -m benchmarks.replay faults FAULT_TRACE.json
.venv/bin/python -m benchmarks.replay packing PHILLY_JOBS.csv
"""

import argparse
import functools
import re
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))
from . import packing, scenario
from .cluster import Cluster
from .policies import COMPARISONS, POLICIES

# Each result's heading, the unit that it is shown in, and its decimal places.
FAULT_COLUMNS = {
    "bandwidth": ("Delivered GB/s a host", 1, 1),
    "degraded": ("Thousand GPU-hours on degraded paths", 1000, 0),
    "misplaced": ("Of those, in jobs started on one", 1000, 0),
    "drained": ("Thousand GPU-hours kept idle", 1000, 0),
    "interrupted": ("Jobs interrupted", 1, 0),
    "wait": ("Mean wait, h", 1, 1),
    "turnaround": ("Mean time to finish, h", 1, 1),
}
PACKING_COLUMNS = {
    "bridged": ("2-GPU jobs on an NVLink pair, %", 0.01, 1),
    "one_socket": ("4-GPU jobs on one socket, %", 0.01, 1),
    "wait": ("Mean wait, s", 1, 1),
    "wait_whole": ("Mean wait of 8-GPU jobs, s", 1, 1),
}


def table(title, columns, rows, cell):
    """Markdown. Each row has a result for each seed."""
    print(f"| {title} |", " | ".join(heading for heading, _, _ in columns.values()), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name, results in rows:
        cells = [
            cell([each[key] / unit for each in results], places) for key, (_, unit, places) in columns.items()
        ]
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


def mean(values, places):
    return f"{statistics.mean(values):.{places}f}"


def mean_and_error(values, places):
    error = 2 * statistics.stdev(values) / len(values) ** 0.5
    return f"{statistics.mean(values):+.{places}f} ± {error:.{places}f}"


def replay_faults(options):
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    inputs = {
        seed: (scenario.faults(options.trace, seed), scenario.jobs(seed, options.load)) for seed in seeds
    }
    names = {policy: name for name, policy in POLICIES.items() if re.search(options.only, name)}

    @functools.cache
    def results(policy):
        return [Cluster(policy(), *inputs[seed]).run() for seed in seeds]

    def differences(ours, theirs):
        return [
            {key: a[key] - b[key] for key in a} for a, b in zip(results(ours), results(theirs), strict=True)
        ]

    table("Policy (simulated)", FAULT_COLUMNS, ((name, results(each)) for each, name in names.items()), mean)
    if len(seeds) > 1:
        print()
        pairs = [pair for pair in COMPARISONS if names.keys() >= set(pair)]
        rows = ((f"({names[a]}) - ({names[b]})", differences(a, b)) for a, b in pairs)
        table("Difference ± two standard errors", FAULT_COLUMNS, rows, mean_and_error)


def replay_packing(options):
    jobs = packing.read(options.trace)
    rows = ((name, [packing.run(policy(), jobs)]) for name, policy in packing.POLICIES.items())
    table("Policy (simulated)", PACKING_COLUMNS, rows, mean)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    faults = commands.add_parser("faults", help="jobs of many hosts, over the InfiniteHBD fault trace")
    faults.add_argument("--seeds", type=int, default=5)
    faults.add_argument("--first-seed", type=int, default=101, help="seeds below 100 are for tuning")
    faults.add_argument("--load", type=float, default=scenario.LOAD)
    faults.add_argument("--only", default="", metavar="REGEX", help="the policies whose names match")
    small = commands.add_parser("packing", help="the Philly jobs, within nodes")
    for command, replay in ((faults, replay_faults), (small, replay_packing)):
        command.add_argument("trace", type=Path)
        command.set_defaults(replay=replay)
    options = parser.parse_args()
    if not options.trace.is_file():
        parser.error(f"{options.trace} is not a file")
    options.replay(options)


if __name__ == "__main__":
    main()
