"""What sinfo prints, and topology files that the cluster service updates."""

import functools

from fuzz.target import Target, text
from railwatch.agent.cluster.schedulers.slurm.commands import SlurmError, parse_nodes
from railwatch.agent.cluster.schedulers.slurm.states import planned_work, unavailable
from railwatch.agent.cluster.schedulers.slurm.updates import Site, updated_file
from railwatch.agent.common.files import errors_in
from railwatch.agent.topology.cluster.read import read_levels
from railwatch.collectors.common.errors import InputError
from support.fleets import Fleet

TREE = b"SwitchName=a Nodes=gpu[000-002] LinkSpeed=1 # x\nSwitchName=c \\\n Switches=a\n"
BLOCKS = b"# Written by railwatch.\nBlockName=a Nodes=gpu[000-002]\nBlockSizes=3\n"
YAML = b"""\
- topology: a
  tree: {switches: [{switch: a, nodes: gpu000}]}
- topology: b
  block:
    block_sizes: [2]
    blocks:
      - block: a  # x
        nodes: gpu000
"""


@functools.cache
def site(lenient):
    fleet = Fleet(4, per_leaf=2)
    return Site(fleet.names, set(fleet.names), {name: name for name in fleet.names}, fleet.fabric(), lenient)


def updated(form, data):
    levels = read_levels(data, "file")
    with errors_in("file"):
        return text(data), updated_file(text(data), form, site(form == "yaml" or len(data) % 2), levels)[0]


def still_reads(texts):
    read_levels(texts[1].encode(), "file")


def name_one_node_each(nodes):
    """They are handed back to scontrol, where a list or a range would drain more."""
    assert all(name.split() == [name] and not set(name) & set(",[]") for name in nodes)
    assert all((planned_work(node) or unavailable(node)).isprintable() for node in nodes.values())


TARGETS = [
    Target(
        "sinfo",
        lambda data: parse_nodes(text(data)),
        [
            b"a|a|idle|gpu:h100:8(S:0-1)|gpu:h100:2(IDX:0-1)|Unknown|none\n"
            b"b|b-mgmt|idle+drain|(null)|gpu:0|1800000000|railwatch: x | y\nmore\n"
        ],
        (SlurmError,),
        name_one_node_each,
        examples=60,
    ),
    *(
        Target(form, functools.partial(updated, form), [seed], (InputError,), still_reads, examples=60)
        for form, seed in (("tree", TREE), ("block", BLOCKS), ("yaml", YAML))
    ),
]
