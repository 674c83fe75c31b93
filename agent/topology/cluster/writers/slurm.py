"""Slurm's topology.conf, as a tree or as blocks, and its topology.yaml.

A Slurm "switch" is one of our groups. Listing real leaves would put a host under several, one for each
rail, which Slurm logs as an error.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import NamedTuple

from .....collectors.common.errors import InputError
from ..groups import UNPLACED
from ..hostlists import fold
from ..model import Fabric, Level
from ..readers.slurm import OUR_TOPOLOGIES
from .common import Quoted, children_of, only_hosts, preamble, to_yaml, workers

_NODE_NAME = re.compile(r"(?!.*[0-9]{19})[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")


class Members(NamedTuple):
    """Of a switch or a block."""

    nodes: frozenset[str] = frozenset()
    switches: frozenset[str] = frozenset()


def write_tree(fabric: Fabric) -> str:
    fabric, text = _listable(fabric)
    return text + "".join(f"{conf_line('Switch', *each)}\n" for each in switches_of(fabric).items())


def write_blocks(fabric: Fabric, without_gpus: Container[str] = (), *, short_blocks: bool = False) -> str:
    """`short_blocks` is for Slurm 25.05 and later."""
    fabric, text = _listable(fabric)
    blocks = _blocks(fabric, without_gpus)
    text += "".join(f"{conf_line('Block', *each)}\n" for each in blocks.items())
    return text + f"BlockSizes={block_size((len(each.nodes) for each in blocks.values()), short_blocks)}\n"


def write_yaml(fabric: Fabric, without_gpus: Container[str] = ()) -> str:
    """The tree is the default. A partition opts for the blocks with `Topology=blocks`."""
    fabric, text = _listable(fabric)
    tree = {"switches": [yaml_item("switch", *each) for each in switches_of(fabric).items()]}
    blocks = _blocks(fabric, without_gpus)
    block = {
        "block_sizes": [block_size((len(each.nodes) for each in blocks.values()), short_blocks=True)],
        "blocks": [yaml_item("block", *each) for each in blocks.items()],
    }
    return text + to_yaml(
        [
            {"topology": OUR_TOPOLOGIES["tree"], "cluster_default": True, "tree": tree},
            {"topology": OUR_TOPOLOGIES["block"], "cluster_default": False, "block": block},
        ]
    )


def conf_line(kind: str, name: str, members: Members) -> str:
    lists = {"Nodes": members.nodes, "Switches": members.switches}
    return " ".join(
        (f"{kind}Name={name}", *(f"{key}={fold(names)}" for key, names in lists.items() if names))
    )


def yaml_item(kind: str, name: str, members: Members) -> dict[str, Quoted]:
    lists = {"nodes": members.nodes, "children": members.switches}
    return {kind: Quoted(name)} | {key: Quoted(fold(names)) for key, names in lists.items() if names}


def block_size(counts: Iterable[int], short_blocks: bool) -> int:
    """The one size of blocks with these numbers of nodes, such that an idle cluster grants every job.

    Slurm gives a job of n nodes at most n / size blocks, rounded up, so only one block may be smaller than
    the size. Up to 24.11 none may. A second size would confine jobs to aligned pairs of blocks.
    """
    return max(sorted(filter(None, counts))[: 2 if short_blocks else 1], default=1)


def _listable(fabric: Fabric) -> tuple[Fabric, str]:
    hosts = workers(fabric)
    names = {name: name for name in hosts if _NODE_NAME.fullmatch(name)}
    if not names:
        # Slurm would take an empty file, and run with no topology.
        raise InputError(
            "the fabric has no host that Slurm could name; its adapters' descriptions must name hosts"
        )
    return only_hosts(fabric, names), preamble(fabric, (name for name in hosts if name not in names), "Slurm")


def switches_of(fabric: Fabric) -> dict[str, Members]:
    """A job cannot span two trees, so hosts of unknown place hang from the largest fabric."""
    unplaced = [name for name, host in fabric.hosts.items() if not host.placed]
    placed = only_hosts(fabric, {name: name for name, host in fabric.hosts.items() if host.placed})
    below = {parent: [group.name for group in groups] for parent, groups in children_of(placed).items()}
    switches = {group.name: Members(frozenset(group.hosts)) for group in placed.groups_at(Level.LEAF)}
    if unplaced:
        switches[UNPLACED] = Members(frozenset(unplaced))
        if largest := max(placed.groups_at(Level.FABRIC), key=lambda group: len(group.hosts), default=None):
            below[largest.name].append(UNPLACED)
    above = [*placed.groups_at(Level.SPINE), *placed.groups_at(Level.FABRIC)]
    return switches | {group.name: Members(switches=frozenset(below[group.name])) for group in above}


def _blocks(fabric: Fabric, without_gpus: Container[str]) -> dict[str, Members]:
    """An NVLink domain, whole even if it spans leaf groups; else a leaf group. They are listed in the
    order of the tree, since Slurm pairs neighbours if the site adds a second size."""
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
        if host.name not in without_gpus:
            blocks[name].append(host.name)
    return {name: Members(frozenset(hosts)) for name, hosts in blocks.items()}
