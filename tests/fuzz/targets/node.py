"""The files that an agent keeps or is handed, and the simulator's names for faults."""

import gzip
import json
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import msgspec

from fuzz.target import Target, as_file
from railwatch.agent.health.node import stored
from railwatch.agent.health.node.monitor import NodeMonitor
from railwatch.agent.health.thresholds import Thresholds
from railwatch.agent.node.hardware import replayed
from railwatch.agent.settings.node import Settings
from railwatch.agent.simulator import targets
from railwatch.agent.simulator.machines import MACHINES
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.collectors.common.errors import InputError
from support.topologies import simulated_readings

TESTS = Path(__file__).parents[2]
STATE = (TESTS / "agent/health/node/state-version-1.json").read_bytes()


def small_capture(**changes):
    """A real one, less the bulk that the collectors' own targets cover."""
    capture = json.loads(gzip.decompress((TESTS / "agent/node/capture-format-1.json.gz").read_bytes()))
    for tree in ("sysfs", "procfs"):
        capture[tree] = {part: dict(list(each.items())[:3]) for part, each in capture[tree].items()}
    capture["nvml"] = {"reads": [{"answers": {"": {"Count": 0}}}]}
    return json.dumps(capture | changes, indent=0).encode()


def fault(data):
    """Bytes reach a command's arguments as Python decodes them."""
    machine = list(MACHINES.values())[len(data) % len(MACHINES)]
    return machine, *targets.parse(machine, data.decode(errors="surrogateescape"))


def is_aimed_at_the_machine(parsed):
    machine, kind, names = parsed
    assert names
    assert set(names) <= set(targets.targets(machine, kind.target))


def replay(data):
    path = as_file(data)
    return replayed(path, Settings(), path.parent)


def has_a_date(hardware):
    datetime.fromtimestamp(hardware.clock.wall(), UTC)


@cache
def readings():
    return simulated_readings("roce-l40s")


def can_be_judged_against(state):
    """What loads must not fail the checks later, for they would fail at every sample."""
    monitor = NodeMonitor(Thresholds(), state)
    report, _ = monitor.assess(readings(), GraphBuilder().build(readings(), monitor.expected), 1.8e9, 0)
    msgspec.json.encode(report)
    stored.decode(stored.encode(monitor.stored))


TARGETS = [
    Target(
        "fault",
        fault,
        [b"gpu-lost:gpu3", b"xid-79:all", b"ib-slow:all", b"driver-hang", b"files-unreadable:numa"],
        (InputError,),
        is_aimed_at_the_machine,
    ),
    Target(
        "capture",
        replay,
        [small_capture(), gzip.compress(small_capture(), mtime=0), small_capture().decode().encode("utf-16")],
        (InputError,),
        has_a_date,
        regressions=[small_capture(time=1e300)],
    ),
    Target("state", stored.decode, [STATE], (InputError,), can_be_judged_against, examples=60),
]
