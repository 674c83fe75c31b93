from msgspec.structs import replace

from railwatch.agent.topology.graph import Load
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.load import loads
from railwatch.collectors.readings.gpu import Activity
from support.topologies import simulated_readings


def counted(readings, count, time, activity=None, total=None):
    """Every link has sent `count` bytes and received twice that."""
    counters = {"transmit_bytes": count, "receive_bytes": count and 2 * count}
    gpus = [
        replace(
            gpu,
            sample=replace(
                gpu.sample,
                nvlinks=tuple(replace(link, **counters) for link in gpu.sample.nvlinks),
                nvlink_transmit_bytes=total,
                nvlink_receive_bytes=total,
                activity=activity or Activity(),
            ),
        )
        for gpu in readings.gpus.devices
    ]
    adapters = [
        replace(a, ports=tuple(replace(p, **counters, counters_time=time) for p in a.ports))
        for a in readings.rdma.adapters
    ]
    return replace(
        readings,
        gpus=replace(readings.gpus, devices=tuple(gpus)),
        rdma=replace(readings.rdma, adapters=tuple(adapters)),
    )


def load_between(before, after, activity=None, seconds=10, port_seconds=10):
    readings = simulated_readings("dgx-h100")
    graph = GraphBuilder().build(readings)
    return loads(
        graph, counted(readings, before, 0), counted(readings, after, port_seconds, activity), seconds
    )


def test_rates_come_from_counters():
    found = load_between(1000, 2000, Activity(pcie_transmit=7.0, pcie_receive=9.0))
    assert found["nvlink:gpu0-nvswitch1"] == Load(5 * 100, 5 * 200)
    assert found["cable:mlx5_0/1"] == Load(100, 200)
    assert found["pcie:mlx5_0"] == Load(200, 100, estimated=True)
    assert found["pcie:gpu0"] == Load(7, 9)


def test_a_gpus_total_is_shared_out_where_links_have_no_counters():
    found = load_between(None, None, Activity(nvlink_transmit=180.0, nvlink_receive=36.0))
    assert found["nvlink:gpu0-nvswitch0"] == Load(40, 8, estimated=True)


def test_a_gpus_counted_total_is_shared_out_too():
    readings = simulated_readings("dgx-a100")
    before, after = counted(readings, None, 0, total=0), counted(readings, None, 10, total=600)
    found = loads(GraphBuilder().build(readings), before, after, 10)
    assert found["nvlink:gpu0-nvswitch0"] == Load(10, 10, estimated=True)


def test_a_counter_that_restarted_or_a_clock_that_stood_still_gives_no_rate():
    assert load_between(2000, 1000) == {}
    assert load_between(1000, 2000, seconds=0) == {}


def test_a_slow_adapters_rate_is_over_the_time_between_its_own_reads():
    assert load_between(1000, 2000, port_seconds=20)["cable:mlx5_0/1"] == Load(50, 100)
    assert "cable:mlx5_0/1" not in load_between(1000, 1000, port_seconds=0)
