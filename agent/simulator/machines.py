"""The machines that can be simulated, as data."""

from collections.abc import Mapping

from msgspec.structs import replace

from . import parts
from .layout import (
    AdapterSlot,
    DeviceSlot,
    GpuInstance,
    GpuSlot,
    Machine,
    PciPath,
    Processors,
    direct,
    in_domain,
    switched,
    twice_switched,
)
from .parts import AdapterCard


def _dual_port(
    number: int, model: AdapterCard, root: int, bus: int, node: int, *, cabled: bool = True
) -> tuple[AdapterSlot, ...]:
    """A card whose first port is for InfiniBand storage, and whose second is in the management bond."""
    first, second = (direct(root, bus, function=function) for function in (0, 1))
    return (
        AdapterSlot(f"mlx5_{number}", model, first, node, cabled=cabled),
        AdapterSlot(f"mlx5_{number + 1}", model, second, node, ethernet=True, bond="bond0"),
    )


_XEON_8480 = Processors(
    vendor="GenuineIntel", family=6, model=143, name="Intel(R) Xeon(R) Platinum 8480C",
    root_port=(0x8086, 0x352A), pcie_generation=5, cores_per_node=56, gib_per_node=1008, remote_distance=21,
)  # fmt: skip
_XEON_6338 = replace(
    _XEON_8480, model=106, name="Intel(R) Xeon(R) Gold 6338 CPU @ 2.00GHz",
    root_port=(0x8086, 0x347A), pcie_generation=4, cores_per_node=32, gib_per_node=504, remote_distance=20,
)  # fmt: skip
_EPYC_7742 = Processors(
    vendor="AuthenticAMD", family=23, model=49, name="AMD EPYC 7742 64-Core Processor",
    root_port=(0x1022, 0x1483), pcie_generation=4, nodes=8, cores_per_node=16, gib_per_node=252,
    remote_distance=32,
)  # fmt: skip
_EPYC_9354 = replace(
    _EPYC_7742, family=25, model=17, name="AMD EPYC 9354 32-Core Processor",
    root_port=(0x1022, 0x14AB), pcie_generation=5, nodes=2, cores_per_node=32, gib_per_node=378,
)  # fmt: skip
_GRACE = Processors(
    vendor="arm", root_port=(0x10DE, 0x22B1), pcie_generation=5, cores_per_node=72, threads=1,
    gib_per_node=478, remote_distance=40,
)  # fmt: skip

