"""Saved topologies from inside a job, from Grace and from machines with a fault."""

import pytest

from railwatch.agent.placement.node.placer import place
from railwatch.agent.placement.request import PlacementRequest
from railwatch.agent.topology.graph import NumaVertex, State
from railwatch.agent.topology.node.paths import paths_of
from railwatch.agent.topology.node.read import read_topology
from railwatch.agent.topology.node.write import write_topology
from railwatch.collectors.common.errors import InputError
from support import needs

COLUMNS = ("CPU Affinity", "NUMA Affinity", "GPU NUMA ID")
PASTED = {"tabs": str, "spaces": str.expandtabs, "one space": lambda text: text.replace("\t", " ")}


def read(text):
    return read_topology(text.encode(), "saved")


def case(name):
    return read(needs.shared(f"cases/files/{name}").read_text())


def matrix(affinities, link, nics=0, columns=3):
    """`affinities` ends each GPU's row, and `link` gives the cell of two devices by their places."""
    names = [f"GPU{n}" for n in range(len(affinities))] + [f"mlx5_{n}" for n in range(nics)]
    lines = ["\t".join(["", *names, *COLUMNS[:columns]])]
    for a, name in enumerate(names):
        cells = [" X " if a == b else link(min(a, b), max(a, b)) for b in range(len(names))]
        lines.append("\t".join([name, *cells, *affinities[a : a + 1]]))
    return "\n".join(lines) + "\n"


def homes(graph):
    nodes = [paths_of(graph).numa(device.id) for device in (*graph.gpus, *graph.adapters)]
    return [node and (node.index, len(node.cpus)) for node in nodes]


def troubled(graph):
    return {edge.id: edge.state for edge in graph.edges if edge.state is not State.UP}


def test_blank_affinity():
    assert homes(case("blank-affinity.txt")) == [(0, 8), (0, 8), (1, 0), (1, 0)]


@pytest.mark.parametrize("pasted", PASTED)
@pytest.mark.parametrize(
    ("affinities", "columns", "expected"),
    [
        (["\t0\t\tN/A", "8-11\t1\t\tN/A"], 3, [(0, 0), (1, 4)]),
        (["\t3\t\tN/A", "\t7\t\tN/A"], 3, [(3, 0), (7, 0)]),
        (["5\t0\t\tN/A", "\t1\t\tN/A"], 3, [(0, 1), (1, 0)]),
        (["0-3\t0", "\t1"], 2, [(0, 4), (1, 0)]),
        (["0-3\t0,3-9\t\t2", "\t1,19-25\t\t18"], 3, [(0, 4), (1, 0)]),
        (["\t0,3-9\t\t2", "\t1,19-25\t\t18"], 3, [(0, 0), (1, 0)]),
        (["0-3\t\t\tN/A", "4-5\t\t\tN/A"], 3, [(0, 4), (1, 2)]),
        (["0-3", ""], 1, [(0, 4), (1, 0)]),
    ],
)
def test_a_blank_cell_does_not_shift_the_others(affinities, columns, expected, pasted):
    assert homes(read(PASTED[pasted](matrix(affinities, lambda *_: "SYS", columns=columns)))) == expected


def test_grace_sys():
    graph = case("grace-sys.txt")
    assert (len(graph.all(NumaVertex)), homes(graph)) == (2, [(0, 72), (1, 72), None, None])


@pytest.mark.parametrize(
    "affinities",
    [
        ["0-3\t0\t\t1"],
        ["0-3\t0\t\t2", "0-3\t0\t\t10", "4-7\t1\t\t18", "4-7\t1\t\t26"],
        ["0-3\t0\t\tN/A", "4-7\t1\t\tN/A"],
    ],
)
def test_no_numa_node_is_made_up_for_an_adapter(affinities):
    graph = read(matrix(affinities, lambda a, b: "NV18" if b < len(affinities) else "SYS", nics=1))
    assert len(graph.all(NumaVertex)) == len({each.split()[1] for each in affinities})
    assert homes(graph)[-1] is None


@pytest.mark.parametrize("affinities", [["0-3\t0\t\tN/A"], ["12-15\t3\t\tN/A", "4-7\t1\t\tN/A"]])
def test_an_adapter_is_on_another_node_where_the_numbers_leave_one(affinities):
    graph = read(matrix(affinities, lambda *_: "SYS", nics=1))
    assert paths_of(graph).between("gpu0", "mlx5_0").label == "SYS"


