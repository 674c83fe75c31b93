"""The cards that machines are built from. GPU figures are those that nvidia-smi shows on real ones."""

from msgspec import Struct
from msgspec.structs import replace

AMPERE, ADA, HOPPER, BLACKWELL = 7, 8, 9, 10  # NVML's architecture numbers
NVIDIA, MELLANOX = 0x10DE, 0x15B3


class PciCard(Struct, frozen=True):
    vendor: int
    device: int
    class_code: int
    driver: str
    generation: int
    width: int = 16


class GpuModel(Struct, frozen=True, kw_only=True):
    name: str
    card: PciCard
    subsystem: int
    architecture: int
    compute_capability: tuple[int, int]
    vbios: str
    inforom: str
    ecc_object: str
    memory_mib: int
    reserved_mib: int
    banks: int
    idle_watts: int
    limit_watts: int
    idle_celsius: int
    busy_celsius: int
    max_celsius: int  # the highest operating temperature: zero on the T.Limit scale
    slowdown_celsius: int
    shutdown_celsius: int
    idle_mhz: int
    sm_mhz: int
    memory_mhz: int
    video_mhz: int
    hbm: bool = True  # other memory has no temperature sensor, and such a card has no MIG
    idle_generation: int | None = None  # the PCIe generation that an idle card drops to
    nvlinks: int = 0
    nvlink_version: int = 0  # NVML's enum, not the generation
    nvlink_mbps: int = 0


class MigProfile(Struct, frozen=True):
    slices: int
    multiprocessors: int
    memory_mib: int
    idle_mib: int


H100 = GpuModel(
    name="NVIDIA H100 80GB HBM3", card=PciCard(NVIDIA, 0x2330, 0x030200, "nvidia", 5), subsystem=0x16C1,
    architecture=HOPPER, compute_capability=(9, 0),
    vbios="96.00.A5.00.01", inforom="G520.0200.00.05", ecc_object="7.16",
    memory_mib=81559, reserved_mib=479, banks=2560, idle_watts=70, limit_watts=700,
    idle_celsius=34, busy_celsius=64, max_celsius=87, slowdown_celsius=89, shutdown_celsius=95,
    idle_mhz=345, sm_mhz=1980, memory_mhz=2619, video_mhz=1545,
    nvlinks=18, nvlink_version=6, nvlink_mbps=26562,
)  # fmt: skip
A100 = GpuModel(
    name="NVIDIA A100-SXM4-80GB", card=PciCard(NVIDIA, 0x20B2, 0x030200, "nvidia", 4), subsystem=0x147F,
    architecture=AMPERE, compute_capability=(8, 0),
    vbios="92.00.36.00.02", inforom="G506.0212.00.01", ecc_object="6.16",
    memory_mib=81920, reserved_mib=869, banks=640, idle_watts=62, limit_watts=400,
    idle_celsius=31, busy_celsius=62, max_celsius=85, slowdown_celsius=89, shutdown_celsius=92,
    idle_mhz=210, sm_mhz=1410, memory_mhz=1593, video_mhz=1290,
    nvlinks=12, nvlink_version=4, nvlink_mbps=25000,
)  # fmt: skip
A100_PCIE = replace(
    A100, name="NVIDIA A100 80GB PCIe", card=replace(A100.card, device=0x20B5), subsystem=0x1533,
    vbios="92.00.90.00.0F", inforom="1001.0230.00.03", memory_mhz=1512, idle_watts=44, limit_watts=300,
)  # fmt: skip
GB200 = GpuModel(
    name="NVIDIA GB200", card=PciCard(NVIDIA, 0x2941, 0x030200, "nvidia", 6), subsystem=0x2046,
    architecture=BLACKWELL, compute_capability=(10, 0),
    vbios="97.00.B9.00.69", inforom="G548.0201.00.06", ecc_object="7.16",
    memory_mib=189471, reserved_mib=742, banks=3968, idle_watts=166, limit_watts=1200,
    idle_celsius=28, busy_celsius=60, max_celsius=87, slowdown_celsius=89, shutdown_celsius=92,
    idle_mhz=120, sm_mhz=2062, memory_mhz=3996, video_mhz=1890,
    nvlinks=18, nvlink_version=7, nvlink_mbps=53125,
)  # fmt: skip
GB300 = replace(
    GB200, name="NVIDIA GB300", card=replace(GB200.card, device=0x31C2), memory_mib=284208, limit_watts=1400,
)  # fmt: skip
B200 = replace(
    GB200, name="NVIDIA B200", card=PciCard(NVIDIA, 0x2901, 0x030200, "nvidia", 5), subsystem=0x1999,
    vbios="97.00.FA.00.09", inforom="G525.0220.00.03", memory_mib=183359, reserved_mib=728,
    idle_watts=195, limit_watts=1000, idle_celsius=39, busy_celsius=66, max_celsius=88, slowdown_celsius=91,
    shutdown_celsius=93, sm_mhz=1965, video_mhz=1965,
)  # fmt: skip
L40S = GpuModel(
    name="NVIDIA L40S", card=PciCard(NVIDIA, 0x26B9, 0x030200, "nvidia", 4), subsystem=0x1851,
    architecture=ADA, compute_capability=(8, 9),
    vbios="95.02.66.00.02", inforom="G133.0242.00.03", ecc_object="6.16",
    memory_mib=46068, reserved_mib=609, banks=192, idle_watts=34, limit_watts=350,
    idle_celsius=32, busy_celsius=66, max_celsius=88, slowdown_celsius=90, shutdown_celsius=93,
    idle_mhz=210, sm_mhz=2520, memory_mhz=9001, video_mhz=1965,
    hbm=False, idle_generation=1,
)  # fmt: skip