_H100_ROOTS = (0x15, 0x3D, 0x4C, 0x5B, 0x97, 0xBD, 0xCB, 0xD9)
_DGX_H100 = Machine(
    name="dgx-h100",
    description="8 H100 on 4 NVSwitches, a 400G adapter beside each, 4 storage and management ports",
    processors=_XEON_8480,
    kernel="6.8.0-1043-nvidia",
    driver="590.48.01",
    cuda=13010,
    gpu_model=parts.H100,
    gpus=tuple(
        GpuSlot(twice_switched(root, 2, root + 6), index // 4, minor, module_id)
        for index, (root, minor, module_id) in enumerate(
            zip(_H100_ROOTS, (2, 3, 0, 1, 6, 7, 4, 5), (7, 5, 6, 8, 1, 3, 4, 2), strict=True)
        )
    ),
    adapters=(
        *(
            AdapterSlot(f"mlx5_{number}", parts.CONNECTX_7, switched(root, 0, root + 3), index // 4, index)
            for index, (number, root) in enumerate(zip((0, 3, 4, 5, 6, 9, 10, 11), _H100_ROOTS, strict=True))
        ),
        *_dual_port(1, parts.CONNECTX_7_DUAL, 0x26, 0x29, 0),
        *_dual_port(7, parts.CONNECTX_7_DUAL, 0xA7, 0xAA, 1, cabled=False),
    ),
    nvswitches=tuple(DeviceSlot(parts.NVSWITCH_3, switched(0x04, port, 0x07 + port), 0) for port in range(4)),
    others=(
        DeviceSlot(parts.BMC_VIDEO, direct(0x00, 0x02, port=0x0E), 0),
        DeviceSlot(parts.NVME_DRIVE, direct(0x26, 0x2D, port=5), 0),
    ),
    pcie_switch=(parts.MELLANOX, 0x1979),
)

_MIG_LAYOUTS = (
    (
        GpuInstance(2, "3g.40gb"),
        GpuInstance(3, "2g.20gb"),
        GpuInstance(9, "1g.10gb"),
        GpuInstance(10, "1g.10gb"),
    ),
    tuple(GpuInstance(number, "1g.10gb") for number in range(7, 14)),
    (GpuInstance(1, "4g.40gb"), GpuInstance(2, "3g.40gb", compute_slices=(1, 2))),
    (GpuInstance(0, "7g.80gb"),),
    *[()] * 4,
)
# What mig-repartition cuts. Id 2 comes back with its old profile, and id 3 with another.
REPARTITIONED = (GpuInstance(2, "3g.40gb"), GpuInstance(3, "1g.20gb"), GpuInstance(4, "2g.20gb"))
_H100_MIG = replace(
    _DGX_H100,
    name="h100-mig",
    description="dgx-h100 with GPUs 0-3 cut into mixed MIG profiles, one of them into compute instances",
    gpus=tuple(replace(slot, mig=mig) for slot, mig in zip(_DGX_H100.gpus, _MIG_LAYOUTS, strict=True)),
)

_A100_ROOTS, _A100_NODES = (0x00, 0x40, 0x80, 0xB0), (3, 1, 7, 5)
_DGX_A100 = Machine(
    name="dgx-a100",
    description="8 A100 on 6 NVSwitches, 8 200G adapters, 8 NUMA nodes, an old driver and no GPM",
    processors=_EPYC_7742,
    kernel="5.15.0-1029-nvidia",
    driver="535.54.03",
    cuda=12020,
    gpu_model=parts.A100,
    gpus=tuple(
        GpuSlot(twice_switched(_A100_ROOTS[i // 2], 8 * (i % 2), bus), _A100_NODES[i // 2], i ^ 2, 8 - i)
        for i, bus in enumerate((0x07, 0x0F, 0x47, 0x4E, 0x87, 0x90, 0xB7, 0xBD))
    ),
    adapters=(
        *(
            AdapterSlot(
                f"mlx5_{i + 2 * (i // 4)}",
                parts.CONNECTX_6,
                switched(_A100_ROOTS[i // 2], 4 + 8 * (i % 2), bus),
                _A100_NODES[i // 2],
                gpu=i,
            )
            for i, bus in enumerate((0x0C, 0x12, 0x4B, 0x54, 0x8D, 0x94, 0xBA, 0xBF))
        ),
        *_dual_port(4, parts.CONNECTX_6_DUAL, 0x60, 0x61, 0),
        *_dual_port(10, parts.CONNECTX_6_DUAL, 0xE0, 0xE1, 4),
    ),
    nvswitches=tuple(DeviceSlot(parts.NVSWITCH_2, switched(0xC1, port, 0xC4 + port), 5) for port in range(6)),
    others=(DeviceSlot(parts.NVME_DRIVE, direct(0x20, 0x22), 2),),
)

_GB200 = Machine(
    name="gb200",
    description="A GB200 NVL72 tray: 4 GPUs on 2 Grace CPUs, NVLink 5 to switches outside the host",
    processors=_GRACE,
    kernel="6.14.0-1013-nvidia-64k",
    driver="580.173.02",
    cuda=13000,
    gpu_model=parts.GB200,
    gpus=tuple(
        GpuSlot(direct(0, 1, port=0, domain=domain), i // 2, i, (i ^ 1) + 1, memory_node=2 + 8 * i)
        for i, domain in enumerate((0x08, 0x09, 0x18, 0x19))
    ),
    adapters=tuple(
        AdapterSlot(f"mlx5_{number}", parts.CONNECTX_7, switched(0, 0, 3, domain=domain), i // 2, gpu=i)
        for i, (number, domain) in enumerate(((0, 0x00), (1, 0x02), (3, 0x10), (4, 0x12)))
    )
    + tuple(
        AdapterSlot(
            f"mlx5_{number}", parts.BLUEFIELD_3, switched(0, 0, 3, domain=domain), node, ethernet=True
        )
        for node, (number, domain) in enumerate(((2, 0x06), (5, 0x16)))
    ),
    pcie_switch=(parts.MELLANOX, 0x1979),
    multi_node_nvlink=True,
)

_BRIDGES = (2, 3, 0, 1, 5, 4, 7, 6)  # each GPU's peer
_PCIE_BRIDGED = Machine(
    name="pcie-bridged",
    description="8 A100 PCIe under 2 switches, with NVLink bridges on 0-2, 1-3, 4-5 and 6-7",
    processors=_XEON_6338,
    kernel="5.14.0-570.17.1.el9_6.x86_64",
    driver="575.57.08",
    cuda=12090,
    gpu_model=parts.A100_PCIE,
    gpus=tuple(
        GpuSlot(switched(root, 4 * (i % 4), root + 3 + i % 4), i // 4, (i + 4) % 8, 1, bridged_to=peer)
        for i, (root, peer) in enumerate(zip([0x4A] * 4 + [0xC9] * 4, _BRIDGES, strict=True))
    ),
    adapters=tuple(
        AdapterSlot(f"mlx5_{node}", parts.CONNECTX_6, switched(root, 0x10, root + 7), node, gpu=4 * node)
        for node, root in enumerate((0x4A, 0xC9))
    ),
    others=(DeviceSlot(parts.BMC_VIDEO, direct(0x00, 0x03, port=0x1C), 0),),
)

_ROCE_L40S = Machine(
    name="roce-l40s",
    description="4 L40S on root ports with no NVLink, and 2 200G RoCE adapters with pause frames",
    processors=_EPYC_9354,
    kernel="6.8.0-90-generic",
    driver="595.80",
    cuda=13020,
    gpu_model=parts.L40S,
    gpus=tuple(
        GpuSlot(direct(root, root + 1), i // 2, i ^ 1, 1) for i, root in enumerate((0x00, 0x20, 0x80, 0xA0))
    ),
    adapters=tuple(
        AdapterSlot(
            f"mlx5_{node}", parts.CONNECTX_7_DUAL, direct(root, root + 1), node, 2 * node, ethernet=True
        )
        for node, root in enumerate((0x40, 0xC0))
    ),
    others=(DeviceSlot(parts.BMC_VIDEO, direct(0x60, 0x62, port=5), 0),),
)

_ROCE_BONDED = replace(
    _ROCE_L40S,
    name="roce-bonded",
    description="roce-l40s with both ports of each card in a bond, which makes them one RDMA device",
    adapters=tuple(
        replace(adapter, name=f"mlx5_bond_{number}", bond=f"bond{number}", functions=2)
        for number, adapter in enumerate(_ROCE_L40S.adapters)
    ),
)


def _tray_rail(gpu: int, function: int = 0) -> PciPath:
    """A ConnectX-8 is below a PCIe switch of its own, which it shares with no GPU."""
    return in_domain((0x00, 0x02, 0x10, 0x12)[gpu], "00:00.0", "01:00.0", "02:00.0", f"03:00.{function}")


# Each smiN shares mlx5_N's PCI function, shows its cable as four ports, and stays when a pod takes mlx5_N.
_GB300 = replace(
    _GB200,
    name="gb300",
    description="A GB300 NVL72 tray: 4 800G ConnectX-8, each with an `smi` device, and a BlueField front end",
    gpu_model=parts.GB300,
    gpus=tuple(
        replace(slot, path=in_domain(domain, "00:00.0", "01:00.0", port, "04:00.0", "05:00.0", "06:00.0"))
        for slot, domain, port in zip(
            _GB200.gpus, (0x08, 0x09, 0x18, 0x19), ("02:03.0", "02:01.0") * 2, strict=True
        )
    ),
    adapters=(
        *(
            AdapterSlot(f"mlx5_{i}", parts.CONNECTX_8, _tray_rail(i), i // 2, i, management_device=f"smi{i}")
            for i in range(4)
        ),
        *(
            AdapterSlot(f"mlx5_{4 + i}", parts.BLUEFIELD_3_400G, path, 1, ethernet=True)
            for i, path in enumerate(direct(0, 1, port=0, function=each, domain=0x16) for each in (0, 1))
        ),
    ),
)

_PLANE_RAILS = tuple(
    AdapterSlot(
        f"rdma_rail{i}", parts.CONNECTX_8_PLANE, _tray_rail(i), i // 2, i,
        ethernet=True, functions=4, switchdev=True,
    )
    for i in range(4)
)  # fmt: skip
# Of a rail's 24 ports (72 on a real tray), every sixth is an uplink and the rest are representors.
# A rail's virtual function, and its representor at port 1, are up only while its GPU has a job.
_GB300_ROCE = replace(
    _GB300,
    name="gb300-roce",
    description="A GB300 tray in switchdev mode: 4 RoCE rails of 4 planes, used through virtual functions",
    adapters=(
        *_PLANE_RAILS,
        *(
            AdapterSlot(
                f"rdma_vf_rail{i}", rail.model, _tray_rail(i, 4), i // 2, i,
                ethernet=True, virtual=True, parent=rail.name,
            )
            for i, rail in enumerate(_PLANE_RAILS)
        ),
        AdapterSlot("mlx5_8", parts.CONNECTX_7_DUAL, direct(0, 1, port=0, domain=0x07), 0, ethernet=True),
        AdapterSlot("mlx5_17", parts.CONNECTX_7_DUAL, direct(0, 1, port=0, domain=0x17), 1,
                    ethernet=True, cabled=False),
    ),
)  # fmt: skip

# mlx5_0 to mlx5_3 manage the NVSwitches, and only two of them say so in their VPD.
_HGX_B200 = replace(
    _DGX_H100,
    name="hgx-b200",
    description="8 B200 with a 400G adapter each. The NVSwitches are off the PCI bus, behind a ConnectX-7",
    driver="580.105.08",
    cuda=13000,
    gpu_model=parts.B200,
    adapters=(
        *(
            AdapterSlot(
                f"mlx5_{i}", parts.CONNECTX_7_BRIDGE, direct(4, 5, function=i), 0, manages_nvswitches=True
            )
            for i in range(4)
        ),
        *(
            replace(rail, name=f"mlx5_{number}")
            for rail, number in zip(_DGX_H100.adapters[:8], (4, 7, 8, 9, 10, 11, 12, 13), strict=True)
        ),
        *(
            AdapterSlot(f"mlx5_{5 + i}", parts.BLUEFIELD_3, direct(0x26, 0x29, function=i), 0, ethernet=True)
            for i in range(2)
        ),
    ),
    nvswitches=(),
)

# No virtual function has a physfn, and mlx5_an0 leaves the bus during one round of jobs in seven.
_CLOUD_VM = Machine(
    name="cloud-vm",
    description="8 H100 in a VM: flat PCI with no NVSwitch, 8 400G virtual functions and one for management",
    processors=replace(_XEON_8480, cores_per_node=48, threads=1, gib_per_node=932),
    kernel="5.15.0-1088-azure",
    driver="570.172.08",
    cuda=12080,
    gpu_model=parts.H100,
    gpus=tuple(
        GpuSlot(in_domain(domain, "00:00.0"), i // 4, i, _DGX_H100.gpus[i].module_id)
        for i, domain in enumerate((0x1, 0x2, 0x3, 0x8, 0x9, 0xA, 0xB, 0xC))
    ),
    adapters=(
        *(
            AdapterSlot(f"mlx5_ib{i}", parts.CONNECTX_7, (f"{0x101 + i:04x}:00:00.0",), i // 4, i,
                        virtual=True)
            for i in range(8)
        ),
        AdapterSlot(
            "mlx5_an0", parts.CONNECTX_6_DUAL, in_domain(0x7870, "00:02.0"), 0,
            ethernet=True, virtual=True, removable=True,
        ),
    ),
)  # fmt: skip

MACHINES: Mapping[str, Machine] = {
    machine.name: machine
    for machine in (
        _DGX_H100, _DGX_A100, _H100_MIG, _HGX_B200, _GB200, _GB300, _GB300_ROCE,
        _PCIE_BRIDGED, _ROCE_L40S, _ROCE_BONDED, _CLOUD_VM,
    )
}  # fmt: skip
