"""Tiers, networks and groups, and that faults leave them alone."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.agent.topology.cluster.model import Level, Scan
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.agent.topology.graph import PortVertex, Role
from support.cabling import fabric_of, guid, levels, members, scan_of
from support.fleets import Fleet
from support.topologies import simulated_graph


def small_fleet(machine="dgx-h100", **options):
    return Fleet(15, machine, **{"per_leaf": 4, "spines": 3, "groups_per_pod": 2} | options)


def inject(fleet, data):
    """One fault of any kind. Returns the hosts that it hurts."""
    ends = st.tuples(st.sampled_from(fleet.names), st.integers(0, fleet.rails - 1))
    end = data.draw(ends)
    return data.draw(
        st.sampled_from(
            [
                lambda: fleet.pull_cable(*end),
                lambda: fleet.slow_cable(*end),
                lambda: fleet.kill_switch(fleet.leaf_of(*end)),
                lambda: fleet.kill_switch(fleet.spine(end[1] % 3, data.draw(st.integers(0, 1)))),
                lambda: fleet.pull_uplink(data.draw(st.sampled_from(fleet.uplinks(fleet.leaf_of(*end))))),
                lambda: fleet.swap_cables(end, data.draw(ends)),
            ]
        )
    )()


def started(fleet, sources, order=None):
    tracker = FabricTracker()
    if "scan" in sources:
        tracker.update_scan("ibnetdiscover", fleet.scan())
    for host in (order or fleet.names) if "agents" in sources else ():
        tracker.update_host(host, fleet.graph(host))
        if order:
            tracker.fabric()
    return tracker


@settings(max_examples=60)
@given(
    st.data(),
    st.sampled_from([("scan",), ("agents",), ("scan", "agents")]),
    st.sampled_from(["dgx-h100", "gb200"]),
)
def test_faults_change_no_group_even_for_a_replica_that_starts_during_them(data, sources, machine):
    fleet = small_fleet(machine, neighbours=sources == ("agents",))
    tracker = started(fleet, sources)
    healthy = levels(tracker.fabric())
    for _ in range(1 if machine == "gb200" else 3):
        hurt = inject(fleet, data)
        if "scan" in sources:
            tracker.update_scan("ibnetdiscover", fleet.scan())
        for host in hurt if "agents" in sources else ():
            tracker.update_host(host, fleet.graph(host))
        assert levels(tracker.fabric()) == healthy
    assert levels(started(fleet, sources).fabric()) == healthy


@settings(max_examples=60)
@given(st.data())
def test_with_two_rails_the_published_names_settle_what_the_cables_leave_open(data):
    fleet = small_fleet("roce-l40s")
    tracker = fleet.tracker()
    healthy = levels(tracker.fabric())
    assert levels(fleet.feed(tracker, inject(fleet, data)).fabric()) == healthy
    restarted = fleet.tracker()
    restarted.remember(healthy)
    assert levels(restarted.fabric()) == healthy


@pytest.mark.parametrize("per_leaf", [3, 4])
def test_no_swap_of_two_cables_changes_small_groups_on_two_rails(per_leaf):
    fleet = Fleet(2 * per_leaf, "roce-l40s", per_leaf=per_leaf, spines=1)
    tracker = fleet.tracker()
    healthy = levels(tracker.fabric())
    for a, b in itertools.combinations(itertools.product(fleet.names, (0, 1)), 2):
        assert levels(fleet.feed(tracker, fleet.heal() + fleet.swap_cables(a, b)).fabric()) == healthy, (a, b)


@pytest.mark.parametrize("sources", [("agents",), ("scan", "agents")])
@pytest.mark.parametrize("seed", range(3))
def test_replicas_agree_whatever_order_agents_answer_in(sources, seed):
    fleet = small_fleet("gb200", neighbours=True, domain_size=2)
    order = random.Random(seed).sample(fleet.names, len(fleet.names))
    assert started(fleet, sources, order).fabric() == started(fleet, sources).fabric()


def test_three_tiers_give_a_spine_group_for_each_pod():
    fleet = small_fleet()
    fabric = fleet.fabric()
    assert members(fabric, Level.SPINE) == [fleet.names[:8], fleet.names[8:]]
    assert fabric.hosts["gpu013"].levels == {
        "fabric": "compute",
        "spine": "spine-gpu008",
        "leaf": "leaf-gpu012",
        "nvlink": "nvlink-gpu013",
    }
    assert (fabric.networks["compute"].tiers, fabric.networks["compute"].tree) == (3, True)
    assert fabric.groups["leaf-gpu000"].oversubscription == 0.67  # four hosts over six uplinks


def test_names_that_were_published_outlive_a_restart_that_finds_a_whole_group_dark():
    fleet = small_fleet()
    healthy = levels(fleet.fabric())
    for rail in range(fleet.rails):
        fleet.kill_switch(fleet.leaf(0, rail))
    tracker = fleet.tracker()
    assert not tracker.fabric().hosts["gpu000"].placed
    tracker.remember(healthy)
    assert levels(tracker.fabric()) == healthy


def test_a_group_keeps_its_published_name_when_its_first_host_leaves_and_others_join():
    tracker = FabricTracker()
    tracker.remember({"b": {"leaf": "leaf-a", "spine": "pod1", "fabric": "not valid!"}})
    tracker.update_scan("ib", scan_of({f"{h} mlx5_{r}": f"leaf{r}" for h in "bc" for r in (0, 1)}))
    own = tracker.fabric().hosts["c"].levels
    assert [own[level] for level in Level] == ["compute", "pod1", "leaf-a", "nvlink-c"]


def test_cabling_outweighs_published_names_and_each_name_is_used_once():
    fleet = Fleet(8, per_leaf=4)
    tracker = fleet.tracker()
    tracker.remember({host: {"leaf": "old", "spine": "old"} for host in fleet.names[1:]})
    fabric = tracker.fabric()
    assert members(fabric) == fleet.groups
    assert [group.name for group in fabric.groups_at(Level.LEAF)] == ["leaf-gpu000", "old"]
    assert [group.name for group in fabric.groups_at(Level.SPINE)] == ["spine-compute"]


def test_names_published_before_anything_was_known_are_not_kept():
    fleet = Fleet(4)
    tracker = started(fleet, ["agents"])
    assert members(tracker.fabric()) == [[host] for host in fleet.names]
    tracker.remember(levels(tracker.fabric()))
    assert levels(fleet.feed(tracker).fabric()) == levels(fleet.fabric())


def test_hosts_with_one_cable_are_grouped_under_their_leafs_name():
    cabling = {
        "a mlx5_0": "MF0;ib1:MQM9700/U1",
        "b mlx5_0": "MF0;ib1:MQM9700/U1",
        "c mlx5_0": "Quantum Switch",
    }
    names = [group.name for group in fabric_of(scan_of(cabling)).groups_at(Level.LEAF)]
    assert names == ["leaf-ib1", f"leaf-{guid('Quantum Switch')}"]
    del cabling["a mlx5_0"]
    assert [group.name for group in fabric_of(scan_of(cabling)).groups_at(Level.LEAF)] == names


HOSTS = [f"h{number}" for number in range(8)]
COMPUTE_LINKS = [(leaf, "spine") for leaf in ("a0", "a1", "b0", "b1")]


def two_groups(rails=2, split=4):
    return {f"{h} mlx5_{r}": f"{'ab'[n >= split]}{r}" for n, h in enumerate(HOSTS) for r in range(rails)}


@pytest.mark.parametrize("rails", [1, 2])
@pytest.mark.parametrize("split", [4, 6])
@pytest.mark.parametrize("subnets", [1, 2])
def test_a_shared_storage_switch_does_not_make_hosts_adjacent(rails, split, subnets):
    """https://github.com/NVIDIA/topograph/issues/488"""
    compute, storage = two_groups(rails, split), {f"{host} mlx5_8": "store" for host in [*HOSTS, "nas"]}
    if subnets == 1:
        fabric = fabric_of(scan_of(compute | storage, [*COMPUTE_LINKS, ("store", "spine")]))
    else:
        fabric = fabric_of(scan_of(compute, COMPUTE_LINKS), scan_of(storage))
    assert members(fabric) == [HOSTS[:split], HOSTS[split:], ["nas"]]
    assert not fabric.hosts["nas"].placed
    assert {s.name for s in fabric.switches.values() if s.role is Role.STORAGE} == {"store"}
    assert list(fabric.networks) == ["compute", "storage"][:subnets]