def test_gpu_without_nvlink():
    graph = case("gpu-without-nvlink.txt")
    assert troubled(graph) == {"nvlink:gpu2-nvswitches": State.DOWN}
    assert "gpu2" in write_topology(graph, "tree").partition("Needs attention")[2]


@pytest.mark.parametrize(
    ("gpus", "link", "down"),
    [
        (8, lambda a, b: "SYS" if {a, b} & {0, 5} else "NV12", ["gpu0-nvswitches", "gpu5-nvswitches"]),
        (4, lambda a, b: "NODE" if a == 0 else "NV6", ["gpu0-gpu1", "gpu0-gpu2", "gpu0-gpu3"]),
        (3, lambda a, b: "NV12" if b == 1 else "NODE", []),  # a bridged pair, and a third card
        (5, lambda a, b: "PHB" if 3 in (a, b) else "NV4", []),  # a DGX Station A100, and its display
        (4, lambda a, b: "SYS" if b == 3 else "NV6", []),  # a job with parts of two bridged sets
    ],
)
def test_a_gpu_lacks_nvlinks_only_where_its_board_must_have_them(gpus, link, down):
    graph = read(matrix([""] * gpus, link, columns=0))
    assert troubled(graph) == {f"nvlink:{ends}": State.DOWN for ends in down}
    assert read(write_topology(graph, "json")) == graph


def dump(*hosts):
    """Each host is a list of GPUs, as their `sm` and their count of links to each of two switches."""
    lines, bus = ['<system version="1">'], 0
    for number, gpus in enumerate(hosts):
        lines.append(f'<cpu host_hash="0x{number + 1}" numaid="0" affinity="ff">')
        for sm, *counts in gpus:
            links = "".join(
                f'<nvlink target="0000:f{switch}:00.0" count="{count}" tclass="0x068000"/>'
                for switch, count in enumerate(counts)
            )
            bus += 1
            lines.append(
                f'<pci busid="0000:{bus:02x}:00.0"><gpu dev="{bus - 1}" sm="{sm}">{links}</gpu></pci>'
            )
        lines.append("</cpu>")
    return "\n".join([*lines, "</system>"])


def test_an_nccl_dump_shows_lost_links_too_but_not_on_another_model():
    assert troubled(read(dump([(90, 9, 9), (90, 9, 7), (90,), (75,)]))) == {
        "nvlink:gpu1-nvswitch1": State.DEGRADED,
        "nvlink:gpu2-nvswitch0": State.DOWN,
        "nvlink:gpu2-nvswitch1": State.DOWN,
    }


def test_fused_hosts():
    with pytest.raises(InputError, match="the dump holds 2 hosts"):
        case("fused-hosts.xml")


def test_hosts_whose_addresses_differ_are_not_read_as_one():
    with pytest.raises(InputError, match=r'^saved:5: the dump holds 3 hosts.*host_hash="0x1"'):
        read(dump(*[[(100, 18)]] * 3))


def test_nor_are_the_matrices_of_two_hosts():
    with pytest.raises(InputError, match=r"^saved:4: a second matrix"):
        read(matrix(["0-3\t0\t\tN/A"] * 2, lambda *_: "PIX") * 2)


def test_split_sockets():
    assert place(case("split-sockets.txt"), PlacementRequest(gpus=2, busy=(0, 1))).hosts[0].gpus == (3, 4)


def test_a_job_that_has_to_span_sockets_scores_less():
    graph = read(matrix(["0-3\t0"] * 2 + ["4-7\t1"] * 2, lambda a, b: "SYS", columns=2))
    scores = [place(graph, PlacementRequest(gpus=2, busy=busy)).score for busy in ((0, 1), (0, 2))]
    assert scores[0] == 100 > scores[1]


def test_one_socket_is_chosen_even_if_the_link_between_two_is_faster_than_pcie():
    emerald_rapids = 'arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="207"'
    gpu = '<pci busid="0000:{}{}:00.0" class="0x030200" link_speed="16 GT/s" link_width="16"/>'
    cpus = "".join(
        f'<cpu numaid="{node}" affinity="{mask}" {emerald_rapids}>'
        + "".join(gpu.format(node, n) for n in range(3))
        + "</cpu>"
        for node, mask in enumerate(("0f", "f0"))
    )
    assert place(read(f"<system>{cpus}</system>"), PlacementRequest(gpus=2, busy=(0, 1))).hosts[0].gpus == (
        3,
        4,
    )
