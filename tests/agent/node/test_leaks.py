"""Leaks that the soak has found."""

import gc

from railwatch.agent.health.engine.counter_windows import CounterWindows
from railwatch.agent.metrics.node.changes import Counters
from support.nodes import stepped_node


def alive(kind):
    gc.collect()
    return sum(isinstance(each, kind) for each in gc.get_objects())


async def test_a_replaced_gpus_counters_go_with_it(tmp_path):
    async with stepped_node(tmp_path, "gb200") as node:
        counts = []
        for _ in range(3):
            node.simulation.heal("gpu-replaced:gpu1")
            node.simulation.inject("gpu-replaced:gpu1")
            before = node.snapshot.graph.vertex["gpu1"].uuid
            for _ in range(3):
                await node.step(60)
            assert node.snapshot.graph.vertex["gpu1"].uuid not in (before, None)
            node.scrape()
            counts.append((alive(CounterWindows), alive(Counters)))
    assert counts[0] == counts[2]
    assert all(counts[0])
