import pytest

from railwatch.agent.topology.graph import Mark, State, mark
from railwatch.agent.topology.node.builder import GraphBuilder
from railwatch.agent.topology.node.paths import PathClass, paths_of
from railwatch.agent.topology.node.read import read_corrections
from railwatch.collectors.common.errors import InputError
from railwatch.collectors.readings.node import Readings
from railwatch.collectors.readings.numa import Numa, NumaNode
from railwatch.collectors.readings.pci import Pci, PciDevice, PciKind
from railwatch.collectors.readings.rdma import Adapter, Port, Rdma
from support import needs
from support.topologies import read_sysfs, simulated_graph, sysfs_from_lspci

GPU = "3D controller: NVIDIA Corporation Device 2330"
NIC = "Infiniband controller: Mellanox Technologies MT2910 Family"
GEN5_X16 = 32e9 * 16 / 8 * 128 / 130


def lspci(bridges, devices):
    link = "\tNUMA node: 0\n\tLnkCap: Speed 32GT/s, Width x16\n\tLnkSta: Speed 32GT/s, Width x16\n"
    titles = {address: f"PCI bridge: Intel\n\tsecondary={bus}" for address, bus in bridges.items()}
    return "".join(f"{address} {title}\n{link}" for address, title in (titles | devices).items())


def test_on_one_numa_node_each_gpu_is_paired_with_the_adapter_under_its_own_switch(tmp_path):
    """https://github.com/k8snetworkplumbingwg/sriov-network-operator/issues/736"""
    # The second switch has the lower bus for its adapter, so pairing in order would cross them.
    first = {"10:01.0": "11", "11:00.0": "12", "12:00.0": "13", "12:01.0": "34"}
    second = {"10:02.0": "21", "21:00.0": "22", "22:00.0": "23", "22:01.0": "24"}
    text = lspci(first | second, {"13:00.0": GPU, "34:00.0": NIC, "23:00.0": GPU, "24:00.0": NIC})
    paths = paths_of(GraphBuilder().build(read_sysfs(sysfs_from_lspci(tmp_path, text, cpus={0: "0-7"}))))
    assert (paths.rail("gpu0"), paths.rail("gpu1")) == (("mlx5_1",), ("mlx5_0",))
    assert (paths.between("gpu0", "mlx5_1").label, paths.gpudirect("gpu0", "mlx5_1")) == ("PIX", True)
    assert (paths.between("gpu0", "mlx5_0").label, paths.gpudirect("gpu0", "mlx5_0")) == ("PHB", False)


def test_hops_latency_and_bottleneck():
    paths = paths_of(simulated_graph("dgx-h100", "pcie-narrow:gpu3"))
    near, middle, far = (paths.pcie("gpu0", adapter) for adapter in ("mlx5_0", "mlx5_3", "mlx5_11"))
    assert [(path.label, path.hops) for path in (near, middle, far)] == [("PXB", 3), ("NODE", 5), ("SYS", 6)]
    assert paths.between("gpu0", "gpu7").latency < near.latency < middle.latency < far.latency
    assert near.bandwidth == pytest.approx(GEN5_X16)
    assert far.bottleneck.id == "socket:numa0-numa1"
    narrow = paths.between("mlx5_5/1", "gpu3")
    assert (narrow.bottleneck.id, narrow.state) == ("pcie:gpu3", State.DEGRADED)
    assert (narrow.bandwidth, narrow.expected_bandwidth) == pytest.approx((GEN5_X16 / 4, GEN5_X16))


def test_a_path_through_switches_is_as_wide_as_its_narrower_end():
    path = paths_of(simulated_graph("dgx-h100", "nvlink-down:gpu5")).between("gpu0", "gpu5")
    assert (path.label, path.bandwidth, path.expected_bandwidth) == ("NV17", 425e9, 450e9)
    assert path.bottleneck.id == "nvlink:gpu5-nvswitch1"
    assert (
        paths_of(simulated_graph("dgx-h100", "nvlink-all-down:gpu3")).between("gpu0", "gpu3").label == "NODE"
    )


def test_acs_takes_gpudirect_away():
    paths = paths_of(simulated_graph("dgx-h100", "pcie-acs:gpu0"))
    assert (paths.gpudirect("gpu0", "mlx5_0"), paths.gpudirect("gpu1", "mlx5_3")) == (False, True)


