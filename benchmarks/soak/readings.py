"""What is measured after each round, and what counts as flat."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

WORKER_SOCKET = "worker.sock"


class Reading(NamedTuple):
    figures: dict[str, float]
    workers: frozenset[int]  # their pids
    types: Counter[str]  # of the objects that the agent's garbage collector tracks


class Measure(NamedTuple):
    heading: str
    allowance: float  # how far it may end above the warm-up's highest
    decimals: int = 0
    of_worker: bool = False


MEASURES = {
    # It swings by 3 MiB with no change in the objects, whose count is the finer measure.
    "agent_memory": Measure("Agent MiB", 6, decimals=1),
    "objects": Measure("Objects", 4000),
    # Which files are kept open depends on the faults that have been seen, and nothing else may vary so.
    "sysfs_descriptors": Measure("Sysfs files", 200),
    "descriptors": Measure("Other files", 1),
    "threads": Measure("Threads", 1),
    "tasks": Measure("Tasks", 2),
    "children": Measure("Children", 0),
    "worker_memory": Measure("Worker MiB", 2, decimals=1, of_worker=True),
    "worker_heap": Measure("W. heap KiB", 200, of_worker=True),
    "stand_in_heap": Measure("Stand-in KiB", math.inf, of_worker=True),
    "worker_descriptors": Measure("W. files", 0, of_worker=True),
    "worker_threads": Measure("W. threads", 0, of_worker=True),
    "series": Measure("Series", 40),
    "state": Measure("State KiB", 2, decimals=1),
    "history": Measure("History KiB", math.inf),  # it is meant to grow, up to a limit of its own
}


def growths(readings: Sequence[Reading]) -> Iterator[str]:
    """A worker is held to the rounds of its own life, and has as long a warm-up as the agent."""
    of_last_worker = [reading for reading in readings if reading.workers == readings[-1].workers]
    if len(of_last_worker) < 2:
        yield "the worker was replaced in the last round, so its growth is unknown"
    for name, measure in MEASURES.items():
        relevant = of_last_worker if measure.of_worker else readings
        values = [reading.figures[name] for reading in relevant]
        warm = max(values[: min(_warm_up(readings), max(len(values) - 1, 1))])
        if values[-1] > warm + measure.allowance:
            digits = measure.decimals
            yield f"{measure.heading} grew from {warm:,.{digits}f} to {values[-1]:,.{digits}f}"


def grown_types(readings: Sequence[Reading]) -> str:
    """Where to begin looking for a leak."""
    grown = readings[-1].types - readings[_warm_up(readings) - 1].types
    return ", ".join(f"{name} +{count:,}" for name, count in grown.most_common(6))


def _warm_up(readings: Sequence[Reading]) -> int:
    return max(len(readings) // 5, 1)
