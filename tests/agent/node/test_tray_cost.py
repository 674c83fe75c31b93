"""A switchdev tray has 288 ports, nearly all representors, and must not cost what they would."""

import dataclasses

from railwatch.agent.metrics.model import collect
from railwatch.agent.metrics.text import Renderer
from railwatch.agent.node.hardware import live
from railwatch.agent.node.node import Node
from railwatch.agent.node.outputs import served_metrics
from railwatch.agent.settings.node import COLLECTORS
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.infiniband.collector import InfinibandCollector
from support.nodes import settings_of
from support.sysfs import Sysfs, captured

INTERVAL = 10


def reads(root):
    """Of the first sample, and of one interval with its watch every second."""
    sysfs, clock = Sysfs(root), ManualClock()
    collector = InfinibandCollector(sysfs, clock)
    collector.read()
    first = len(sysfs.take_asked())
    for _ in range(INTERVAL):
        clock.advance(1)
        collector.probe()
    collector.read()
    return first, len(sysfs.take_asked())


async def series(root):
    off = [name for name in COLLECTORS if name not in ("infiniband", "pcie", "numa")]
    settings = settings_of(sysfs_root=str(root), disable_collector=off)
    async with Node(dataclasses.replace(live(settings), clock=ManualClock())) as node:
        text = Renderer().render(collect(served_metrics(settings), await node.sample()), openmetrics=False)
    return sum(not line.startswith(b"#") for line in text.splitlines())


async def test_the_switchdev_tray_costs_at_most_twice_the_infiniband_one(tmp_path):
    roots = [captured(f"gb300-{kind}-tray", tmp_path / kind) for kind in ("ib", "roce")]
    infiniband, switchdev = [(*reads(root), await series(root)) for root in roots]
    print(f"first reads, reads an interval, series: InfiniBand {infiniband}, switchdev {switchdev}")
    assert all(ours <= 2 * theirs for ours, theirs in zip(switchdev, infiniband, strict=True))
