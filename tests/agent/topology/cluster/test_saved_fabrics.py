"""Fabric files with no agent to explain them: slow cables, separate trees and vendors' descriptions."""

import pytest

from railwatch.agent.cluster.schedulers.slurm.hierarchy import fabric_for_slurm
from railwatch.agent.topology.cluster.model import Fabric, Level
from railwatch.agent.topology.cluster.read import feed, read_fabric, read_levels
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.agent.topology.cluster.write import write_fabric
from railwatch.agent.topology.graph import State
from support import needs
from support.slurm import slurmctld

ISLANDS = "SwitchName=a Nodes=a[1-2]\nSwitchName=b Nodes=b[1-2]\n"


def joined(text, published=None):
    tracker = FabricTracker()
    feed(tracker, "saved", read_fabric(text.encode(), "saved"))
    tracker.remember(published or {})
    return tracker.fabric()


def case(name):
    return joined(needs.shared(f"cases/files/{name}").read_text())


def scan(ports):
    """`ibnetdiscover -p`, for ports given as their switch's number, their description and their rate."""
    lines = []
    for number, (switch, description, rate) in enumerate(ports, 1):
        near, far = f"CA {number} 1 0x{number:016x}", f"SW {900 + switch} {number} 0x{0xA00 + switch:016x}"
        lines.append(f"{near} {rate} - {far} ( '{description}' - 'edge{switch}' )")
        lines.append(f"{far} {rate} - {near} ( 'edge{switch}' - '{description}' )")
    return "\n".join(lines)


def degraded(fabric):
    cables = [cable for cable in fabric.cables() if cable.state is State.DEGRADED]
    return {cable.id: cable.expected_bandwidth * 8 / 1e9 for cable in cables}


def fabrics(fabric):
    return sorted(" ".join(group.hosts) for group in fabric.groups_at(Level.FABRIC))


def test_slow_single_cable():
    assert degraded(case("slow-single-cable.txt")) == {"cable:n3/mlx5_0/1": 200}


@pytest.mark.parametrize(
    ("rates", "slow"),
    [
        (["4x NDR"] * 3 + ["4x FDR"], {3: 400}),
        (["4x EDR"] * 2 + ["4x SDR"] * 3, {2: 100, 3: 100, 4: 100}),
        (["4x HDR"] * 3 + ["2x SDR"], {3: 100}),
        (["4x HDR"] * 3 + ["4x EDR"], {}),  # one generation older
        (["4x NDR"] * 3 + ["2x HDR"], {}),  # a management host on a split port
        (["4x HDR"] * 6 + ["4x FDR"] * 2, {}),  # a second kind of host
        (["4x HDR", "4x SDR"], {}),
        (["4x SDR"] * 4, {}),
    ],
)
def test_a_hosts_only_cable_is_held_against_its_leafs_others(rates, slow):
    fabric = joined(scan((0, f"n{n} mlx5_0", rate) for n, rate in enumerate(rates)))
    assert degraded(fabric) == {f"cable:n{n}/mlx5_0/1": rate for n, rate in slow.items()}


def test_so_is_a_cable_of_no_known_host():
    fabric = joined(scan((0, "MT4123 ConnectX6", rate) for rate in ("4x HDR", "4x HDR", "4x SDR")))
    assert degraded(fabric) == {"stray:0000000000000003": 200}


def test_description():
    assert list(case("description.txt").hosts) == ["n0", "n1"]


@pytest.mark.parametrize(
    ("description", "port"),
    [
        ("n0 MT4129 ConnectX7   Mellanox Technologies", "HCA-0/1"),
        ("n0 ConnectX-6 VPI", "HCA-0/1"),
        ("n0", "HCA-0/1"),
        ("n0 mlx5_2 (rail 2)", "mlx5_2/1"),
        ("n0 HCA-2 Mellanox", "HCA-2/1"),
        ("MT4123 ConnectX6", None),
        ("MT25408 ConnectX Mellanox Technologies", None),
        ("Mellanox ConnectX-6", None),
        ("localhost MT4123 ConnectX6", None),
        ("QLogic Infiniband HCA", None),
        ("HCA-1", None),
        ("mlx5_0", None),
        ("", None),
    ],
)
def test_which_descriptions_name_a_host(description, port):
    hosts = joined(scan([(0, description, "4x HDR")])).hosts
    assert [(name, host.cables[0].source_port) for name, host in hosts.items()] == [("n0", port)] * bool(port)


def test_cards_of_one_model_in_any_order_and_with_one_missing_are_not_miswired():
    rails = {"n0": (0, 1, 2), "n1": (0, 1, 2), "n2": (2, 0, 1), "n3": (1, 2), "n4": (0, 1, 2)}
    fabric = joined(scan((r, f"{host} MT4123 ConnectX6", "4x HDR") for host in rails for r in rails[host]))
    for each in (fabric, joined(write_fabric(fabric, "json"))):
        assert [len(host.cables) for host in each.hosts.values()] == [3, 3, 3, 2, 3]
        assert [cable.id for cable in each.cables() if cable.miswired] == []


def test_islands():
    assert fabrics(case("islands.conf")) == ["e01 e02 e03 e04", "w01 w02 w03 w04"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ISLANDS, ["a1 a2", "b1 b2"]),
        (ISLANDS + "SwitchName=c Nodes=c1\nSwitchName=top Switches=a,c", ["a1 a2 c1", "b1 b2"]),
        (ISLANDS + "SwitchName=s Switches=b\nSwitchName=compute Switches=s", ["a1 a2", "b1 b2"]),
        (ISLANDS + "SwitchName=top Switches=a,b", ["a1 a2 b1 b2"]),
        (ISLANDS.replace("Switch", "Block"), ["a1 a2 b1 b2"]),
        (
            "- topology: t\n  tree:\n    switches: [{switch: a, nodes: a1}, {switch: b, nodes: b1}]",
            ["a1", "b1"],
        ),
    ],
)
def test_separate_trees_stay_separate_and_blocks_do_not(text, expected):
    fabric = joined(text)
    assert fabrics(fabric) == fabrics(joined(write_fabric(fabric, "slurm-tree"))) == expected


def test_names_that_were_published_for_one_fabric_do_not_join_them():
    published = {host: {"fabric": "compute", "spine": "spine-compute"} for host in ("a1", "a2", "b1", "b2")}
    assert fabrics(joined(ISLANDS, published)) == ["a1 a2", "b1 b2"]


def test_rewriting_slurms_own_file_does_not_join_them():
    levels = read_levels(ISLANDS.encode(), "topology.conf")
    assert fabrics(fabric_for_slurm(levels, {}, Fabric(), levels)) == ["a1 a2", "b1 b2"]


def test_slurmctld_runs_no_job_across_the_trees_that_we_write(tmp_path):
    with slurmctld(tmp_path, ["a1", "a2", "b1", "b2"], write_fabric(joined(ISLANDS), "slurm-tree")) as slurm:
        assert [line for line in slurm.errors() if "no switch can reach all nodes" not in line] == []
        with pytest.raises(AssertionError, match="Requested node configuration is not available"):
            slurm.would_pick(3)
        assert sorted([slurm.allocate(2), slurm.allocate(2)]) == [["a1", "a2"], ["b1", "b2"]]