MIG_PROFILES = {
    "1g.10gb": MigProfile(1, 16, 9984, 9),
    "1g.20gb": MigProfile(1, 26, 20096, 9),
    "2g.20gb": MigProfile(2, 32, 20096, 17),
    "3g.40gb": MigProfile(3, 60, 40448, 26),
    "4g.40gb": MigProfile(4, 64, 40448, 34),
    "7g.80gb": MigProfile(7, 132, 80896, 59),
}


class AdapterCard(Struct, frozen=True):
    card: PciCard
    hca_type: str
    board_id: str
    firmware: str
    lane_gbps: int
    speed: str
    lanes: int = 4


CONNECTX_7 = AdapterCard(
    PciCard(MELLANOX, 0x1021, 0x020700, "mlx5_core", 5), "MT4129", "MT_0000000838", "28.41.1000", 100, "NDR"
)
CONNECTX_7_DUAL = replace(CONNECTX_7, board_id="MT_0000000834", lane_gbps=50, speed="HDR")
CONNECTX_6 = AdapterCard(
    PciCard(MELLANOX, 0x101B, 0x020700, "mlx5_core", 4), "MT4123", "MT_0000000223", "20.39.1002", 50, "HDR"
)
CONNECTX_6_DUAL = replace(CONNECTX_6, board_id="MT_0000000225", lane_gbps=25, speed="EDR")
BLUEFIELD_3 = AdapterCard(
    PciCard(MELLANOX, 0xA2DC, 0x020700, "mlx5_core", 5), "MT41692", "MT_0000000884", "32.43.1014", 50, "HDR"
)
BLUEFIELD_3_400G = replace(BLUEFIELD_3, board_id="MT_0000001188", lane_gbps=100, speed="NDR")
CONNECTX_8 = AdapterCard(
    PciCard(MELLANOX, 0x1023, 0x020700, "mlx5_core", 6), "MT4131", "MT_0000001513", "40.47.3576", 200, "XDR"
)
CONNECTX_8_PLANE = replace(CONNECTX_8, lane_gbps=100, speed="NDR", lanes=2)  # a quarter of it, on Ethernet
# On an HGX B200's baseboard. Its ports lead to the NVSwitches' management, and to no network.
CONNECTX_7_BRIDGE = replace(
    CONNECTX_7, card=replace(CONNECTX_7.card, generation=4, width=2), board_id="MT_0000001121",
    lane_gbps=25, speed="EDR",
)  # fmt: skip

NVSWITCH_2 = PciCard(NVIDIA, 0x1AF1, 0x068000, "nvidia-nvswitch", 3, 2)
NVSWITCH_3 = PciCard(NVIDIA, 0x22A3, 0x068000, "nvidia-nvswitch", 4, 2)
NVME_DRIVE = PciCard(0x144D, 0xA80A, 0x010802, "nvme", 4, 4)
BMC_VIDEO = PciCard(0x1A03, 0x2000, 0x030000, "ast", 2, 1)
