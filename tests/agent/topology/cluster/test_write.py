import json
import re
import subprocess
from pathlib import Path

import networkx
import pytest
import yaml
from ClusterShell.NodeSet import NodeSet
from hypothesis import example, given, settings
from hypothesis import strategies as st

from railwatch.agent.topology.cluster.hostlists import expand, fold
from railwatch.agent.topology.cluster.model import (
    Declaration,
    DeclaredCable,
    Level,
    ScannedLink,
    ScannedSwitch,
)
from railwatch.agent.topology.cluster.names import hashed_name
from railwatch.agent.topology.cluster.read import read_fabric
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.agent.topology.cluster.write import WRITERS, write_fabric
from railwatch.agent.topology.cluster.writers.common import only_hosts
from railwatch.agent.topology.cluster.writers.labels import label_keys, node_labels
from railwatch.collectors.common.errors import InputError
from support import needs
from support.cabling import fabric_of, scan_of
from support.fleets import Fleet

# Kubernetes' rules for a label's value and for an object's name.
LABEL_VALUE = re.compile(r"(?=.{1,63}\Z)([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]")
OBJECT_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


def troubled():
    fleet = Fleet(12, "gb200", per_leaf=4, spines=2, cables=2, groups_per_pod=8, domain_size=2)
    tracker = fleet.tracker()
    hurt = fleet.pull_cable("gpu001", 1) + fleet.kill_switch(fleet.leaf(2, 3))
    hurt += fleet.swap_cables(("gpu004", 0), ("gpu004", 2)) + fleet.slow_uplink(
        fleet.uplinks(fleet.leaf(0, 0))[0]
    )
    fleet.feed(tracker, hurt).update_host("gpu099", None)
    return tracker.fabric()


def mixed():
    """Four hosts in two NVLink domains, and two without one, under one spine."""
    tracker = FabricTracker()
    cabling = {f"{host}{n} mlx5_0": host for host, count in (("gb", 4), ("h", 2)) for n in range(count)}
    tracker.update_scan("ib", scan_of(cabling, [("gb", "spine"), ("h", "spine")]))
    tracker.declare(Declaration(nvlink_domains={f"gb{n}": f"rack{n // 2}" for n in range(4)}))
    return tracker.fabric()


def objects(fabric, output, **options):
    return list(yaml.safe_load_all(write_fabric(fabric, output, **options)))


def test_summary():
    assert write_fabric(troubled(), "summary") == (Path(__file__).parent / "summary.txt").read_text()


def test_the_document_loads_with_networkx_and_reads_back():
    fabric = troubled()
    text = write_fabric(fabric, "json")
    graph = networkx.node_link_graph(json.loads(text), edges="edges")
    assert graph.number_of_edges() == 12 * 6 + 12 * 4
    assert all("kind" in vertex for vertex in graph.nodes.values())
    assert all(
        {"kind", "state", "bandwidth", "expected_bandwidth"} <= e.keys() for *_, e in graph.edges.data()
    )
    assert networkx.shortest_path_length(graph, "host:gpu000", "host:gpu005") == 4
    assert read_fabric(text.encode(), "file") == fabric


def test_slurm_tree_keeps_a_host_of_unknown_place_schedulable():
    assert write_fabric(troubled(), "slurm-tree").splitlines() == [
        "# Written by railwatch from a simulated fabric.",
        "SwitchName=leaf-gpu000 Nodes=gpu[000-003]",
        "SwitchName=leaf-gpu004 Nodes=gpu[004-007]",
        "SwitchName=leaf-gpu008 Nodes=gpu[008-011]",
        "SwitchName=unplaced Nodes=gpu099",
        "SwitchName=spine-compute Switches=leaf-gpu[000,004,008]",
        "SwitchName=compute Switches=spine-compute,unplaced",
    ]


def test_blocks_are_nvlink_domains_and_else_leaf_groups():
    assert write_fabric(mixed(), "slurm-block").splitlines()[1:] == [
        "BlockName=nvlink-rack0 Nodes=gb[0-1]",
        "BlockName=nvlink-rack1 Nodes=gb[2-3]",
        "BlockName=leaf-h Nodes=h[0-1]",
        "BlockSizes=2",
    ]
    spanning = Fleet(4, "gb200", per_leaf=2, domain_size=4).fabric()
    assert re.findall("Nodes=.*", write_fabric(spanning, "slurm-block")) == ["Nodes=gpu[000-003]"]


