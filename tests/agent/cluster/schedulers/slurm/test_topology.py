import random
import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.agent.cluster.schedulers.slurm.commands import SlurmError
from railwatch.agent.cluster.schedulers.slurm.hierarchy import fabric_for_slurm
from railwatch.agent.topology.cluster.hostlists import expand
from railwatch.agent.topology.cluster.model import Scan
from railwatch.agent.topology.cluster.writers.slurm import write_tree
from support.fleets import Fleet
from support.schedulers import fed_view
from support.slurm import keep

FLEET = Fleet(6, per_leaf=2, groups_per_pod=2)
FABRIC = FLEET.fabric()


@pytest.mark.parametrize(("name", "form"), [("t.conf", None), ("t.conf", "block"), ("t.yaml", None)])
@pytest.mark.parametrize("machine", ["dgx-h100", "gb200"])
async def test_a_restart_that_sees_less_leaves_the_file_as_it_is(tmp_path, name, form, machine):
    fleet, path = Fleet(8, machine, per_leaf=4, domain_size=2), tmp_path / name
    nodes = [*fleet.names, "cpu1"]
    async with fed_view(fleet) as view:
        await keep(path, view, nodes, form)
    text = path.read_text()
    assert ("cpu1" in text) == (form != "block")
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


SITE_TREE = """\
# Salle B, mise \xe0 jour en mars
SwitchName=row-a Nodes=gpu[000-002] \\
    LinkSpeed=400  # the old rack
SwitchName=row-b Nodes=gpu003,future[1-2]
switchname=row-c nodes="gpu[004-005]"
SwitchName=top Switches=row-a,row-b,row-c
"""
ONE_POD = Fleet(6, per_leaf=2)


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("latin-1", "\r\n")])
async def test_only_the_members_change_in_a_hand_written_tree(tmp_path, encoding, end):
    (path := tmp_path / "topology.conf").write_text(SITE_TREE, encoding, newline=end)
    original = path.read_bytes()
    async with fed_view(ONE_POD) as view:
        assert await keep(path, view, ONE_POD.names) == []
        lines = path.read_bytes().decode(encoding).split(end)
        assert lines == [
            "# Salle B, mise \xe0 jour en mars",
            "SwitchName=row-a Nodes=gpu[000-001] LinkSpeed=400  # the old rack",
            "SwitchName=row-b Nodes=future[1-2],gpu[002-003]",
            *SITE_TREE.split("\n")[4:],
        ]
        second = path.read_bytes()
        await keep(path, view, [*ONE_POD.names, "cpu1"])
    assert "SwitchName=unplaced Nodes=cpu1" in path.read_text(encoding)
    backups = {each.suffix: each.read_bytes() for each in tmp_path.glob("topology.conf.*")}
    assert backups == {".orig": original, ".bak": second}


BLOCKS = "BlockName=a Nodes=gpu[000-001]\nBlockName=b Nodes=gpu[002-003]\n"
TREE = "  tree: {switches: [{switch: a, nodes: gpu000}]}\n"


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("t.conf", "SwitchName=a Nodes=gpu[000-005]\nSwitchName=b Nodes=gpu000\n", "gpu000 is under several"),
        (
            "t.conf",
            "SwitchName=a Nodes=gpu000\n"
            + "".join(f"SwitchName={a} Switches={b}\n" for a, b in ("ba", "cb", "dc")),
            "more than the 3 tiers",
        ),
        ("t.conf", "BlockName=a Nodes=gpu[000-003]\nBlockSizes=4\n", "the block a is not one NVLink domain"),
        ("t.conf", BLOCKS + "BlockSizes=2,4\n", "would be smaller than 2 nodes"),
        ("t.yaml", "- topology: all\n  flat: true\n", "t.yaml"),
        ("t.yaml", f"- topology: a\n{TREE}- topology: b\n{TREE}", "none is named 'fabric'"),
        (
            "t.yaml",
            f"- topology: a\n{TREE.replace('gpu', '&x gpu')}- topology: b\n  ring: {{nodes: *x}}\n",
            "t.yaml:4: ",
        ),
    ],
)
async def test_a_file_that_an_update_would_harm_is_left_alone_and_the_log_says_why(
    tmp_path, caplog, name, text, words
):
    fleet = Fleet(5, per_leaf=2)
    (path := tmp_path / name).write_text(text)
    async with fed_view(fleet) as view:
        await keep(path, view, fleet.names)
    assert (path.read_text(), list(tmp_path.iterdir())) == (text, [path])
    assert words in caplog.text


