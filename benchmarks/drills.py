"""How long real kinds of fault take to be detected, to page and to move a job, on a simulated fleet.

    python benchmarks/drills.py [--trials 3] [--write]

Agents and the cluster service keep their default interval and thresholds. Prometheus scrapes and evaluates
every second, and Alertmanager has no group wait. Each fault gets a fresh host and a random delay.
--write puts the table in docs/drills.md. It exits 1 if a drill fails or a hard fault is too slow.
"""

import argparse
import json
import math
import random
import statistics
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from railwatch.agent.chaos import library
from railwatch.agent.chaos.fleet.plan import HOSTS_PER_LEAF, Plan, PlannedHost
from railwatch.agent.chaos.interrupts import run_until_interrupted
from railwatch.agent.chaos.monitoring import Setup
from railwatch.agent.chaos.outcome import DrillOutcome, Result, Stage
from railwatch.agent.chaos.runs import ScenarioRun
from railwatch.agent.chaos.scenario import Scenario, Seconds
from railwatch.agent.cli.terminal import start_logging
from railwatch.agent.settings.node import MachineSource, Service

REPOSITORY = Path(__file__).resolve().parents[1]
PAGE = REPOSITORY / "docs/drills.md"
TRACE = REPOSITORY.parent / "shared/data/traces/infinitehbd-fault-statistics.json"
MARK = "<!-- What follows is generated: run `python benchmarks/drills.py --write`. -->\n"

# By the trace's class and description.
SEEN = {
    ("GPU", "GPU DBE(Double Bit ECC) > Threshold"): "ecc-double-bit",
    ("GPU", "GPU device unknow error"): "gpu-unknown-error",
    ("Parameter Plane Cable", "Link Down"): "link-down",
    ("GPU", "GPU PCI link width low"): "gpu-pcie-narrow",
    ("GPU", "GPU xid Error"): "gpu-xid",
    ("NIC", "Rnic Gid Error"): "nic-bad-gid",
    ("NIC", "NIC Link Speed low"): "link-slow",
    ("GPU", "nvidia-smi Timeout"): "driver-hung",
    ("NIC", "NIC Lost"): "nic-lost",
    ("GPU", "GPU Lost"): "gpu-lost",
    ("GPU", "GPU P2P Bandwidth Low"): "nvlink-down",
    ("GPU", "GPU Temperature High"): "gpu-overheats",
    ("GPU", "GPU SBE(Single Bit ECC) > Threshold"): "ecc-single-bit",
    ("GPU", "GPU device not found"): "gpu-not-found",
    ("NIC", "NIC PCI link Width low"): "nic-pcie-narrow",
}
# Unexpected interruptions in 54 days on 16,384 H100s: "The Llama 3 Herd of Models", table 5.
LLAMA = (
    ("Faulty GPU", 148, "gpu-lost"),
    ("HBM3 memory", 72, "ecc-double-bit"),
    ("Network switch or cable", 35, "leaf-down"),
    ("GPU SRAM", 19, "sram-errors"),
    ("GPU system processor", 17, "gpu-hang"),
    ("NIC", 7, "nic-lost"),
    ("GPU thermal interface or sensor", 6, "gpu-overheats"),
)
HARD = ("gpu-lost", "ecc-double-bit", "gpu-xid", "link-down", "nic-lost")
LIMITS = {Stage.PAGED: 10.0, Stage.REROUTED: 3.0}
STAGES = (Stage.DETECTED, Stage.PAGED, Stage.REROUTED)
LONG = Seconds(240)

Times = dict[tuple[str, Stage], list[float]]


def without_deadlines(name: str, delay: float) -> Scenario:
    """Recovery, whose waiting times last minutes, is not waited for."""
    scenario = library.find(name)
    expect = scenario.expect
    parts = {stage.value: replace(getattr(expect, stage), within=LONG) for stage in STAGES}
    faults = tuple(replace(fault, at=Seconds(fault.at + delay)) for fault in scenario.faults)
    return replace(scenario, faults=faults, expect=replace(expect, **parts, cleared=None, watch=Seconds(0)))


