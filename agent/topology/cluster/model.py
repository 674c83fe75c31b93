"""The switch fabric: what one source saw (`Scan`), and the joined view (`Fabric`).

Bandwidths are bytes per second, one way; None is "not known". Parts share one space of ids:

    host:gpu017                                    a host
    switch:0002c90400000030                        a switch, by GUID, LLDP chassis id or declared name
    cable:gpu017/mlx5_4/1                          the cable in a host's port
    link:0002c90400000030/17-0002c90500000000/7    a cable between two switches' ports, lesser end first
    adapter:0002c90300001130                       an adapter port of no known host, by GUID
    stray:0002c90300001130                         that port's cable
    peer:gpu017/mlx5_4/1                           in the JSON only: the unknown far end of a cable

In a name, whatever is not a letter, a digit or one of `_.:-~` is percent-encoded.
"""

import re
from collections.abc import Iterator
from enum import StrEnum
from urllib.parse import quote, unquote

import msgspec

from ..graph import Part, Role
from ..rates import is_slow

SCHEMA = 1
MAX_HOST_CABLES = 256  # the work of a layout grows with the square of this
INFINIBAND, ETHERNET = "InfiniBand", "Ethernet"

_PLAIN = re.compile(r"[A-Za-z0-9_.:~-]*").fullmatch


def _escaped(name: str) -> str:
    return name if _PLAIN(name) else quote(name, safe=":", errors="surrogatepass")


def host_id(name: str) -> str:
    return f"host:{_escaped(name)}"


def switch_id(key: str) -> str:
    return f"switch:{_escaped(key)}"


def cable_id(host: str, port: str) -> str:
    """`port` is the id of a port in the host's own graph, such as `mlx5_4/1`."""
    return f"cable:{_escaped(host)}/{'/'.join(map(_escaped, port.split('/')))}"


def link_id(a: str, a_port: str, b: str, b_port: str) -> str:
    """`a` and `b` are switches' keys, in either order."""
    if (b, b_port) < (a, a_port):
        a, a_port, b, b_port = b, b_port, a, a_port
    return f"link:{_escaped(a)}/{_escaped(a_port)}-{_escaped(b)}/{_escaped(b_port)}"


def unclaimed_ids(guid: str) -> tuple[str, str]:
    """Of an adapter port that no known host owns, and of its cable."""
    return f"adapter:{_escaped(guid)}", f"stray:{_escaped(guid)}"


def host_of(component: str) -> str | None:
    """The host that a `host:` or `cable:` id names."""
    kind, _, rest = component.partition(":")
    return unquote(rest.partition("/")[0]) if kind in ("host", "cable") else None


