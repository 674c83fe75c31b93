"""32 hosts of 8 rails on ibsim, under the real opensm, ibnetdiscover, ibqueryerrors and smpquery."""

import re

import pytest
from msgspec.structs import replace

from railwatch.agent.topology.cluster.model import Level
from railwatch.agent.topology.cluster.read import read_scan
from railwatch.agent.topology.graph import State
from railwatch.collectors.common import program
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.fabric import diags
from railwatch.collectors.neighbours.collector import NeighbourCollector
from railwatch.collectors.readings.neighbours import Neighbour
from railwatch.collectors.readings.rdma import PORT_ACTIVE, PORT_DOWN, Adapter, Port, Rdma
from support.fabric_watch import Watch
from support.ibsim import reference_fabric, running_subnet
from support.waiting import eventually

AUTO = diags.Subnet()
HDR = 25e9
LEAF = "switch:0002c90400000120"  # leaf-su1-r2
UPLINK = "link:0002c90400000120/19-0002c90500000010/21"  # its first cable to spine-1
GROUPS = [[f"gpu{host:03}" for host in range(first, first + 16)] for first in (0, 16)]


@pytest.fixture
def subnet(tmp_path, monkeypatch):
    with running_subnet(tmp_path, reference_fabric(), host="gpu017") as subnet:
        monkeypatch.setenv("PATH", subnet.path)
        yield subnet


async def scanned(watch):
    """The findings a minute after a scan."""
    found = await diags.discover(AUTO)
    watch.update_scan("scan", replace(read_scan(found.output, "scan"), complete=not found.problem))
    watch.monitor.update_scan("scan", found.problem, watch.clock.monotonic())
    return watch.after(59)


def groups(fabric):
    return {name: host.levels for name, host in fabric.hosts.items()}


@pytest.fixture
async def watch(subnet):
    watch = Watch()
    assert await scanned(watch) == []
    watch.healthy = groups(watch.fabric)
    return watch


async def test_the_graph_equals_the_cabling(watch):
    fabric = watch.fabric
    name = {switch.id: switch.name for switch in fabric.switches.values()}
    assert {
        (host.name, cable.adapter, cable.rail, name[cable.target], cable.target_port)
        for host in fabric.hosts.values()
        for cable in host.cables
    } == {
        (f"gpu{host:03}", f"mlx5_{rail}", rail, f"leaf-su{host // 16}-r{rail}", str(host % 16 + 1))
        for host in range(32)
        for rail in range(8)
    }
    assert {
        (name[e.source], e.source_port, name[e.target], e.target_port) for e in fabric.links.values()
    } == {
        (f"leaf-su{leaf // 8}-r{leaf % 8}", str(16 + 2 * spine + k), f"spine-{spine}", str(2 * leaf + k))
        for leaf in range(16)
        for spine in range(8)
        for k in (1, 2)
    }
    assert {(cable.state, cable.bandwidth) for cable in fabric.cables()} == {(State.UP, HDR)}
    assert {(switch.name[:4], switch.tier) for switch in fabric.switches.values()} == {
        ("leaf", 1),
        ("spin", 2),
    }
    assert [list(group.hosts) for group in fabric.groups_at(Level.LEAF)] == GROUPS
    assert not fabric.unclaimed


async def test_the_simulator_prints_what_ibnetdiscover_finds(subnet):
    subnet.unlink("leaf-su1-r2")
    subnet.swap(("gpu003 mlx5_1", 1), ("gpu020 mlx5_4", 1))
    subnet.fabric.kill("leaf-su1-r2")
    subnet.fabric.swap(("gpu003 mlx5_1", 1), ("gpu020 mlx5_4", 1))

    def cables(text):  # LIDs are the subnet manager's to give
        return sorted(re.sub(r"lid \d+|\s", "", line) for line in text.splitlines() if line.startswith("["))

    assert cables(subnet.fabric.ibnetdiscover()) == cables(subnet.tool("ibnetdiscover"))