def trial(names: list[str], rng: random.Random) -> list[DrillOutcome]:
    """The first leaf group is left to the drill that takes a whole leaf."""
    groups = 1 + math.ceil(len(names) / (HOSTS_PER_LEAF - 2))
    loads = ["busy"] * (HOSTS_PER_LEAF - 2) + ["idle"] * 2
    planned = tuple(
        PlannedHost(f"gpu{number:02}", load=load) for number, load in enumerate(loads * groups, 1)
    )
    hosts = (host.name for host in planned[HOSTS_PER_LEAF:] if host.load == "busy")
    scenarios = [without_deadlines(name, rng.uniform(0, Service.interval)) for name in names]
    placed = [each if each.scope == "fleet" else replace(each, host=next(hosts)) for each in scenarios]
    run = ScenarioRun(sorted(placed, key=lambda each: each.scope != "fleet"), 1, lambda *_: None)
    plan = Plan(planned, Service.interval, MachineSource.hang_timeout, thresholds=())
    if run_until_interrupted(run.simulated(plan, Setup(group_wait=0, shorten_silence=False))):
        sys.exit("interrupted")
    return run.outcomes()


def trace_counts() -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for level in json.loads(TRACE.read_text()).values():
        del level["LevelTotal"]
        for kind, described in level.items():  # a class can stand in several levels
            counts.update({(kind, text): count for text, count in described.items() if text != "ClassTotal"})
    return counts


def row(title: str, count: int, name: str, times: Times) -> str:
    check = next(iter(library.find(name).expect.detected.findings))
    figures = (
        f"{statistics.median(each):.1f} ({max(each):.1f})" if (each := times[name, stage]) else "-"
        for stage in STAGES
    )
    return f"| {title} | {count} | `{name}` | `{check}` | {' | '.join(figures)} |"


def tables(times: Times, trials: int) -> Iterator[str]:
    counts = trace_counts()
    head = "| Count | Scenario | Check | Detected | Paged | Placement |\n|---|---|---|---|---|---|---|"
    yield f"\nSimulated seconds from the fault: the median of {trials} trials, and the worst in brackets.\n"
    yield f"| Fault in the InfiniteHBD trace {head}"
    yield from (row(f"{key[0]}: {key[1]}", counts[key], name, times) for key, name in SEEN.items())
    yield f"\n| Cause in Llama 3's training {head}"
    yield from (row(title, count, name, times) for title, count, name in LLAMA)
    unseen: Counter[str] = Counter()
    for (kind, description), count in counts.items():
        if (kind, description) not in SEEN:
            unseen[f"{kind}: {description}" if kind == "GPU" else kind] += count
    total, seen = sum(counts.values()), sum(counts[key] for key in SEEN)
    yield f"\nThat is {seen} of the trace's {total} faults. The rest have no check:\n"
    yield ", ".join(f"{kind} ({count})" for kind, count in unseen.most_common()) + "."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=3)
    parser.add_argument("--write", action="store_true")
    options = parser.parse_args()
    start_logging("error", timestamps=False)
    if not TRACE.exists():
        sys.exit(f"the trace's statistics are not at {TRACE}")
    names = list(dict.fromkeys([*SEEN.values(), *(name for _, _, name in LLAMA)]))
    times: Times = defaultdict(list)
    failures = []
    for seed in range(options.trials):
        print(f"Trial {seed + 1} of {options.trials}", file=sys.stderr)
        for outcome in trial(names, random.Random(seed)):
            for verdict in outcome.verdicts:
                if verdict.result is Result.FAILED:
                    text = f"{outcome.scenario}: {verdict.stage}: {verdict.detail}"
                    print(text, file=sys.stderr)
                    # With no group wait, a port's page can outrun that of its switch.
                    raced = (outcome.scenario, verdict.stage) == ("leaf-down", Stage.PAGED)
                    if not raced or verdict.seconds is None:
                        failures.append(text)
                if verdict.seconds is not None:
                    times[outcome.scenario, verdict.stage].append(verdict.seconds)
    text = "\n".join(tables(times, options.trials)) + "\n"
    print(text)
    if options.write:
        PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + text)
    for stage, limit in LIMITS.items():
        worst, name = max((max(times[name, stage], default=LONG), name) for name in HARD)
        print(f"Hard faults, {stage}: at worst {worst:.1f} s ({name}), against {limit:g} s")
        if worst > limit:
            failures.append(f"{name}: {stage} too late")
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
