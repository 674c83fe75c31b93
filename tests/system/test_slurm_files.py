"""Slurm 24.11 and 26.05, or later, on the topology files that the service writes and updates."""

import random
import re

import pytest
import yaml

from support.clusters import running_cluster, stand_ins
from support.fleets import Fleet
from support.schedulers import fabric_flag, fed_view
from support.slurm import keep, slurmctld
from support.waiting import until

RACK = 6
VERSIONS = {"trixie": "24.11", "sid": "26.05"}


def partitions(lines):
    return lambda text: re.sub("PartitionName=.*", lines, text)


def random_racks(draw):
    """The fleet, and the nodes that Slurm has of each of its racks."""
    fleet = Fleet(RACK * draw.randint(2, 5), "gb200", per_leaf=RACK * draw.randint(1, 2), domain_size=RACK)
    racks = [fleet.names[first : first + RACK] for first in range(0, len(fleet.names), RACK)]
    return fleet, [sorted(draw.sample(rack, draw.choice((RACK, RACK, RACK - 1, 2, 1)))) for rack in racks]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("suite", "form"), [("trixie", "block"), ("sid", "block"), ("sid", "yaml")])
async def test_an_idle_cluster_grants_every_job_that_fits(tmp_path, suite, form, seed):
    draw = random.Random(f"{suite} {form} {seed}")
    fleet, racks = random_racks(draw)
    gpus = [node for rack in racks for node in rack] + ["new1"] * (seed % 3 == 2)  # whose place is unknown
    cpus = [f"cpu{number}" for number in range(draw.choice((1, 2, 9)))]
    path = tmp_path / "topology"
    async with fed_view(fleet) as view:
        for nodes in (draw.sample(gpus[:-1], 1), gpus)[seed % 2 :]:  # an update, or a first file
            assert await keep(path, view, [*cpus, *nodes], form, VERSIONS[suite]) == []
    edit = partitions(
        f"PartitionName=gpu Nodes={','.join(gpus)} Default=YES {'Topology=blocks' * (form == 'yaml')}\n"
        f"PartitionName=cpu Nodes={','.join(cpus)}"
    )
    with slurmctld(tmp_path / "slurm", cpus + gpus, path.read_text(), edit=edit, suite=suite) as slurm:
        assert "BlockName=nvlink-" in slurm.run(
            "scontrol", "show", "topology", *["blocks"] * (form == "yaml")
        )
        for size in range(1, len(gpus) + 1):
            picked = slurm.would_pick(size)
            assert len(picked) == size
            if 1 < size <= max(map(len, racks)):
                assert any(set(picked) <= set(rack) for rack in racks)
        assert slurm.would_pick(len(cpus), "--partition=cpu") == cpus
        assert slurm.allocate(len(gpus)) == gpus


SITE_YAML = """\
---
# Ask the HPC team before you change this.
- topology: anywhere
  cluster_default: true
  flat: true
- topology: ib
  tree:
    switches:
      - switch: core
        children: su[1-2],burst
      - switch: su1
        nodes: gpu[000-004]   # row A
      - switch: su2
        nodes: gpu[005-007]
      - switch: burst  # for dynamic nodes
- topology: nvl72
  block:
    block_sizes: [4, 16]
    blocks:
      - block: rack1
        nodes: gpu[000-003]
      - block: rack2
        nodes: gpu[004-006]
      - block: spare
"""
SITE_PARTITIONS = """\
NodeName=extra1 NodeAddr=127.0.0.1 Port=9000 State=FUTURE Topology=nvl72:spare,ib:burst
PartitionName=nvl Nodes=gpu[000-011] Topology=nvl72 Default=YES
PartitionName=ib Nodes=gpu[000-011],cpu1 Topology=ib
PartitionName=cpu Nodes=cpu1 Topology=anywhere"""


def keeping(fleet, slurm, agents, folder):
    flags = ("--slurm-write", f"--slurm-topology={slurm.topology_file}", "--slurm-reconfigure")
    flags += ("--slurm-interval=300ms", agents.flag, fabric_flag(folder, fleet))
    return running_cluster(folder, *flags, env=slurm.environment)


def test_slurm_starts_again_after_an_update_of_a_hand_written_file(tmp_path):
    fleet = Fleet(12, "gb200", per_leaf=4, domain_size=4)
    hosts, options = ["cpu1", *fleet.names], {"edit": partitions(SITE_PARTITIONS), "suite": "sid"}
    with (
        slurmctld(tmp_path / "before", hosts, SITE_YAML, **options) as slurm,
        stand_ins(fleet) as agents,
        keeping(fleet, slurm, agents, tmp_path) as cluster,
    ):
        until(lambda: "scontrol reconfigure" in cluster.log.read_text())
        assert "WARNING slurm" not in cluster.log.read_text()
        assert "BlockName=rack2 BlockIndex=1 Nodes=gpu[004-007]" in slurm.run(
            "scontrol", "show", "topology", "nvl72"
        )
    text = slurm.topology_file.read_text()
    assert (tmp_path / "before/topology.yaml.orig").read_text() == SITE_YAML
    assert re.findall("#.*", text) == re.findall("#.*", SITE_YAML)
    assert yaml.safe_load(text)[2]["block"]["block_sizes"] == [4, 16]

    with slurmctld(tmp_path / "after", hosts, text, **options) as slurm:
        assert slurm.would_pick(4) in fleet.groups
        assert slurm.would_pick(12) == fleet.names
        assert slurm.would_pick(13, "--partition=ib") == hosts
        assert slurm.would_pick(4, "--partition=ib", "--exclude=gpu000,gpu008") == fleet.groups[1]
        assert slurm.would_pick(1, "--partition=cpu") == ["cpu1"]


@pytest.mark.parametrize("suite", [None, "sid"], ids=["22.05", "newest"])
def test_the_earlier_file_is_put_back_when_the_reconfiguration_fails(tmp_path, suite):
    fleet, tree = Fleet(4, per_leaf=2), "SwitchName=all Nodes=gpu[000-003]\n"
    with slurmctld(tmp_path / "slurm", fleet.names, tree, suite=suite) as slurm, stand_ins(fleet) as agents:
        # Nothing that railwatch writes is known to be refused, so the file is spoilt on its way to Slurm.
        wrapper = slurm.bin / "scontrol"
        spoil = f'[ "$1" = reconfigure ] && [ ! -e {tmp_path}/spoilt ] && touch {tmp_path}/spoilt && '
        spoil += f"echo SwitchName=x Switches=none >> {slurm.topology_file}\n"
        wrapper.write_text(wrapper.read_text().replace("exec", spoil + "exec"))
        with keeping(fleet, slurm, agents, tmp_path) as cluster:
            until(lambda: "the earlier file is back" in cluster.log.read_text())
        assert "fatal" in slurm.log()
    assert slurm.topology_file.read_text() == tree