def test_slurm_yaml_has_one_type_in_each_entry_after_its_name():
    ((tree, blocks),) = objects(mixed(), "slurm-yaml")
    assert (list(tree), list(blocks)) == tuple(["topology", "cluster_default", k] for k in ("tree", "block"))
    assert tree["tree"]["switches"][1:3] == [
        {"switch": "leaf-h", "nodes": "h[0-1]"},
        {"switch": "spine-compute", "children": "leaf-gb,leaf-h"},
    ]
    assert blocks["block"]["block_sizes"] == [2]
    assert blocks["block"]["blocks"][0] == {"block": "nvlink-rack0", "nodes": "gb[0-1]"}


def test_kueues_levels_run_from_the_widest_to_the_host_and_every_node_has_each():
    keys = label_keys([("leaf", "example.org/rack")])
    (topology,) = objects(troubled(), "kueue", keys=keys)
    wanted = ["railwatch.io/fabric", "railwatch.io/spine", "example.org/rack", "railwatch.io/nvlink"]
    assert (topology["apiVersion"], topology["kind"]) == ("kueue.x-k8s.io/v1beta1", "Topology")
    assert objects(troubled(), "kueue-v1beta2", keys=keys) == [
        topology | {"apiVersion": "kueue.x-k8s.io/v1beta2"}
    ]
    assert topology["spec"] == {"levels": [{"nodeLabel": key} for key in (*wanted, "kubernetes.io/hostname")]}
    assert [list(node["metadata"]["labels"]) for node in objects(troubled(), "node-labels", keys=keys)] == [
        wanted
    ] * 13


def test_a_tier_has_one_name_and_number_with_and_without_nvlink_domains():
    """https://github.com/volcano-sh/volcano/issues/5732"""

    def tiers(fabric):
        return {
            (each["spec"]["tier"], each["spec"]["tierName"]) for each in objects(fabric, "volcano-tier-names")
        }

    # All that the HyperNode of Volcano 1.12 and 1.13 has.
    assert {key for each in objects(mixed(), "volcano") for key in each["spec"]} == {"tier", "members"}
    assert tiers(mixed()) == {(1, "nvlink"), (2, "leaf"), (3, "spine"), (4, "fabric")}
    assert tiers(Fleet(4).fabric()) == tiers(mixed()) - {(1, "nvlink")}
    leaves = {each["metadata"]["name"] for each in objects(mixed(), "volcano") if each["spec"]["tier"] == 2}
    assert leaves == {"leaf-gb", "leaf-h"}


@pytest.mark.parametrize(
    ("pair", "words"),
    [
        (("rack", "a/b"), "not a level"),
        (("leaf", "Example.org/a"), "not a label key"),
        (("leaf", "a" * 64), "not a label key"),
        (("leaf", "railwatch.io/spine"), "of its own"),
        (("leaf", "kubernetes.io/hostname"), "of its own"),
    ],
)
def test_label_keys_that_kueue_would_refuse_are_refused(pair, words):
    with pytest.raises(InputError, match=words):
        label_keys([pair])


@pytest.mark.parametrize("output", ["slurm-tree", "slurm-block", "slurm-yaml", "volcano", "node-labels"])
def test_no_empty_topology_is_written(output):
    with pytest.raises(InputError, match="no host"):
        write_fabric(fabric_of(scan_of({"localhost HCA-1": "leaf"})), output)


def test_hosts_can_be_chosen_and_given_a_schedulers_names():
    fabric = only_hosts(troubled(), {"gpu005": "n5", "gpu006": "n6"})
    assert re.findall(".*Nodes.*", write_fabric(fabric, "slurm-tree")) == [
        "SwitchName=leaf-gpu004 Nodes=n[5-6]"
    ]
    assert (
        read_fabric(
            write_fabric(chosen := only_hosts(troubled(), {"gpu005": "gpu005"}), "json").encode(), "f"
        )
        == chosen
    )


def test_graphviz_draws_it_with_trouble_in_words():
    svg = drawn(troubled())
    assert all(
        words in svg for words in ("gpu001 mlx5_1/1", "DOWN", "DEGRADED", "wrong rail", "leaf&#45;gpu008")
    )