def test_agents_roles_keep_storage_apart_even_where_it_has_more_cables():
    """https://github.com/NVIDIA/topograph/issues/488"""
    fleet = Fleet(8, "gb200", per_leaf=4)
    tracker = fleet.tracker()
    ports = [
        port
        for graph in fleet.graphs().values()
        for port in graph.all(PortVertex)
        if graph.vertex[port.adapter].role is Role.STORAGE
    ]
    scan = scan_of({port.guid: "store" for port in ports})
    tracker.update_scan(
        "storage", replace(scan, ports=tuple(replace(p, guid=p.description) for p in scan.ports))
    )
    for host in fleet.names:
        for rail in range(1, fleet.rails):
            fleet.pull_cable(host, rail)
    fabric = fleet.feed(tracker).fabric()
    assert members(fabric) == fleet.groups
    assert {network.name: network.role for network in fabric.networks.values()} == {
        "compute": Role.COMPUTE,
        "storage": Role.STORAGE,
    }


def test_slower_leaves_in_the_same_groups_are_storage():
    storage = {f"{host} mlx5_8": f"store{n // 4}" for n, host in enumerate(HOSTS)}
    rates = dict.fromkeys(storage, (25e9, 4, "HDR"))
    fabric = fabric_of(
        scan_of(two_groups() | storage, [*COMPUTE_LINKS, ("store0", "spine"), ("store1", "spine")], rates)
    )
    assert [(c.role, c.rail, c.state) for c in fabric.hosts["h0"].cables] == [
        ("compute", 0, "up"),
        ("compute", 1, "up"),
        ("storage", None, "up"),
    ]