FAULTS = {
    "pulled host cable": (
        lambda subnet: subnet.unlink("gpu017 mlx5_2", 1),
        [("cable_down", "cable:gpu017/mlx5_2/1")],
        "gpu017 mlx5_2/1 to leaf-su1-r2 port 2 is down",
    ),
    "pulled uplink": (
        lambda subnet: subnet.unlink("leaf-su1-r2", 19),
        [("uplink_down", UPLINK)],
        "leaf-su1-r2 port 19 to spine-1 port 21 is down",
    ),
    "dead leaf": (
        lambda subnet: subnet.unlink("leaf-su1-r2"),
        [("switch_down", LEAF)],
        "leaf-su1-r2 is down, with 16 hosts on it",
    ),
    "dead spine": (
        lambda subnet: subnet.unlink("spine-1"),
        [("switch_down", "switch:0002c90500000010")],
        "spine-1 is down",
    ),
    "cables swapped between rails": (
        lambda subnet: subnet.swap(("gpu017 mlx5_2", 1), ("gpu017 mlx5_3", 1)),
        [("cable_wrong_rail", "cable:gpu017/mlx5_2/1"), ("cable_wrong_rail", "cable:gpu017/mlx5_3/1")],
        "gpu017 mlx5_2/1 to leaf-su1-r3 port 2 belongs on leaf-su1-r2",
    ),
    "cables swapped between groups": (
        lambda subnet: subnet.swap(("gpu003 mlx5_2", 1), ("gpu017 mlx5_2", 1)),
        [("cable_wrong_leaf", "cable:gpu003/mlx5_2/1"), ("cable_wrong_leaf", "cable:gpu017/mlx5_2/1")],
        "gpu003 mlx5_2/1 to leaf-su1-r2 port 2 belongs on leaf-su0-r2",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_gives_its_finding_and_leaves_the_groups(subnet, watch, fault):
    inject, findings, summary = FAULTS[fault]
    inject(subnet)
    assert await scanned(watch) == findings
    assert watch.findings[0].summary == summary
    assert all(watch.fabric.part(component).findings == (check,) for check, component in findings)
    assert groups(watch.fabric) == watch.healthy


async def test_a_leaf_that_comes_back_clears_its_finding(subnet, watch):
    subnet.unlink("leaf-su1-r2")
    assert await scanned(watch) == [("switch_down", LEAF)]
    assert {(each.host, each.device) for each in watch.last.stranded} == {(h, "mlx5_2") for h in GROUPS[1]}
    subnet.relink("leaf-su1-r2")
    assert await scanned(watch) == [("switch_down", LEAF)]
    assert watch.after(121) == []
    assert {cable.state for cable in watch.fabric.cables()} == {State.UP}


async def test_1x_links_are_found_also_by_a_service_that_never_saw_them_well(watch, tmp_path, monkeypatch):
    fabric = reference_fabric()  # ibsim cannot retrain a link while it runs
    fabric.narrow(("leaf-su1-r2", 19))
    fabric.narrow(("gpu005 mlx5_7", 1))
    with running_subnet(tmp_path / "narrow", fabric) as narrow:
        monkeypatch.setenv("PATH", narrow.path)
        for each in (watch, Watch()):
            assert await scanned(each) == [("uplink_slow", UPLINK), ("cable_slow", "cable:gpu005/mlx5_7/1")]
            assert each.findings[0].summary.endswith("port 21 runs at 50 Gb/s (1x), expected 200 Gb/s")
            assert groups(each.fabric) == watch.healthy


async def test_an_incomplete_scan_is_not_lost_hardware(subnet, watch):
    subnet.drop_queries("leaf-su1-r2")
    assert await scanned(watch) == []
    assert watch.fabric.switches[LEAF].state is State.UNKNOWN
    assert await scanned(watch) == [("scan_failing", "scan:scan")]
    assert "bad status 110" in watch.findings[0].summary
    assert (await diags.read_counters(AUTO)).problem
    assert groups(watch.fabric) == watch.healthy
    subnet.drop_queries("leaf-su1-r2", 0)
    assert await scanned(watch) == []


async def test_a_scanner_whose_own_cable_is_out_fails(subnet):
    subnet.unlink("gpu017 mlx5_4", 1)
    with pytest.raises(CollectorError, match="ibnetdiscover"):
        await diags.discover(diags.Subnet("mlx5_4", 1))
    assert not (await diags.discover(diags.Subnet("mlx5_5", 1))).problem


async def test_switch_counters_give_load_errors_and_congestion(subnet, watch):
    async def read():
        watch.update_counters(counters := await diags.read_counters(AUTO))
        return counters, watch.after(60)

    counters, findings = await read()
    assert (len(counters.ports), counters.problem, findings) == (24 * 32, "", [])
    for minute in range(1, 7):
        subnet.set_counter("leaf-su1-r2", 19, "PortCountersExtended.PortXmitData", minute * 150_000_000_000)
        subnet.set_counter("spine-1", 21, "PortCountersExtended.PortRcvData", minute * 150_000_000_000)
        subnet.set_counter("spine-1", 21, "PortCounters.SymbolErrorCounter", minute * 500)
        subnet.set_counter("leaf-su1-r2", 20, "PortCounters.PortXmitWait", minute * 100_000_000)
        counters, findings = await read()
    assert findings == [("switch_congested", LEAF), ("uplink_errors", UPLINK)]
    assert watch.monitor.loads[UPLINK].transmit == pytest.approx(10e9, rel=1e-3)
    assert watch.monitor.loads[UPLINK].receive < 1e6
    by_perfquery = subnet.tool("perfquery", watch.fabric.switches["switch:0002c90500000010"].lid, 21)
    assert re.search(r"SymbolErrorCounter:\.+3000\n", by_perfquery)
    assert counters.ports["0002c90500000010", "21"].counters == {"symbol_error": 3000}


async def test_an_agent_asks_its_own_leaves(subnet):
    def host(down=None, drops=0):
        return Rdma(
            tuple(
                Adapter(f"mlx5_{rail}", ports=(Port(1, state, link_layer="InfiniBand", counters=counters),))
                for rail in range(8)
                for state in [PORT_DOWN if rail == down else PORT_ACTIVE]
                for counters in [{"link_downed": drops * (rail in (2, 3))}]
            )
        )

    async def leaves(wanted):
        async def has_them():
            try:
                return (await collector.read()).ports == wanted
            except CollectorError:
                return False

        await eventually(has_them)

    rdma = host()
    collector = NeighbourCollector(lambda: rdma, program.run, ManualClock())
    cabled = {f"mlx5_{r}/1": Neighbour(f"0002c904000001{r}0", f"leaf-su1-r{r}", "2") for r in range(8)}
    await leaves(cabled)

    subnet.unlink("gpu017 mlx5_2", 1)
    rdma = host(down=2)
    await leaves(cabled)

    subnet.relink("gpu017 mlx5_2", 1)
    subnet.swap(("gpu017 mlx5_2", 1), ("gpu017 mlx5_3", 1))
    rdma = host(drops=1)
    await leaves(cabled | {"mlx5_2/1": cabled["mlx5_3/1"], "mlx5_3/1": cabled["mlx5_2/1"]})
    await collector.close()
