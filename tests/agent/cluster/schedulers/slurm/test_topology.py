import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.agent.cluster.schedulers.action_log import ActionLog
from railwatch.agent.cluster.schedulers.slurm.hierarchy import fabric_for_slurm
from railwatch.agent.cluster.schedulers.slurm.topology import TopologyFile
from railwatch.agent.cluster.schedulers.translator import Translator
from railwatch.agent.settings.schedulers import SchedulerSettings
from railwatch.agent.topology.cluster.hostlists import expand
from railwatch.agent.topology.cluster.model import Scan
from railwatch.agent.topology.cluster.writers.slurm import write_tree
from support.fleets import Fleet
from support.schedulers import fed_view

FLEET = Fleet(6, per_leaf=2, groups_per_pod=2)
FABRIC = FLEET.fabric()


async def keep(path, view, nodes, form=None):
    """One round of a service that has just started."""
    translator, action_log = Translator(view), ActionLog("slurm", ["topology"], ())
    settings = SchedulerSettings(slurm_topology=path, slurm_topology_format=form)
    file = TopologyFile(path, view, None, translator, settings, action_log)
    await file.read_back(translator.pair(nodes))
    return await file.update(nodes, translator.pair(nodes))


@pytest.mark.parametrize(("name", "form"), [("t.conf", None), ("t.conf", "block"), ("t.yaml", None)])
@pytest.mark.parametrize("machine", ["dgx-h100", "gb200"])
async def test_a_restart_that_sees_less_leaves_the_file_as_it_is(tmp_path, name, form, machine):
    fleet, path = Fleet(8, machine, per_leaf=4, domain_size=2), tmp_path / name
    nodes = [*fleet.names, "login"]
    async with fed_view(fleet) as view:
        await keep(path, view, nodes, form)
    text = path.read_text()
    assert ("login" in text) == (form != "block")
    assert ("nvlink-" in text) == (machine == "gb200" and (name, form) != ("t.conf", None))

    whole = fleet.scan()
    fleet.scan = lambda: replace(whole, ports=whole.ports[-3 * fleet.rails :], links=(), complete=False)
    fleet.names = fleet.names[-3:]
    async with fed_view(fleet) as view:
        await keep(path, view, nodes, form)
    assert path.read_text() == text


async def test_no_file_is_made_from_ignorance_and_the_log_says_so(tmp_path, caplog):
    fleet = Fleet(4)
    fleet.scan = Scan
    async with fed_view(fleet) as view:
        await keep(tmp_path / "t.conf", view, fleet.names)
    assert list(tmp_path.iterdir()) == []
    assert "t.conf is not written: no agent, --scan or --fabric-file" in caplog.text


async def test_a_link_stays_a_link_and_a_failed_write_stays_due(tmp_path):
    (link := tmp_path / "t.conf").symlink_to(tmp_path / "shared" / "t.conf")
    async with fed_view(FLEET) as view:
        assert len(await keep(link, view, FLEET.names)) == 1
        (tmp_path / "shared").mkdir()
        assert await keep(link, view, FLEET.names) == []
    assert link.is_symlink()
    assert "gpu[000-001]" in link.read_text()


def test_only_a_complete_view_moves_a_node():
    hosts, published = {name: name for name in FLEET.names}, {"gpu000": {"leaf": "elsewhere"}}
    assert "Nodes=gpu[000-001]\n" in write_tree(fabric_for_slurm(hosts, hosts, FABRIC, published))
    assert "SwitchName=elsewhere Nodes=gpu000\n" in write_tree(
        fabric_for_slurm(hosts, hosts, replace(FABRIC, complete=False), published)
    )


names = st.sampled_from([*FABRIC.groups, "a", "spine", "fabric", "leaf-a", "unplaced", "not safe"])
nodes = st.sampled_from([*FLEET.names, "cpu1", "cpu2"])
levels = st.dictionaries(st.sampled_from(["leaf", "spine", "fabric"]), names)


@given(st.sets(nodes, min_size=1), st.dictionaries(nodes, levels), st.booleans())
def test_whatever_was_published_the_result_is_a_tree_of_all_nodes(listed, published, complete):
    text = write_tree(
        fabric_for_slurm(
            listed, {name: name for name in listed}, replace(FABRIC, complete=complete), published
        )
    )
    lines = re.findall(r"SwitchName=(\S+) (\w+)=(\S+)", text)
    switches = [name for name, _, _ in lines]
    below = {
        kind: [each for _, own, them in lines if own == kind for each in expand(them)]
        for kind in ("Nodes", "Switches")
    }
    assert sorted(below["Nodes"]) == sorted(listed)
    assert len(set(switches)) == len(switches)
    assert len(set(below["Switches"]) & set(switches)) == len(below["Switches"])