def test_a_level_means_the_same_with_and_without_an_nvlink_domain():
    """https://github.com/volcano-sh/volcano/issues/5732"""
    fleet = Fleet(8, "gb200", per_leaf=4, domain_size=2)
    tracker = fleet.tracker()
    tracker.update_scan("other", scan_of({f"{h} mlx5_{r}": f"l{r}" for h in ("h0", "h1") for r in range(4)}))
    fabric = tracker.fabric()
    assert all(list(host.levels) == list(Level) for host in fabric.hosts.values())
    assert members(fabric) == [*fleet.groups, ["h0", "h1"]]
    assert members(fabric, Level.NVLINK) == [*(fleet.names[n : n + 2] for n in (0, 2, 4, 6)), ["h0"], ["h1"]]
    gpu = simulated_graph("gb200").gpus[0]
    assert fabric.hosts["gpu003"].nvlink_domain == f"{gpu.cluster_uuid}.1"


def test_a_domain_that_spans_leaf_groups_is_split_so_that_levels_nest():
    fabric = Fleet(4, "gb200", per_leaf=2, domain_size=4).fabric()
    assert members(fabric, Level.NVLINK) == members(fabric)
    assert len({host.nvlink_domain for host in fabric.hosts.values()}) == 1


def test_nvlink_domains_group_hosts_where_no_switch_is_known():
    fleet = Fleet(4, "gb200", domain_size=2)
    assert members(started(fleet, ["agents"]).fabric(), Level.NVLINK) == [fleet.names[:2], fleet.names[2:]]