class Record(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    pass


class ScannedSwitch(Record, frozen=True):
    key: str  # a GUID in 16 hex digits, an LLDP chassis id, or a declared name
    name: str = ""
    ports: int | None = None
    lid: int | None = None
    link_layer: str | None = INFINIBAND


class ScannedPort(Record, frozen=True):
    """An adapter's port, and its cable."""

    guid: str  # of the port
    switch: str | None  # a key; None where the cable leads to no switch
    switch_port: str = ""
    description: str = ""  # "gpu017 mlx5_4", if the host has set it
    number: int = 1
    bandwidth: float | None = None
    width: int | None = None
    speed: str | None = None  # "NDR"


class ScannedLink(Record, frozen=True):
    """A cable between two switches, listed once."""

    a: str
    a_port: str
    b: str
    b_port: str
    bandwidth: float | None = None
    width: int | None = None
    speed: str | None = None


class Scan(msgspec.Struct, frozen=True, kw_only=True):
    """What one source saw at one time. It lists only cables that have a link, but for the
    scanning port itself, whose bandwidth is 0 if it has none."""

    switches: tuple[ScannedSwitch, ...] = ()
    ports: tuple[ScannedPort, ...] = ()
    links: tuple[ScannedLink, ...] = ()
    complete: bool = True  # False if some queries went unanswered: what it lacks may well be there


class DeclaredCable(Record, frozen=True):
    host: str
    switch: str  # a key
    adapter: str | None = None  # None: all of the host's adapters that have the role
    role: Role = Role.COMPUTE
    bandwidth: float | None = None


class Declaration(msgspec.Struct, frozen=True, kw_only=True):
    """How the operator says that the fabric is cabled. It tells nothing of state."""

    switches: tuple[ScannedSwitch, ...] = ()
    cables: tuple[DeclaredCable, ...] = ()
    links: tuple[ScannedLink, ...] = ()  # from below (a) to above (b); ports only tell parallel ones apart
    nvlink_domains: dict[str, str] = {}  # by host
    roots: tuple[str, ...] = ()  # keys of the switches that are said to have nothing above them
    retired: tuple[str, ...] = ()  # ids of parts that were removed on purpose


class Level(StrEnum):
    """Widest first. Every host is in one group of each level, and groups nest."""

    FABRIC = "fabric"  # hosts that can reach each other over the compute network
    SPINE = "spine"  # hosts whose leaves share the switches next above them
    LEAF = "leaf"  # hosts that share leaves, on every rail
    NVLINK = "nvlink"  # hosts of one leaf group that share an NVLink domain; else the host alone

    @property
    def above(self) -> "Level | None":
        levels = [None, *Level]
        return levels[levels.index(self) - 1]


class Miswiring(StrEnum):
    RAIL = "rail"  # on a leaf of its own group, but that of another rail
    LEAF = "leaf"  # on a leaf of another group


class Cable(Part, frozen=True, kw_only=True):
    """A host's cable, a link between switches, or an unclaimed port's cable. Down, its bandwidth is 0."""

    source: str  # the id of the host or unclaimed adapter; of two switches, the one of the lower tier
    target: str | None  # the id of a switch; None where nobody knows
    source_port: str = ""  # of a host, the port's id in its own graph: "mlx5_4/1"
    target_port: str = ""
    bandwidth: float | None
    expected_bandwidth: float | None
    width: int | None = None
    # The rest is for the cables of adapters.
    guid: str | None = None  # of the adapter's port
    description: str = ""  # of an unclaimed port's adapter
    role: Role | None = None
    rail: int | None = None  # of a compute cable: its adapter's place among the host's, in PCI order
    inferred: bool = False  # nobody has seen it on `target`: that is where it should be
    miswired: Miswiring | None = None
    expected_target: str | None = None  # of a miswired cable

    @property
    def slow(self) -> bool:
        """Also as last seen, where the latest scan missed it."""
        return is_slow(self.bandwidth, self.expected_bandwidth)

    @property
    def adapter(self) -> str:
        """The adapter's id in the host's own graph."""
        return self.source_port.rpartition("/")[0]


class FabricHost(Part, frozen=True, kw_only=True):
    """Its state is unknown unless its agent answers. Its own findings are in its own graph."""

    name: str
    agent: bool = False  # an agent has reported; else it is known from descriptions or declared
    levels: dict[Level, str] = {}  # the name of its group at every level
    placed: bool = True  # False: nothing says where it is, so each of its groups holds it alone
    nvlink_domain: str | None = None  # only where that can span hosts
    partition_keys: tuple[int, ...] = ()  # of its compute ports
    cables: tuple[Cable, ...] = ()  # compute cables by rail, then the others

    @property
    def compute_cables(self) -> tuple[Cable, ...]:
        return tuple(cable for cable in self.cables if cable.role is Role.COMPUTE)


class FabricSwitch(Part, frozen=True, kw_only=True):
    key: str
    name: str
    tier: int  # 1 for a leaf, 2 for a spine, and so on
    network: str
    role: Role = Role.COMPUTE
    group: str | None = None  # a leaf's leaf group, or a spine's spine group
    rails: tuple[int, ...] = ()  # of a leaf
    ports: int | None = None
    lid: int | None = None
    oversubscription: float | None = None  # expected bandwidth downwards, over that to other switches
    links: tuple[str, ...] = ()  # ids of its links, whichever way they lead


class FabricNetwork(Record, frozen=True, kw_only=True):
    """Switches that are cabled together."""

    name: str  # compute, storage or management; then compute-2 and so on
    role: Role
    link_layer: str | None = None
    tiers: int
    tree: bool  # False if links join switches of one tier, as in a mesh, a torus or a dragonfly


class Group(Record, frozen=True, kw_only=True):
    name: str  # unique across levels, and safe as a Kubernetes label value and a Slurm switch name
    level: Level
    parent: str | None = None
    hosts: tuple[str, ...] = ()  # names, in natural order
    switches: tuple[str, ...] = ()  # ids: a leaf group's leaves, a spine group's spines
    oversubscription: float | None = None


class Fabric(msgspec.Struct, frozen=True, kw_only=True):
    """Never changed in place. A part that has not changed is the same object in the next Fabric, and so
    is each of these dicts, so `is` finds what is new."""

    hosts: dict[str, FabricHost] = {}  # by name, in natural order
    switches: dict[str, FabricSwitch] = {}  # by id
    links: dict[str, Cable] = {}  # by id
    unclaimed: dict[str, Cable] = {}  # by id
    networks: dict[str, FabricNetwork] = {}  # by name
    groups: dict[str, Group] = {}  # by name, widest level first
    complete: bool = True  # False while the latest scan of some source is incomplete
    simulated: bool = False

    def groups_at(self, level: Level) -> list[Group]:
        return [group for group in self.groups.values() if group.level is level]

    def uplinks(self, switch: str) -> list[Cable]:
        """A switch's links to the tiers above it, and to its own tier."""
        own = self.switches[switch]
        links = (self.links[link] for link in own.links)
        return [link for link in links if self.switches[link.source].tier == own.tier]

    def cables(self) -> Iterator[Cable]:
        """Hosts' cables, links, then the cables of unclaimed ports."""
        for host in self.hosts.values():
            yield from host.cables
        yield from self.links.values()
        yield from self.unclaimed.values()

    def part(self, component: str) -> FabricHost | FabricSwitch | Cable | None:
        if host := self.hosts.get(host_of(component) or ""):
            return host if host.id == component else next((c for c in host.cables if c.id == component), None)
        return self.switches.get(component) or self.links.get(component) or self.unclaimed.get(component)