def drawn(fabric):
    text = write_fabric(fabric, "dot")
    result = subprocess.run([needs.program("dot"), "-Tsvg"], input=text, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@given(st.sets(st.from_regex(r"[ab]([0-9]{1,3}-?)?[ab]?[0-9]{0,12}", fullmatch=True), min_size=1))
def test_host_lists_expand_to_what_was_folded(names):
    assert set(NodeSet(fold(names))) == set(expand(fold(names))) == names
    assert not re.search(r"\][^,]", fold(names))


ODD = [
    *(
        "a",
        "A",
        "a_",
        "a-",
        "a.",
        "a b",
        "a,b",
        "a[1-2]",
        "a#",
        "a=b",
        "a\\",
        "a\nSwitchName=x",
        'a"',
        "é",
        "\u212a",
    ),
    *("y", "no", "null", "1e3", "0x10", "007", "1" * 25, "a" * 63, "a" * 64, "a" * 64 + "b", "a" * 300),
    *(
        "unplaced",
        "unplaced-leaf-a",
        "compute",
        "leaf-a",
        "nvlink-a",
        hashed_name("a b"),
        hashed_name("A"),
        "\1",
        "\0a",
        "\2a",
        "\xa0\ufeff",
    ),
]
NAMES = st.sampled_from(ODD) | st.text(min_size=1)


def named(hosts, switches, domains=()):
    """Each switch is a leaf under one spine; hosts are dealt out to them."""
    tracker = FabricTracker()
    keys = [f"s{number}" for number in range(len(switches))]
    tracker.declare(
        Declaration(
            switches=(*map(ScannedSwitch, keys, switches), ScannedSwitch("top", switches[0])),
            cables=tuple(
                DeclaredCable(host, keys[n % len(keys)]) for n, host in enumerate(["plain", *hosts])
            ),
            links=tuple(ScannedLink(key, "1", "top", key) for key in keys),
            nvlink_domains=dict(zip(hosts, domains, strict=False)),
        )
    )
    return tracker.fabric(), min(len(keys), len(hosts) + 1)


@settings(max_examples=60)
@given(
    st.lists(NAMES, unique=True, max_size=8),
    st.lists(NAMES, min_size=1, max_size=5),
    st.lists(NAMES, max_size=3),
)
@example(ODD, ODD, ODD)
def test_no_name_breaks_a_label_or_a_file_and_distinct_names_stay_distinct(hosts, switches, domains):
    fabric, leaves = named(hosts, switches, domains)
    assert len({host.levels[Level.LEAF] for host in fabric.hosts.values() if host.placed}) == leaves
    assert all(
        LABEL_VALUE.fullmatch(value) for host in fabric.hosts.values() for value in node_labels(host).values()
    )
    assert read_fabric(write_fabric(fabric, "json").encode(), "file") == fabric
    assert all(
        line.isprintable()
        for output in WRITERS.keys() - {"json"}
        for line in write_fabric(fabric, output).split("\n")
    )
    check_slurm(fabric)
    check_volcano(fabric)


def check_slurm(fabric):
    lines = write_fabric(fabric, "slurm-tree").splitlines()
    rows = [
        re.fullmatch(r"SwitchName=([\w.-]{1,64}) (Nodes|Switches)=([\w.,\[\]-]+)", x)
        for x in lines
        if x[0] != "#"
    ]
    listed = {
        key: [name for row in rows if row[2] == key for name in NodeSet(row[3])]
        for key in ("Nodes", "Switches")
    }
    switches = [row[1] for row in rows]
    assert len(set(switches)) == len(switches) == len(listed["Switches"]) + 1
    assert set(listed["Switches"]) < set(switches)
    assert set(listed["Nodes"]) <= fabric.hosts.keys()
    assert len(listed["Nodes"]) + sum("Left out" in line for line in lines) == len(fabric.hosts)
    ((tree, blocks),) = objects(fabric, "slurm-yaml")
    assert [switch["switch"] for switch in tree["tree"]["switches"]] == switches
    assert sorted(n for block in blocks["block"]["blocks"] for n in NodeSet(block["nodes"])) == sorted(
        listed["Nodes"]
    )


def check_volcano(fabric):
    tree = networkx.DiGraph()
    hypernodes = objects(fabric, "volcano")
    names = {("HyperNode", each["metadata"]["name"]) for each in hypernodes}
    for each in hypernodes:
        for member in each["spec"]["members"]:
            child = member["type"], member["selector"]["exactMatch"]["name"]
            assert child in names or child[0] == "Node"
            tree.add_edge(("HyperNode", each["metadata"]["name"]), child)
    assert len(names) == len(hypernodes)
    assert networkx.is_arborescence(tree)
    assert all(OBJECT_NAME.fullmatch(name) for _, name in tree)


def test_names_that_other_yaml_parsers_would_misread_are_quoted():
    text = write_fabric(named(["y", "1e3"], ["leaf"])[0], "volcano")
    assert all(f'name: "{name}"' in text for name in ("y", "1e3"))


def test_no_name_breaks_the_picture():
    assert drawn(named(ODD, ODD)[0]).count('class="node"') == 2 * len(ODD) + 1
