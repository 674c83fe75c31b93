"""What the topology file should say, given what it says now and what is known of the fabric.

slurm.conf and running nodes refer to topologies, switches and blocks by name, so no name is changed.
"""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Set
from typing import NamedTuple

from .....collectors.common.errors import InputError
from ....common.files import FormatError
from ....common.sorting import natural
from ....topology.cluster.groups import UNPLACED
from ....topology.cluster.model import Fabric, Level
from ....topology.cluster.writers import slurm as writers
from ....topology.cluster.writers.slurm import Members, block_size
from ..translator import Levels
from .editing import ConfFile, Topology, YamlFile
from .hierarchy import fabric_for_slurm

_OUR_FIRST_LINE = "# Written by railwatch"
_TIERS = 3


class Site(NamedTuple):
    nodes: Collection[str]  # those that sinfo shows
    gpu_nodes: Set[str]
    hosts: Mapping[str, str]  # by node
    fabric: Fabric
    lenient: bool  # Slurm is 25.05 or later, which takes empty switches, and empty or short blocks


class LeftAloneError(InputError):
    """An update would lose something of the site's."""


def new_file(form: str, site: Site) -> str:
    fabric = fabric_for_slurm(site.nodes, site.hosts, site.fabric, {})
    without_gpus = set(site.nodes) - site.gpu_nodes
    if form == "tree":
        return writers.write_tree(fabric)
    if form == "block":
        return writers.write_blocks(fabric, without_gpus, short_blocks=site.lenient)
    return writers.write_yaml(fabric, without_gpus)


def updated_file(text: str, form: str, site: Site, published: Mapping[str, Levels]) -> tuple[str, list[str]]:
    """The new text, and why any part of it is left as it is. Raises FormatError."""
    kind = YamlFile if form == "yaml" else ConfFile
    file, ours, wanted = kind(text), text.startswith(_OUR_FIRST_LINE), {}
    reasons = list(file.left_out)
    if form != "yaml" and list(file.topologies) != [form]:
        return text, [f"it is not in the format {form}"]
    if not file.topologies and not reasons:
        return text, ["it has no tree and no blocks"]
    for name, before in file.topologies.items():
        try:
            wanted[name] = (
                _tree(before, site, published, ours) if name == "tree" else _blocks(before, site, ours)
            )
        except LeftAloneError as error:
            reasons.append(str(error))
    edited = file.edited(wanted)
    with contextlib.suppress(FormatError):
        if kind(edited).topologies == file.topologies | wanted:
            return edited, reasons
    return text, ["its layout is not one that railwatch can edit"]


def _tree(before: Topology, site: Site, published: Mapping[str, Levels], ours: bool) -> Topology:
    old = before.members
    _check_plain_tree(old)
    # sinfo hides future nodes, and cloud nodes that are off.
    nodes = {*site.nodes, *(() if ours else (node for each in old.values() for node in each.nodes))}
    new = writers.switches_of(fabric_for_slurm(nodes, site.hosts, site.fabric, published))
    children = {child for each in new.values() for child in each.switches}
    for name in new.keys() - old.keys() - children:
        if len(below := new[name].switches - {UNPLACED}) == 1:  # a tree of two tiers needs no third
            new[min(below)] = Members(switches=new[min(below)].switches | (new.pop(name).switches - below))
    kept = {name for name in old if name not in new and site.lenient}
    for name in kept:
        new[name] = Members()
    for name, members in new.items():  # dynamic nodes may join an empty switch, so it keeps its parent
        if name in old and not members.nodes:
            new[name] = members._replace(switches=members.switches | (old[name].switches & kept))
    return Topology(new)


def _check_plain_tree(switches: Mapping[str, Members]) -> None:
    parents = Counter(name for each in switches.values() for name in (*each.nodes, *each.switches))
    if shared := [name for name, count in parents.items() if count > 1]:
        raise LeftAloneError(f"{min(shared)} is under several switches, and railwatch writes a plain tree")
    tier = set(switches)
    for _ in range(_TIERS):
        tier = {child for name in tier & switches.keys() for child in switches[name].switches}
    if tier:
        raise LeftAloneError(f"its tree has more than the {_TIERS} tiers that railwatch writes")


def _blocks(before: Topology, site: Site, ours: bool) -> Topology:
    old = {node: name for name, each in before.members.items() for node in each.nodes}
    places = {node: name for node, name in old.items() if not ours or node in site.gpu_nodes}
    places |= _seen_places(old, before.members.keys(), site, ours)
    if ours:  # Slurm gives a job no node that is outside the blocks, if its partition has any inside
        places |= dict.fromkeys(site.gpu_nodes - places.keys(), UNPLACED)
    nodes: dict[str, set[str]] = {name: set() for name in before.members}
    for node in sorted(places, key=natural):
        nodes.setdefault(places[node], set()).add(node)
    for name, each in before.members.items():
        if not ours and 2 * len(each.nodes & nodes[name]) <= len(each.nodes) > 0:
            raise LeftAloneError(f"the block {name} is not one NVLink domain or leaf group")
    members = {name: Members(frozenset(own)) for name, own in nodes.items() if own or site.lenient}
    counts = {name: len(each.nodes.intersection(site.nodes)) for name, each in members.items()}
    if ours and _has_our_sizes(before):
        return Topology(members, (block_size(counts.values(), site.lenient),))
    # With no size, Slurm takes the first block's.
    size, smallest = (*before.sizes, *counts.values())[0], min(counts, key=counts.__getitem__)
    if counts[smallest] < size and not site.lenient:
        raise LeftAloneError(
            f"the block {smallest} would be smaller than {size} nodes, which Slurm before 25.05 refuses"
        )
    return Topology(members, before.sizes)


def _seen_places(old: Mapping[str, str], names: Collection[str], site: Site, ours: bool) -> dict[str, str]:
    """The block of each GPU node whose place is certain. A group takes the block that has most of it."""
    known = {
        node: host for node in site.gpu_nodes if (host := site.fabric.hosts.get(site.hosts.get(node, "")))
    }
    has_domains = any(host.nvlink_domain for host in known.values())
    groups, domains = defaultdict(list), dict[str, str]()
    for node in sorted(known, key=natural):
        host, is_new = known[node], old.get(node, UNPLACED) == UNPLACED
        if host.nvlink_domain:
            groups[domains.setdefault(host.nvlink_domain, host.levels[Level.NVLINK])].append(node)
        elif host.placed and (ours or not has_domains):
            # A node whose driver is down shows no domain, and must not leave its block for that.
            in_domain = old.get(node, "").startswith(f"{Level.NVLINK}-") or not (ours or host.agent)
            if is_new or (site.fabric.complete and not in_domain):
                groups[host.levels[Level.LEAF]].append(node)
    votes = Counter((group, old[node]) for group, own in groups.items() for node in own if node in old)
    blocks: dict[str, str] = {}
    for (group, block), _ in votes.most_common():
        if block != UNPLACED and group not in blocks and block not in blocks.values():
            blocks[group] = block
    for group in [group for group in groups if group not in blocks]:
        name = group
        while name in blocks.values() or (name in names and not ours):
            name += "x"
        blocks[group] = name
    return {node: blocks[group] for group, own in groups.items() for node in own}


def _has_our_sizes(blocks: Topology) -> bool:
    """Else the site has set them in our file. Earlier releases doubled the smallest block's."""
    counts = [len(each.nodes) for each in blocks.members.values()]
    doubled = tuple(min(counts) << power for power in range(len(counts).bit_length()))
    return blocks.sizes in (doubled, (block_size(counts, True),), (block_size(counts, False),))
