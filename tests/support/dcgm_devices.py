"""What the stand-in DCGM engine holds. `values` are by field id, in DCGM's units; a float is a double."""

from dataclasses import dataclass, field

DISABLED, DOWN, UP = 1, 2, 3  # link states

PROFILING = {
    1001: 0.97, 1002: 0.88, 1003: 0.31, 1004: 0.62, 1005: 0.44, 1006: 0.0, 1007: 0.12, 1008: 0.03,
    1009: 210_000_000, 1010: 1_300_000_000, 1011: 41_000_000_000, 1012: 40_000_000_000,
}  # fmt: skip


@dataclass
class Link:
    state: int = UP
    values: dict = field(default_factory=dict)


@dataclass
class Instance:
    """A MIG GPU instance."""

    id: int  # NVML's
    profile: str
    devices: dict  # compute instance id -> (UUID, slices)
    values: dict = field(default_factory=dict)

    @property
    def slices(self):
        return int(self.profile.partition("g")[0])


@dataclass
class Gpu:
    values: dict
    links: list = field(default_factory=list)
    instances: list = field(default_factory=list)
    lost: bool = False  # the engine knows it: it is off the list of working GPUs, and no group takes it
    blank: bool = False  # the driver fails every call
    age: float = 0.0  # seconds since it was last sampled
    sampled: bool = True  # False while an engine that is starting has yet to reach it

    @property
    def uuid(self):
        return self.values[54]


@dataclass
class Switch:
    values: dict
    links: dict  # by number


def _bus_id(address):
    return ("0000" + address).upper()


def _parts(address, first_field):
    return dict(enumerate((int(part, 16) for part in address.replace(".", ":").split(":")), first_field))


def a100(index, uuid=None, pci_address=None):
    """A busy A100-SXM4-80GB."""
    values = {
        50: "NVIDIA A100-SXM4-80GB", 51: "NVIDIA", 52: index, 53: f"165000000{index:04}", 55: index,
        54: uuid or f"GPU-00000000-0000-4000-8000-{index:012x}",
        57: _bus_id(pci_address or f"0000:{0xA0 + index:02x}:00.0"),
        63: 8 << 16, 67: 0, 85: "92.00.36.00.02", 82: "G506.0212.00.01", 70: 0xFF, 71: 0, 72: 0, 73: 0,
        100: 1410, 101: 1593, 102: 1290, 112: 0, 113: 1410, 114: 1593, 115: 1290, 190: 0,
        140: 66, 150: 61, 151: 95, 152: 85, 158: 89, 159: 92, 155: 312.5, 156: 9_000_000_500, 164: 400.0,
        202: 0, 203: 99, 204: 47, 206: 0, 207: 0, 235: 4, 236: 16, 237: 4, 238: 16,
        250: 81920, 251: 20051, 252: 61000, 253: 869, 300: 1,
        **dict.fromkeys((*range(240, 246), *range(310, 314), *range(393, 397)), 0),
        **PROFILING,
    }  # fmt: skip
    return Gpu(values, [Link() for _ in range(12)])


def cut(gpu, profiles):
    """Put a GPU in MIG mode, with an instance for each NVML id in `profiles`."""
    gpu.instances = []
    for id, profile in profiles.items():
        instance = Instance(id, profile, {}, {250: 9728, 251: 9000, 252: 728, 253: 0})
        instance.values |= {number: value for number, value in PROFILING.items() if number < 1009}
        instance.devices[0] = (f"MIG-{gpu.uuid[-12:]}-{id}-{profile}", instance.slices)
        gpu.instances.append(instance)
    for number in (203, 204, 206, 207, *PROFILING):
        gpu.values.pop(number, None)
    gpu.values[67], gpu.links = 1, []


def nvswitches(gpus, pci_addresses):
    """By id, as on an HGX A100: 36 links each, and two of them to each GPU."""
    switches = {}
    for place, address in enumerate(pci_addresses):
        links = {link: Link(DISABLED) for link in range(36)}
        for link in range(2 * len(gpus)):
            far_end = _parts(gpus[link // 2].values[57], 872) | {876: 2 * place + link % 2}
            links[link] = Link(UP, dict.fromkeys(range(784, 789), 0) | far_end)
        switches[8 + place] = Switch({858: 41, 859: 95, 860: 105, 864: 0} | _parts(address, 866), links)
    return switches
