"""State and memory: what a fault does to the fabric, and what it costs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.agent.topology.cluster.marking import Marker
from railwatch.agent.topology.cluster.model import (
    Declaration,
    Level,
    Miswiring,
    Scan,
    ScannedPort,
    host_of,
)
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.agent.topology.graph import Mark, PeerVertex, Role, State
from support.cabling import fabric_of, guid, levels, members, scan_of
from support.fleets import Fleet
from support.topologies import simulated_graph


def troubles(fabric):
    parts = (*fabric.switches.values(), *fabric.cables())
    return {part.id: part.state for part in parts if part.state is not State.UP}


def agents_only(fleet):
    tracker = FabricTracker()
    for host, graph in fleet.graphs().items():
        tracker.update_host(host, graph)
    return tracker


def without(graph, adapter):
    return replace(
        graph,
        nodes=tuple(v for v in graph.nodes if v.id.partition("/")[0] != adapter),
        edges=tuple(e for e in graph.edges if e.source.partition("/")[0] != adapter),
    )


def test_the_fabric_equals_the_cabling():
    fleet = Fleet(32)
    fabric = fleet.fabric()
    assert members(fabric) == fleet.groups
    assert troubles(fabric) == {}
    for name, host in fabric.hosts.items():
        assert [(c.rail, c.adapter, c.target) for c in host.compute_cables] == [
            (rail, adapter, fleet.leaf_of(name, rail)) for rail, adapter in enumerate(fleet.adapters)
        ]
    leaf, spine = fabric.switches[fleet.leaf(1, 3)], fabric.switches[fleet.spine(0)]
    assert (leaf.tier, leaf.rails, leaf.group, leaf.oversubscription) == (1, (3,), "leaf-gpu016", 1)
    assert (spine.tier, spine.group, spine.oversubscription) == (2, "spine-compute", None)
    assert {link.id for link in fabric.uplinks(leaf.id)} == set(fleet.uplinks(leaf.id))
    assert fabric.uplinks(spine.id) == []
    assert fabric.simulated


def test_a_pulled_cable_stays_as_down_and_comes_back():
    fleet = Fleet(8, per_leaf=4)
    tracker = fleet.tracker()
    healthy = tracker.fabric()
    link = fleet.uplinks(fleet.leaf(0, 0))[3]
    fabric = fleet.feed(tracker, fleet.pull_cable("gpu001", 2) + fleet.pull_uplink(link)).fabric()
    assert troubles(fabric) == {fleet.cable("gpu001", 2): State.DOWN, link: State.DOWN}
    for name in troubles(fabric):
        part = fabric.part(name)
        assert (part.bandwidth, part.expected_bandwidth, part.target) == (0, 50e9, healthy.part(name).target)
    assert fleet.feed(tracker, fleet.heal()).fabric() == healthy


@pytest.mark.parametrize("agents", [True, False])
def test_links_that_are_slow_from_the_start_are_known_by_their_siblings(agents):
    fleet = Fleet(8, per_leaf=4)
    link = fleet.uplinks(fleet.leaf(1, 1))[0]
    fleet.slow_uplink(link, width=2)
    fleet.slow_cable("gpu002", 5, width=2)
    fabric = fleet.fabric() if agents else fabric_of(fleet.scan())
    assert troubles(fabric) == {link: State.DEGRADED, fleet.cable("gpu002", 5): State.DEGRADED}
    assert fabric.links[link].detail == "200 Gb/s (2x NDR), expected 400 Gb/s"
    assert fabric.switches[fleet.leaf(1, 1)].oversubscription == 4 / 16


def test_a_link_with_no_siblings_is_held_to_its_best():
    tracker = FabricTracker()
    for rate in ((50e9, 4, "NDR"), (25e9, 4, "HDR")):
        tracker.update_scan(
            "ib", scan_of({"a mlx5_0": "leaf"}, [("leaf", "spine")], {("leaf", "spine"): rate})
        )
    assert list(troubles(tracker.fabric()).values()) == [State.DEGRADED]


@pytest.mark.parametrize("first_to_tell", ["scan", "agents"])
def test_a_dead_leaf_is_down_with_all_its_cables(first_to_tell):
    fleet = Fleet(8, per_leaf=4)
    tracker = fleet.tracker()
    tracker.fabric()
    hurt = fleet.kill_switch(leaf := fleet.leaf(0, 3))
    if first_to_tell == "scan":
        tracker.update_scan("ibnetdiscover", fleet.scan())
    else:
        for host in hurt:
            tracker.update_host(host, fleet.graph(host))
    lost = [leaf, *fleet.uplinks(leaf), *(fleet.cable(host, 3) for host in hurt)]
    assert troubles(tracker.fabric()) == dict.fromkeys(lost, State.DOWN)


def test_real_agents_graphs_tell_of_a_dead_leaf():
    tracker = FabricTracker()
    graph = simulated_graph("dgx-h100", "ib-down:mlx5_0")
    nodes = [replace(v, switch_id=v.id) if isinstance(v, PeerVertex) else v for v in graph.nodes]
    for host in "ab":
        tracker.update_host(host, replace(graph, nodes=tuple(nodes)))
    assert [s.key for s in tracker.fabric().switches.values() if s.state is not State.UP] == ["mlx5_0/1/peer"]


def test_a_leaf_that_a_scan_finds_alive_is_not_blamed_for_its_cables():
    fleet = Fleet(4, per_leaf=4)
    tracker = fleet.tracker()
    hurt = [host for name in fleet.names for host in fleet.pull_cable(name, 0)]
    assert troubles(fleet.feed(tracker, hurt).fabric()).keys() == {fleet.cable(host, 0) for host in hurt}


@pytest.mark.parametrize(
    ("fields", "state"),
    [
        ({"detail": "no subnet manager"}, State.UP),
        ({"detail": "no link, expected 400 Gb/s"}, State.UP),  # from an agent that lacks `no_carrier`
        ({"detail": "any words", "no_carrier": True}, State.DOWN),
    ],
)
def test_only_ports_that_have_no_carrier_make_their_leaf_dead(fields, state):
    fleet = Fleet(4, per_leaf=4)
    tracker = fleet.tracker()
    for host, graph in fleet.graphs().items():
        edges = [replace(e, state=State.DOWN, **fields) for e in graph.edges]
        tracker.update_host(host, replace(graph, edges=tuple(edges)))
    assert {switch.state for switch in tracker.fabric().switches.values() if switch.tier == 1} == {state}


def test_an_agent_that_sees_its_port_return_need_not_wait_for_the_next_scan():
    fleet = Fleet(8, per_leaf=4)
    tracker = fleet.tracker()
    fleet.feed(tracker, fleet.kill_switch(leaf := fleet.leaf(0, 3))).fabric()
    for host in fleet.heal():
        tracker.update_host(host, fleet.graph(host))
    assert troubles(tracker.fabric()).keys() == set(fleet.uplinks(leaf))


def test_an_incomplete_scan_is_not_lost_hardware():
    fleet = Fleet(8, per_leaf=4)
    tracker = fleet.tracker()
    healthy = tracker.fabric()
    fleet.kill_switch(leaf := fleet.leaf(0, 3))
    tracker.update_scan("ibnetdiscover", replace(fleet.scan(), complete=False))
    fabric = tracker.fabric()
    assert not fabric.complete
    assert troubles(fabric) == dict.fromkeys(fleet.uplinks(leaf), State.UNKNOWN)
    assert fabric.hosts is healthy.hosts
    assert {link.bandwidth for link in fabric.links.values()} == {50e9}


def test_a_scanning_host_that_is_cut_off_has_not_seen_the_fabric_die():
    scan = Fleet(8, per_leaf=4).scan()
    tracker = FabricTracker()
    tracker.update_scan("ib", scan)
    healthy = tracker.fabric()
    own = scan.ports[0]
    tracker.update_scan("ib", Scan(ports=(ScannedPort(own.guid, None, "", own.description, 1, 0.0),)))
    fabric = tracker.fabric()
    assert not fabric.complete
    assert set(troubles(fabric).values()) == {State.UNKNOWN}
    assert [c.target for c in fabric.cables()] == [c.target for c in healthy.cables()]


def test_one_subnets_scan_says_nothing_of_another():
    tracker = FabricTracker()
    for source in ("a", "b", "a"):
        tracker.update_scan(source, scan_of({f"{source}1 mlx5_0": source}))
    assert troubles(tracker.fabric()) == {}


@pytest.mark.parametrize(
    ("a", "b", "kind"),
    [(("gpu001", 0), ("gpu001", 5), Miswiring.RAIL), (("gpu000", 2), ("gpu006", 2), Miswiring.LEAF)],
)
@pytest.mark.parametrize("source", ["scan", "both", "neighbours"])
def test_swapped_cables_are_named_with_their_proper_leaves(a, b, kind, source):
    fleet = Fleet(8, per_leaf=4, neighbours=source == "neighbours")
    fleet.swap_cables(a, b)
    fabric = {
        "scan": lambda: fabric_of(fleet.scan()),
        "both": fleet.fabric,
        "neighbours": lambda: agents_only(fleet).fabric(),
    }[source]()
    assert {c.id: (c.miswired, c.target, c.expected_target) for c in fabric.cables() if c.miswired} == {
        fleet.cable(*a): (kind, fleet.leaf_of(*b), fleet.leaf_of(*a)),
        fleet.cable(*b): (kind, fleet.leaf_of(*a), fleet.leaf_of(*b)),
    }


def test_a_cable_that_was_out_at_the_start_is_placed_by_its_rail():
    fleet = Fleet(8, per_leaf=4)
    fleet.pull_cable("gpu005", 6)
    cable = fleet.fabric().part(fleet.cable("gpu005", 6))
    assert (cable.state, cable.target, cable.inferred) == (State.DOWN, fleet.leaf(1, 6), True)


def test_an_adapter_that_vanishes_shifts_no_rail():
    fleet = Fleet(4, per_leaf=4)
    tracker, restarted = fleet.tracker(), FabricTracker()
    graph = without(fleet.graph("gpu001"), fleet.adapters[2])
    tracker.update_host("gpu001", graph)
    assert troubles(tracker.fabric()) == {fleet.cable("gpu001", 2): State.DOWN}
    fleet.feed(restarted, ["gpu000", "gpu002", "gpu003"]).update_host("gpu001", graph)
    cables = restarted.fabric().hosts["gpu001"].compute_cables
    assert [(cable.rail, cable.miswired) for cable in cables] == [(r, None) for r in (0, 1, 3, 4, 5, 6, 7)]
    tracker.declare(Declaration(retired=(fleet.cable("gpu001", 2),)))
    assert troubles(tracker.fabric()) == {}


def test_hosts_join_by_guid_whatever_their_descriptions_say():
    fleet = Fleet(8, per_leaf=4)
    scan = fleet.scan()
    misnamed = [replace(port, description=f"gpu007 mlx5_{n}") for n, port in enumerate(scan.ports)]
    extra = ScannedPort(guid("extra"), scan.ports[0].switch, "60", "gpu001 mlx5_99")
    tracker = agents_only(fleet)
    tracker.update_scan("ib", replace(scan, ports=(*misnamed, extra)))
    fabric = tracker.fabric()
    assert fabric.hosts == fleet.fabric().hosts
    assert [stray.guid for stray in fabric.unclaimed.values()] == [extra.guid]


def test_a_description_that_two_adapters_share_names_no_host():
    scan = scan_of({"clone mlx5_0": "leaf", "a mlx5_0": "leaf"})
    twin = replace(scan.ports[0], guid=guid("twin"), switch_port="9")
    fabric = fabric_of(replace(scan, ports=(*scan.ports, twin)))
    assert (list(fabric.hosts), len(fabric.unclaimed)) == (["a"], 2)


def test_a_silent_agent_is_unknown_and_keeps_its_place():
    fleet = Fleet(8, per_leaf=4, neighbours=True)
    tracker = agents_only(fleet)
    before = tracker.fabric()
    tracker.update_host("gpu000", None)
    host = tracker.fabric().hosts["gpu000"]
    assert {host.state, *(cable.state for cable in host.cables)} == {State.UNKNOWN}
    assert levels(tracker.fabric()) == levels(before)


def test_an_agent_that_has_never_answered_is_found_by_description_or_left_unplaced():
    tracker = FabricTracker()
    tracker.update_scan("ib", scan_of({"a mlx5_0": "leaf"}))
    for name in ("a.example.org", "b.example.org"):
        tracker.update_host(name, None)
    hosts = tracker.fabric().hosts
    assert {name: host.placed for name, host in hosts.items()} == {
        "a.example.org": True,
        "b.example.org": False,
    }


def test_lldp_neighbours_alone_give_groups_on_one_ethernet():
    fleet = Fleet(6, "roce-l40s", per_leaf=3, neighbours=True)
    tracker = agents_only(fleet)
    fabric = tracker.fabric()
    assert members(fabric) == fleet.groups
    assert members(fabric, Level.FABRIC) == [fleet.names]
    assert [(n.role, n.link_layer) for n in fabric.networks.values()] == [(Role.COMPUTE, "Ethernet")]
    graph = fleet.graph("gpu000")
    mute = [PeerVertex(id=v.id, state=v.state) if isinstance(v, PeerVertex) else v for v in graph.nodes]
    tracker.update_host("gpu000", replace(graph, nodes=tuple(mute)))
    assert tracker.fabric() is fabric


def test_a_replaced_switch_or_adapter_takes_the_old_ones_place():
    tracker = FabricTracker()
    for leaf in ("old", "new"):
        scan = scan_of({"a mlx5_0": leaf, "b mlx5_0": "other"}, [(leaf, "spine"), ("other", "spine")])
        ports = (scan.ports[0], replace(scan.ports[1], guid=guid(f"{leaf} card")))
        tracker.update_scan("ib", replace(scan, ports=ports))
    fabric = tracker.fabric()
    assert sorted(switch.name for switch in fabric.switches.values()) == ["new", "other", "spine"]
    assert (troubles(fabric), fabric.unclaimed) == ({}, {})


def test_hardware_that_is_gone_for_good_can_be_forgotten():
    fleet = Fleet(8, per_leaf=4)
    tracker = fleet.tracker()
    fleet.pull_uplink(link := fleet.uplinks(fleet.leaf(0, 0))[0])
    fleet.feed(tracker, fleet.kill_switch(fleet.spine(7))).fabric()
    tracker.declare(Declaration(retired=(fleet.spine(7),)))
    assert troubles(tracker.fabric()) == {link: State.DOWN}
    tracker.declare(Declaration(retired=(link,)))
    tracker.forget_host("gpu003")
    fabric = tracker.fabric()
    assert (troubles(fabric), fabric.unclaimed, len(fabric.hosts)) == ({}, {}, 7)


def test_one_hosts_fault_rebuilds_that_host_alone(monkeypatch):
    fleet = Fleet(32)
    tracker = fleet.tracker()
    before = tracker.fabric()
    monkeypatch.delattr("railwatch.agent.topology.cluster.tracker.FabricLayout")
    assert fleet.feed(tracker).fabric() is before
    after = fleet.feed(tracker, fleet.slow_cable("gpu009", 1)).fabric()
    assert [name for name, host in after.hosts.items() if host is not before.hosts[name]] == ["gpu009"]
    assert all(getattr(after, part) is getattr(before, part) for part in ("switches", "links", "groups"))


def test_marks_lower_their_parts_and_share_the_rest():
    fleet = Fleet(4, prefix="a/b %")
    fabric = fleet.fabric()
    cable, leaf = fleet.cable(fleet.names[1], 0), fleet.leaf(0, 0)
    assert host_of(cable) == fleet.names[1]
    marked = Marker().mark(
        fabric, [Mark(cable, "errors", State.FAILED), Mark(leaf, "busy"), Mark("host:gone", "x")]
    )
    assert troubles(marked) == {cable: State.FAILED}
    assert (marked.part(cable).findings, marked.part(leaf).findings) == (("errors",), ("busy",))
    assert marked.links is fabric.links
    assert marked.hosts[fleet.names[0]] is fabric.hosts[fleet.names[0]]


@settings(max_examples=40)
@given(st.data())
def test_updating_in_steps_gives_what_one_rebuild_gives(data):
    fleet = Fleet(6, "gb200", per_leaf=3, spines=2, neighbours=data.draw(st.booleans()))
    stepwise, at_once = fleet.tracker(), fleet.tracker()
    hosts, rails = st.sampled_from(fleet.names), st.integers(0, 3)
    faults = [
        lambda: fleet.pull_cable(data.draw(hosts), data.draw(rails)),
        lambda: fleet.slow_cable(data.draw(hosts), data.draw(rails)),
        lambda: fleet.kill_switch(fleet.leaf_of(data.draw(hosts), data.draw(rails))),
        lambda: fleet.kill_switch(fleet.spine(0)),
        lambda: fleet.slow_uplink(fleet.uplinks(fleet.leaf(0, data.draw(rails)))[0]),
        fleet.heal,
    ]
    for fault in data.draw(st.lists(st.sampled_from(faults), max_size=6)):
        stepwise.fabric()
        hurt, scanned, silent = fault(), data.draw(st.booleans()), data.draw(st.sets(hosts, max_size=1))
        for tracker in (stepwise, at_once):
            if scanned:
                tracker.update_scan("ibnetdiscover", fleet.scan())
            for host in [*hurt, *silent]:
                tracker.update_host(host, None if host in silent else fleet.graph(host))
    assert stepwise.fabric() == at_once.fabric()


def test_retiring_the_host_that_a_group_is_named_after_keeps_the_name():
    fleet = Fleet(8, per_leaf=4)
    tracker = fleet.feed(FabricTracker(), hosts=())
    before = levels(tracker.fabric())
    assert before["gpu001"][Level.LEAF] == "leaf-gpu000"
    for rail in range(fleet.rails):
        fleet.pull_cable("gpu000", rail)
    fleet.feed(tracker, hosts=()).declare(Declaration(retired=("host:gpu000",)))
    del before["gpu000"]
    assert (levels(tracker.fabric()), troubles(tracker.fabric())) == (before, {})


def test_a_retired_part_that_works_stays():
    fleet = Fleet(8, per_leaf=4)
    tracker = fleet.tracker()
    healthy = tracker.fabric()
    tracker.declare(Declaration(retired=(fleet.spine(7), "host:gpu000", "switch:unheard-of")))
    assert tracker.fabric() is healthy
