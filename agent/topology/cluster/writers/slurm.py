"""Slurm's topology.conf, as a tree or as blocks, and its topology.yaml.

A Slurm "switch" is one of our groups. Listing real leaves would put a host under several, one for each
rail, which Slurm logs as an error.
"""

import re
from collections import defaultdict

from .....collectors.common.errors import InputError
from ..groups import UNPLACED
from ..hostlists import fold
from ..model import Fabric, Level
from .common import Quoted, children_of, only_hosts, preamble, to_yaml, workers

_NODE_NAME = re.compile(r"(?!.*[0-9]{19})[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")

_Switch = tuple[str, str, str]  # its name, Nodes or Switches, and their list


def write_tree(fabric: Fabric) -> str:
    fabric, text = _listable(fabric)
    return text + "".join(f"SwitchName={name} {key}={listed}\n" for name, key, listed in _switches(fabric))


def write_blocks(fabric: Fabric) -> str:
    fabric, text = _listable(fabric)
    blocks = _blocks(fabric)
    text += "".join(f"BlockName={name} Nodes={fold(hosts)}\n" for name, hosts in blocks.items())
    return text + f"BlockSizes={','.join(map(str, _sizes(blocks)))}\n"


def write_yaml(fabric: Fabric) -> str:
    """The tree is the default. A partition opts for the blocks with `Topology=blocks`."""
    fabric, text = _listable(fabric)
    switches = [
        {"switch": Quoted(name), "nodes" if key == "Nodes" else "children": Quoted(listed)}
        for name, key, listed in _switches(fabric)
    ]
    blocks = _blocks(fabric)
    block = {
        "block_sizes": _sizes(blocks),
        "blocks": [{"block": Quoted(name), "nodes": Quoted(fold(hosts))} for name, hosts in blocks.items()],
    }
    return text + to_yaml(
        [
            {"topology": "fabric", "cluster_default": True, "tree": {"switches": switches}},
            {"topology": "blocks", "cluster_default": False, "block": block},
        ]
    )


def _listable(fabric: Fabric) -> tuple[Fabric, str]:
    hosts = workers(fabric)
    names = {name: name for name in hosts if _NODE_NAME.fullmatch(name)}
    if not names:
        # Slurm would take an empty file, and run with no topology.
        raise InputError(
            "the fabric has no host that Slurm could name; its adapters' descriptions must name hosts"
        )
    return only_hosts(fabric, names), preamble(fabric, (name for name in hosts if name not in names), "Slurm")


def _switches(fabric: Fabric) -> list[_Switch]:
    """A job cannot span two trees, so hosts of unknown place hang from the largest fabric."""
    unplaced = [name for name, host in fabric.hosts.items() if not host.placed]
    placed = only_hosts(fabric, {name: name for name, host in fabric.hosts.items() if host.placed})
    below = {parent: [group.name for group in groups] for parent, groups in children_of(placed).items()}
    switches = [(group.name, "Nodes", fold(group.hosts)) for group in placed.groups_at(Level.LEAF)]
    if unplaced:
        switches.append((UNPLACED, "Nodes", fold(unplaced)))
        if largest := max(placed.groups_at(Level.FABRIC), key=lambda group: len(group.hosts), default=None):
            below[largest.name].append(UNPLACED)
    above = [*placed.groups_at(Level.SPINE), *placed.groups_at(Level.FABRIC)]
    return switches + [(group.name, "Switches", fold(below[group.name])) for group in above]


def _blocks(fabric: Fabric) -> dict[str, list[str]]:
    """An NVLink domain, whole even if it spans leaf groups; else a leaf group. Slurm pairs neighbouring
    blocks, so they are listed in the order of the tree."""
    order = {name: place for place, name in enumerate(fabric.groups)}
    domains: dict[str, str] = {}
    blocks = defaultdict(list)
    for host in sorted(
        fabric.hosts.values(), key=lambda host: [order[host.levels[level]] for level in Level]
    ):
        if host.nvlink_domain:
            name = domains.setdefault(host.nvlink_domain, host.levels[Level.NVLINK])
        else:
            name = host.levels[Level.LEAF] if host.placed else UNPLACED
        blocks[name].append(host.name)
    return blocks


def _sizes(blocks: dict[str, list[str]]) -> list[int]:
    """No block may be smaller than the first size, and each later one doubles it."""
    least = min(map(len, blocks.values()))
    return [least << power for power in range(len(blocks).bit_length())]
