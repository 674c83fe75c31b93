"""A declared fabric, alone and laid over what is observed."""

from pathlib import Path

from railwatch.agent.topology.cluster.model import Level, Miswiring
from railwatch.agent.topology.cluster.read import read_fabric
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.agent.topology.graph import State
from support.cabling import levels, members
from support.fleets import Fleet
from support.needs import REPOSITORY

TREE = """
SwitchName=left Nodes=gpu[000-003]
SwitchName=right Nodes=gpu[004-007]
SwitchName=pod Switches=left,right
"""
CABLING = """
schema: 1
switches:
  - name: leaf-su0-r[0-1]
    hosts: gpu[000-001]
    adapters: mlx5_0,mlx5_1
    uplinks: &up {to: "spine-p0-[0-1]", cables: 2}
  - {name: "leaf-su1-r[0-1]", hosts: "gpu[002-003]", adapters: "mlx5_0,mlx5_1", uplinks: *up}
  - name: spine-p0-[0-1]
"""


def declared(text, tracker=None, source=""):
    tracker = tracker or FabricTracker()
    tracker.declare(read_fabric(text.encode(), "file"), source)
    return tracker


def two_rails():
    return Fleet(4, "roce-l40s", per_leaf=2, spines=2)


def test_schema_1_always_loads():
    fabric = declared((Path(__file__).parent / "declared-schema-1.yaml").read_text()).fabric()
    assert members(fabric) == [["gpu000", "gpu001"], ["gpu002", "gpu003"], ["nas"]]
    assert [(c.target, c.role, c.rail, c.expected_bandwidth) for c in fabric.hosts["gpu002"].cables] == [
        ("switch:leaf-b0", "compute", 0, 50e9),
        ("switch:leaf-b1", "compute", 1, 50e9),
        ("switch:store", "storage", None, None),
    ]
    assert {link.target for link in fabric.links.values()} == {f"switch:0002c9050000000{n}" for n in (0, 1)}
    assert (len(fabric.links), fabric.groups["leaf-gpu000"].oversubscription) == (16, 1)
    assert fabric.hosts["gpu001"].levels["nvlink"] == "nvlink-rack1"
    assert fabric.networks["storage"].link_layer == "Ethernet"
    assert {part.state for part in (*fabric.cables(), *fabric.switches.values())} == {State.UNKNOWN}


def test_a_slurm_tree_places_agents_that_cannot_see_their_switches():
    fleet = Fleet(8, per_leaf=4)
    tracker = declared(TREE)
    fleet.pull_cable("gpu005", 3)
    for host, graph in fleet.graphs().items():
        tracker.update_host(host, graph)
    fabric = tracker.fabric()
    assert members(fabric) == fleet.groups
    assert [fabric.hosts["gpu005"].levels[level] for level in (Level.SPINE, Level.LEAF)] == ["pod", "right"]
    cables = fabric.hosts["gpu005"].compute_cables
    assert {cable.target for cable in cables} == {"switch:right"}
    assert [cable.rail for cable in cables if cable.state is State.DOWN] == [3]


def test_headings_give_way_to_real_switches_and_lend_their_names():
    fleet = Fleet(8, per_leaf=4)
    observed = fleet.fabric()
    fabric = declared(TREE, fleet.tracker()).fabric()
    assert (fabric.switches.keys(), fabric.links) == (observed.switches.keys(), observed.links)
    assert [group.name for group in fabric.groups_at(Level.LEAF)] == ["left", "right"]
    assert not any(cable.miswired for cable in fabric.cables())


def test_a_true_declaration_changes_nothing():
    fleet = two_rails()
    assert declared(CABLING, fleet.tracker()).fabric() == fleet.fabric()


def test_it_tells_which_cable_is_wrong_where_the_hosts_are_too_few_to_vote():
    fleet = two_rails()
    healthy = levels(fleet.fabric())
    fleet.swap_cables(("gpu000", 1), ("gpu003", 1))
    fabric = declared(CABLING, fleet.tracker()).fabric()
    assert levels(fabric) == healthy
    assert {c.id: (c.miswired, c.expected_target) for c in fabric.cables() if c.miswired} == {
        fleet.cable(host, 1): (Miswiring.LEAF, fleet.leaf_of(host, 1)) for host in ("gpu000", "gpu003")
    }


def test_it_shows_what_was_already_dead_at_the_start():
    fleet = two_rails()
    fleet.kill_switch(fleet.spine(1))
    fleet.kill_switch(fleet.leaf(1, 0))
    fleet.pull_uplink(fleet.uplinks(fleet.leaf(0, 0))[0])
    fabric = declared(CABLING, fleet.tracker()).fabric()
    assert {s.name for s in fabric.switches.values() if s.state is State.DOWN} == {
        "spine-p0-1",
        "leaf-su1-r0",
    }
    assert sorted(link.state for link in fabric.uplinks(fleet.leaf(0, 0))) == ["down", "down", "down", "up"]


def test_a_declared_rate_is_what_is_expected():
    text = CABLING.replace("uplinks: *up", "uplinks: *up, rate: 400G")
    fabric = declared(text, two_rails().tracker()).fabric()
    slow = {cable.source for cable in fabric.cables() if cable.state is State.DEGRADED}
    assert slow == {"host:gpu002", "host:gpu003"}


def test_each_file_replaces_only_its_own_declaration():
    tracker = declared("SwitchName=a Nodes=n1", source="one")
    declared("SwitchName=b Nodes=n2", tracker, "two")
    declared("SwitchName=a Nodes=n3", tracker, "one")
    assert members(tracker.fabric()) == [["n2"], ["n3"]]


def test_the_manuals_example_loads():
    example = (REPOSITORY / "docs/fabric.md").read_text().partition("```yaml")[2].partition("```")[0]
    group = declared(example).fabric().groups["leaf-gpu000"]
    assert (len(group.hosts), len(group.switches), group.oversubscription) == (16, 4, 1)