@pytest.mark.parametrize(("sizes", "after"), [("2,4", "2"), ("1,4", "1,4")], ids=["ours", "the site's"])
async def test_the_sizes_of_an_earlier_release_are_mended_and_the_sites_stay(tmp_path, sizes, after):
    (path := tmp_path / "t.conf").write_text(f"# Written by railwatch.\n{BLOCKS}BlockSizes={sizes}\n")
    async with fed_view(ONE_POD) as view:
        await keep(path, view, ONE_POD.names)
    added = "BlockName=leaf-gpu004 Nodes=gpu[004-005]\n"
    assert path.read_text() == f"# Written by railwatch.\n{BLOCKS}{added}BlockSizes={after}\n"


@pytest.mark.parametrize("style", [{"default_flow_style": None}, {"indent": 4}, {"explicit_end": True}])
async def test_yaml_of_any_layout_keeps_its_names_and_sizes(tmp_path, style):
    racks = [{"block": "rack1", "nodes": "gpu[000-002]"}, {"block": "spare"}]
    document = [
        {"topology": "all", "cluster_default": True, "flat": True},
        {"topology": "nvl72", "block": {"blocks": racks, "block_sizes": [4, 8]}},
    ]
    (path := tmp_path / "t.yaml").write_text(yaml.safe_dump(document, sort_keys=False, **style).rstrip())
    fleet = Fleet(8, "gb200", per_leaf=2, domain_size=4)
    async with fed_view(fleet) as view:
        await keep(path, view, fleet.names)
    racks[0]["nodes"] = "gpu[000-003]"
    (written := yaml.safe_load(path.read_text()))[1]["block"]["blocks"][2].pop("block")
    racks.append({"nodes": "gpu[004-007]"})
    assert written == document


async def test_a_file_that_slurm_refuses_is_taken_back_and_not_tried_again(tmp_path, caplog):
    (path := tmp_path / "t.conf").write_text(text := "SwitchName=all Nodes=gpu[000-005]\n")
    loaded = []

    async def reconfigure():
        loaded.append(path.read_text())
        if loaded[-1] != text:
            raise SlurmError("scontrol failed: no")

    async with fed_view(FLEET) as view:
        for _ in range(2):
            assert len(await keep(path, view, FLEET.names, reconfigure=reconfigure)) == 1
    assert loaded == [(tmp_path / "t.conf.rejected").read_text(), text]
    assert path.read_text() == text
    assert "scontrol failed: no; the earlier file is back" in caplog.text


def random_tree(draw, nodes):
    """Of up to three tiers, which need not be balanced or joined."""
    tops, lines = draw.sample(nodes, draw.randint(1, len(nodes))), []
    for tier, key in enumerate(("Nodes", "Switches", "Switches")[: draw.randint(1, 3)]):
        groups = {}
        for each in tops:
            groups.setdefault(f"t{tier}s{draw.randrange(3 - tier)}", []).append(each)
        lines += [f"SwitchName={name} {key}={','.join(own)}\n" for name, own in groups.items()]
        tops = draw.sample(sorted(groups), draw.randint(1, len(groups)))
    return "".join(draw.sample(lines, len(lines)))


@pytest.mark.parametrize("seed", range(8))
async def test_any_plain_tree_becomes_one_of_all_nodes_in_one_update(tmp_path, seed):
    draw, listed, version = random.Random(seed), [*FLEET.names, "cpu1", "cpu2"], ("24.11", "26.05")[seed % 2]
    (path := tmp_path / "t.conf").write_text(before := random_tree(draw, listed))
    texts = []
    for _ in range(2):
        async with fed_view(FLEET) as view:
            assert await keep(path, view, listed, version=version) == []
        texts.append(path.read_text())
    assert texts[0] == texts[1]
    lines = re.findall(r"SwitchName=(\S+) ?(\w*)=?(\S*)", texts[0])
    below = [each for _, _, them in lines for each in expand(them)]
    switches = [name for name, _, _ in lines]
    assert len(set(below)) == len(below)
    assert set(below) - set(switches) == set(listed)
    assert len(set(switches)) == len(switches)
    assert (
        set(re.findall(r"Name=(\S+)", before)) <= set(switches)
        if seed % 2
        else all(key for _, key, _ in lines)
    )
    leaves = [sorted(set(expand(them)) & set(FLEET.names)) for _, _, them in lines]
    assert sorted(filter(None, leaves)) == FLEET.groups