def test_rails_in_subnets_of_their_own_are_one_fabric():
    planes = [
        scan_of(
            {a: on for a, on in two_groups().items() if a.endswith(r)},
            [(f"a{r}", f"s{r}"), (f"b{r}", f"s{r}")],
        )
        for r in "01"
    ]
    fabric = fabric_of(*planes)
    assert list(fabric.networks) == ["compute", "compute-2"]
    assert members(fabric, Level.FABRIC) == members(fabric, Level.SPINE) == [HOSTS]
    assert members(fabric) == [HOSTS[:4], HOSTS[4:]]


def test_hosts_that_cannot_reach_each_other_are_in_separate_fabrics():
    fabric = fabric_of(scan_of(two_groups(), [("a0", "s"), ("a1", "s"), ("b0", "t"), ("b1", "t")]))
    assert members(fabric, Level.FABRIC) == [HOSTS[:4], HOSTS[4:]]


def test_a_manager_on_a_spine_and_a_leaf_with_no_hosts_keep_their_tiers():
    links = [(leaf, spine) for leaf in ("a0", "a1", "b0", "b1", "spare") for spine in ("s", "t")]
    fabric = fabric_of(scan_of(two_groups() | {"admin mlx5_0": "s"}, links))
    assert {s.name for s in fabric.switches.values() if s.tier != 1} == {"s", "t"}
    assert fabric.networks["compute"].tree


def test_hosts_that_fill_leaves_port_by_port_are_not_miswired():
    cabling = {f"h{n // 8} mlx5_{n % 8}": f"leaf{n // 27}" for n in range(48)}
    fabric = fabric_of(scan_of(cabling, [("leaf0", "spine"), ("leaf1", "spine")]))
    assert members(fabric) == [HOSTS[:3], HOSTS[3:6]]
    assert not any(cable.miswired for cable in fabric.cables())


@pytest.mark.parametrize("cut", [None, 0, 7])
def test_a_dragonflys_groups_are_its_spine_level(cut):
    routers = [[f"r{group}{n}" for n in range(4)] for group in range(5)]
    links = [pair for group in routers for pair in itertools.combinations(group, 2)]
    links += [(routers[a][b - 1], routers[b][a]) for a, b in itertools.combinations(range(5), 2)]
    cabling = {f"{router}-{n} mlx5_0": router for group in routers for router in group for n in (0, 1)}
    fabric = fabric_of(scan_of(cabling, [link for n, link in enumerate(links) if n != cut]))
    assert (fabric.networks["compute"].tiers, fabric.networks["compute"].tree) == (1, False)
    assert [{host[1] for host in hosts} for hosts in members(fabric, Level.SPINE)] == [
        {str(g)} for g in range(5)
    ]
    assert fabric.switches[f"switch:{guid('r40')}"].oversubscription == 0.5


@given(
    st.dictionaries(st.from_regex(r"h[0-5] mlx5_[0-2]", fullmatch=True), st.sampled_from("abcde")),
    st.lists(st.tuples(st.sampled_from("abcdefg"), st.sampled_from("abcdefg")), max_size=10),
    st.randoms(),
)
def test_any_cabling_gives_groups_that_nest_and_do_not_depend_on_the_order_of_the_scan(
    cabling, links, random
):
    scan = scan_of(cabling, links)
    fabric = fabric_of(scan)
    for level in Level:
        assert sorted(host for hosts in members(fabric, level) for host in hosts) == sorted(fabric.hosts)
    for group in fabric.groups.values():
        assert not group.parent or set(group.hosts) <= set(fabric.groups[group.parent].hosts)
    shuffled = {
        part: tuple(random.sample(getattr(scan, part), len(getattr(scan, part))))
        for part in ("switches", "ports", "links")
    }
    assert fabric_of(Scan(**shuffled)) == fabric