def test_a_grace_gpu_reaches_its_adapter_over_c2c():
    paths = paths_of(simulated_graph("gb200"))
    assert paths.between("gpu0", "mlx5_0").edges[0].id == "c2c:gpu0"
    assert (paths.gpudirect("gpu0", "mlx5_0"), paths.gpudirect("gpu0", "mlx5_4")) == (True, False)


def test_marks_lower_states_and_paths_follow():
    graph = simulated_graph("dgx-h100")
    marks = [
        Mark("nvswitch0", "sxid", State.FAILED),
        Mark("gpu1", "wear"),
        Mark("gpu2", "hot", State.DEGRADED),
        Mark("gpu2", "ecc", State.FAILED),
        Mark("mlx5_99", "stray", State.FAILED),
    ]
    marked = mark(graph, marks)
    said = {v.id: (v.state, v.findings) for v in marked.nodes if v.findings}
    assert said == {
        "nvswitch0": (State.FAILED, ("sxid",)),
        "gpu1": (State.UP, ("wear",)),
        "gpu2": (State.FAILED, ("ecc", "hot")),
        "node": (State.DEGRADED, ("stray",)),
    }
    assert paths_of(marked).between("gpu0", "gpu1").label == "NV14"
    assert paths_of(graph).between("gpu0", "gpu1").label == "NV18"
    assert mark(graph, []) is graph


def vm(addresses, numa_node):
    """Devices with no bridge above them, as Hyper-V and Nitro present them."""
    kinds = {address: PciKind.NIC if address.startswith("01") else PciKind.GPU for address in addresses}
    nics = [address for address, kind in kinds.items() if kind is PciKind.NIC]
    return Readings(
        pci=Pci(tuple(PciDevice(a, kind, a[:7], numa_node=numa_node) for a, kind in sorted(kinds.items()))),
        numa=Numa((NumaNode(0, tuple(range(48))), NumaNode(1, tuple(range(48, 96))))),
        rdma=Rdma(
            tuple(
                Adapter(f"mlx5_ib{n}", pci_address=a, ports=(Port(1, 4, bandwidth=50e9),))
                for n, a in enumerate(nics)
            )
        ),
    )


AZURE = [f"{domain:04x}:00:00.0" for domain in (1, 2, 3, 8, 9, 10, 11, 12, *range(0x101, 0x109))]


@pytest.mark.parametrize("numa_node", [None, 0])
@pytest.mark.parametrize("addresses", [AZURE, ["0100:00:16.0", "0000:00:17.0", "0000:00:18.0"]])
def test_a_flat_vm_gives_unknown_and_no_rail(addresses, numa_node):
    paths = paths_of(GraphBuilder().build(vm(addresses, numa_node)))
    path = paths.between("gpu0", "mlx5_ib0")
    assert (path.kind, path.hops, path.latency) == (PathClass.UNKNOWN, None, None)
    assert paths.between("gpu0", "gpu1").kind is PathClass.UNKNOWN
    assert (paths.rail("gpu0"), paths.gpudirect("gpu0", "mlx5_ib0")) == ((), None)
    assert (paths.numa("gpu0") is None) == (numa_node is None)


def test_the_vendors_nccl_file_corrects_a_flat_vm():
    corrections = read_corrections(needs.shared("topology/nccl-azure-ndv5.xml").read_bytes(), "ndv5.xml")
    graph = GraphBuilder(corrections=corrections).build(vm(AZURE, None))
    paths = paths_of(graph)
    assert [paths.rail(gpu.id) for gpu in graph.gpus] == [(f"mlx5_ib{n}",) for n in range(8)]
    assert [paths.numa(gpu.id).index for gpu in graph.gpus] == [0] * 4 + [1] * 4
    path = paths.between("gpu3", "mlx5_ib3")
    assert (path.label, path.bandwidth, path.bottleneck.estimated) == ("PIX", pytest.approx(GEN5_X16), True)


def test_a_matrix_cannot_correct_anything():
    with pytest.raises(InputError, match=r"m\.txt: gives no device's PCI address"):
        read_corrections(b"\tGPU0\tCPU Affinity\nGPU0\t X \t0-7\n", "m.txt")
