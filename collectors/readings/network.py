"""Network interfaces, from netlink."""

from .base import Reading


class Interface(Reading, frozen=True):
    name: str
    up: bool
    state: str = "unknown"  # the kernel's operstate in lower case, or "missing" once it has vanished
    mtu: int | None = None
    bond: str | None = None  # the bond that it belongs to
    carrier_changes: int | None = None
    pause_transmit_frames: int | None = None
    pause_receive_frames: int | None = None
    admin_up: bool | None = None  # `ip link set up`. Only then does a lost carrier speak of the cable
    pci_address: str | None = None  # of its function, which Linux has told since 5.14


class Network(Reading, frozen=True):
    """The interfaces of RDMA ports, the bonds that they belong to and those bonds' other members."""

    interfaces: tuple[Interface, ...] = ()
