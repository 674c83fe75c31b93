import re
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.agent.topology.cluster.model import Level, Miswiring
from railwatch.agent.topology.cluster.read import feed, read_fabric, read_levels, read_scan
from railwatch.agent.topology.cluster.tracker import FabricTracker
from railwatch.agent.topology.cluster.write import WRITERS, write_fabric
from railwatch.agent.topology.graph import State
from railwatch.collectors.common.errors import InputError
from support import needs
from support.cabling import as_port_list, as_records, fabric_of, levels, members, scan_of
from support.fleets import Fleet

HERE = Path(__file__).parent
SCAN = scan_of({"a mlx5_0": "leaf 1", "b mlx5_0": "leaf2"}, [("leaf 1", "spine"), ("leaf2", "spine")])
SAMPLES = {
    "records": as_records(SCAN),
    "port list": as_port_list(SCAN),
    "declared": (HERE / "declared-schema-1.yaml").read_text(),
    "json": (HERE / "fabric-schema-1.json").read_text(),
    "tree": "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n3 LinkSpeed=9\nSwitchName=top Switches=a,b\n",
    "block": "BlockName=nvlink-a Nodes=n[1-2]\nBlockName=b Nodes=n[3-4]\nBlockSizes=2\n",
    "slurm yaml": "- topology: t\n  tree:\n    switches:\n    - switch: a\n      nodes: n[1-2]\n",
}


def capture(name):
    return read_fabric(needs.shared(f"fabric/{name}").read_bytes(), name)


def joined(found):
    tracker = FabricTracker()
    feed(tracker, "file", found)
    return tracker.fabric()


def read(text):
    return read_fabric(text.encode(), "file")


@pytest.mark.parametrize(
    ("name", "switches", "adapter_ports", "lines"),
    [
        ("ndr-dgx-cluster", 40, 582, {"4xNDR": 2228}),
        ("no-switch", 0, 1, {}),
        ("plafrim-subnet0", 9, 125, {"4xQDR": 326, "4xDDR": 64, "4xSDR": 12}),
        ("plafrim2-subnet0", 7, 96, {"4xQDR": 310}),
        # Four adapters, one with both ports cabled. One end of each 1x cable says 4x; the slower counts.
        ("small-1", 2, 5, {"4xSDR": 10, "1xSDR": 4}),
        ("small-2", 1, 2, {"4xSDR": 4}),
        ("small-4", 1, 1, {"4xQDR": 2}),
    ],
)
def test_captures_load_with_their_counts(name, switches, adapter_ports, lines):
    scan = capture(f"ibnetdiscover-{name}.txt")
    assert (len(scan.switches), len(scan.ports), scan.complete) == (switches, adapter_ports, True)
    cables = [cable for cable in (*scan.ports, *scan.links) if cable.width]
    assert Counter(f"{cable.width}x{cable.speed}" for cable in cables * 2) == lines
    assert len(joined(scan).switches) == switches


@pytest.mark.parametrize(
    ("name", "switches", "hosts"),
    [
        ("test", {"ib-i1l1s01", "ib-i1l2s01", "ib-i4l1s01", "ib-i7l2s01"}, ["o0001", "o0002", "p0001"]),
        (
            "test2",
            {
                "5FB0405-leaf-IB01",
                *(f"5FB0406-spine-IB0{n}" for n in "123"),
                "Infiniscale-IV Mellanox Technologies",
            },
            ["worker20"],
        ),
        ("test3", {"Infiniscale-IV Mellanox Technologies"}, []),
    ],
)
def test_port_lists_with_unconnected_ports_and_odd_names(name, switches, hosts):
    fabric = joined(capture(f"ibnetdiscover-ports-{name}.txt"))
    assert ({switch.name for switch in fabric.switches.values()}, list(fabric.hosts)) == (switches, hosts)


def test_the_ndr_capture_has_119_dgx_hosts_in_8_groups():
    text = needs.shared("fabric/ibnetdiscover-ndr-dgx-cluster.txt").read_text()
    racks = {}
    for host, rack in sorted(set(re.findall(r'"((\w+-p1-dgx-\d+)-c\d+) ', text))):
        racks.setdefault(rack, []).append(host)
    fabric = joined(read(text))
    assert (len(fabric.hosts), len(racks)) == (119, 8)
    assert members(fabric) == list(racks.values())
    assert Counter(switch.tier for switch in fabric.switches.values()) == {1: 31, 2: 9}
    assert Counter(len(host.cables) for host in fabric.hosts.values()) == {4: 109, 3: 10}
    assert len(fabric.unclaimed) == 69 + 5 + 2
    # The installers named each leaf after its rail. One rack lacks its third, and one host is cross-cabled.
    for switch in fabric.switches.values():
        assert switch.rails == tuple(int(rail) - 1 for rail in re.findall(r"IBLEAF-(\d\d)", switch.name))
    assert {cable.id: cable.miswired for cable in fabric.cables() if cable.miswired} == {
        f"cable:b08-p1-dgx-08-c01/HCA-{number}/1": Miswiring.RAIL for number in (5, 6)
    }
    assert {cable.state for cable in fabric.cables()} == {State.UP}


def test_the_ndr_capture_keeps_its_groups_without_any_one_switch_or_with_a_cable_out():
    scan = capture("ibnetdiscover-ndr-dgx-cluster.txt")
    healthy = levels(fabric_of(scan))
    for switch in scan.switches:
        rest = replace(
            scan,
            switches=tuple(each for each in scan.switches if each is not switch),
            ports=tuple(
                p for p in scan.ports if p.switch != switch.key and p.description != "a07-p1-dgx-03-c01 HCA-1"
            ),
            links=tuple(link for link in scan.links if switch.key not in (link.a, link.b)),
        )
        assert levels(fabric_of(rest)) == healthy, switch.name


def test_a_real_fabric_with_leaves_hung_from_leaves_is_not_a_tree():
    fabric = joined(capture("ibnetdiscover-plafrim-subnet0.txt"))
    assert not fabric.networks["compute"].tree
    assert sorted(map(len, members(fabric))) == [6, 15, 16, 17, 18, 26, 27]
    assert [link.detail for link in fabric.links.values() if link.state is not State.UP] == [
        "10 Gb/s (4x SDR), expected 40 Gb/s"
    ]


@pytest.mark.parametrize(("kind", "start"), [("tree", "SwitchName"), ("block", "BlockName")])
def test_topographs_slurm_files_come_back_line_for_line(kind, start):
    text = needs.shared(f"fabric/slurm-topology-{kind}-topograph.conf").read_text()
    written = write_fabric(joined(read(text)), f"slurm-{kind}")
    assert sorted(re.findall(f"{start}.*", written)) == sorted(re.findall(f"{start}.*", text))


def test_schema_1_of_the_document_always_loads():
    fabric = read(SAMPLES["json"])
    assert members(fabric, Level.NVLINK) == [["gpu000", "gpu001"], ["gpu002"]]
    down, swapped = fabric.part("cable:gpu000/mlx5_1/1"), fabric.part("cable:gpu001/mlx5_3/1")
    assert (down.state, down.bandwidth, down.rail, down.findings) == ("down", 0, 1, ("port_down",))
    assert (swapped.miswired, fabric.switches[swapped.expected_target].name) == ("rail", "leaf-su0-r2")
    assert fabric.part("cable:gpu000/mlx5_2/1").target is None
    assert [link.bandwidth for link in fabric.uplinks("switch:0002c90400000000")] == [12.5e9]
    assert (fabric.hosts["gpu002"].state, len(fabric.unclaimed), fabric.simulated) == ("unknown", 1, True)


def test_a_saved_fabric_shows_what_a_later_scan_has_lost():
    fleet = Fleet(8, per_leaf=4)
    tracker = FabricTracker()
    feed(tracker, "ib", read(write_fabric(fleet.fabric(), "json")))
    fleet.kill_switch(fleet.spine(2))
    feed(tracker, "ib", fleet.scan())
    assert tracker.fabric().switches[fleet.spine(2)].state is State.DOWN
    assert members(tracker.fabric()) == fleet.groups


@pytest.mark.parametrize("output", ["json", "slurm-tree", "slurm-yaml"])
def test_names_are_read_back_from_what_was_published(output):
    fabric = Fleet(6, per_leaf=2, groups_per_pod=2).fabric()
    back = read_levels(write_fabric(fabric, output).encode(), "file")
    assert back.keys() == fabric.hosts.keys()
    for name, host in fabric.hosts.items():
        assert all(back[name][level] == host.levels[level] for level in ("fabric", "spine", "leaf"))


@pytest.mark.parametrize("output", ["slurm-block", "slurm-yaml"])
def test_nvlink_names_are_read_back_from_blocks(output):
    fabric = Fleet(4, "gb200", domain_size=2).fabric()
    back = read_levels(write_fabric(fabric, output).encode(), "file")
    assert {name: own["nvlink"] for name, own in back.items()} == {
        n: own["nvlink"] for n, own in levels(fabric).items()
    }


_DESCRIPTIONS = st.text(st.characters(categories=["L", "N", "P", "S"], include_characters=" "), max_size=12)


@given(st.dictionaries(_DESCRIPTIONS, _DESCRIPTIONS, min_size=1), st.sampled_from([as_records, as_port_list]))
def test_any_description_survives(cabling, printed):
    scan = scan_of(
        {f"<{a}>": f"[{b}]" for a, b in cabling.items()}, [(f"[{min(cabling.values())}]", "spine")]
    )
    back = read_scan(printed(scan).encode(), "file")
    assert (set(back.ports), len(back.links), back.complete) == (set(scan.ports), 1, True)
    assert {(s.key, s.name) for s in back.switches} == {(s.key, s.name) for s in scan.switches}


def test_grouped_and_full_output_and_rates_that_the_tool_does_not_know():
    scan = read(
        "Chassis 1 (guid 0x1)\n# Line Nodes\n"
        'Switch\t36 "S-0000000000000001"\t\t# "MF0;big:CS7500/L01/U1" enhanced port 0 lid 4 lmc 0\n'
        '[3][ext 14]\t"H-00000000000000a0"[2](a2) \t\t# "a HCA-1" lid 2 4xFDR10 s=4 w=2 v=4\n'
        '[4]\t"S-0000000000000002"[7][ext 1]\t\t# "12x" lid 3 4x??? s=0 w=2 v=4\n'
        '[5]\t"R-00000000000000b0"[1](b0) \t\t# "router" lid 5 2xXDR\n'
    )
    assert [(p.guid[-2:], p.switch_port, p.number, p.bandwidth) for p in scan.ports] == [
        ("a2", "3", 2, 5e9),
        ("b0", "5", 1, 50e9),
    ]
    assert [(link.b_port, link.bandwidth, link.width) for link in scan.links] == [("7", None, 4)]
    assert joined(scan).switches["switch:0000000000000001"].name == "big/L01/U1"


@pytest.mark.parametrize("kind", ["records", "port list"])
def test_a_complaint_or_a_missing_end_makes_a_scan_incomplete(kind):
    complaint = "src/query_smp.c:197; umad (DR path slid 0; dlid 0; 0,1,3 Attr 0x11:0) bad status 110\n"
    assert read("ibwarn: [7] sim_connect: attached as client 0\n" + SAMPLES[kind]).complete
    assert not read(complaint + SAMPLES[kind]).complete
    assert not read("".join(SAMPLES[kind].splitlines(keepends=True)[:-1])).complete


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: text.expandtabs().replace("\n", "  \n\n").encode(),
        lambda text: f"\x1b[1mroot@head:~#\x1b[0m cat fabric\n{text}".encode(),
        lambda text: b"caf\xe9\n" + text.encode(),
        lambda text: f"```text\n{text}```\n".encode(),
    ],
    ids=["windows", "cr", "utf-16", "utf-16-be", "pasted", "prompt", "latin-1", "fenced"],
)
@pytest.mark.parametrize("kind", SAMPLES)
def test_files_read_the_same_however_they_were_saved(kind, save):
    assert read_fabric(save(SAMPLES[kind]), "file") == read(SAMPLES[kind])


@pytest.mark.parametrize("encoding", ["utf-32", "utf-16-le"])
def test_text_in_another_wide_encoding_is_refused_with_the_cause(encoding):
    with pytest.raises(InputError, match="in UTF-8, or UTF-16 with a byte order mark"):
        read_fabric("SwitchName=a Nodes=n1".encode(encoding), "file")


def test_slurms_own_freedoms_are_allowed():
    text = 'switchname=a nodes="n[1-2], \\\n n5" # rack 1\nSWITCHNAME=b NODES=r[1-2]n[08-09]\n'
    assert members(joined(read(text))) == [["n1", "n2", "n5"], ["r1n08", "r1n09", "r2n08", "r2n09"]]


def _switch(line):
    return f"schema: 1\nswitches:\n  - name: a\n    hosts: n1\n    {line}\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1: the file is empty"),
        ("hello\n", "1: not a fabric; expected the output of ibnetdiscover"),
        ("\n\0", "2: binary data"),
        ('Ca 1 "H-00000000000000a0"\n[1](a0) "S-0000', "2: this line of ibnetdiscover's output is cut short"),
        ("SW 1 1 0x0000000000000001 4x EDR - CA 2 1 0x00", "1: this line of `ibnetdiscover -p` is cut short"),
        ("SwitchName=a Nodes=n1\nSwitchName=a Nodes=n2", "2: a is defined twice"),
        ("SwitchName=a Nodes=n1\n\nSwitchName=b Switches=c", "3: no switch is called c"),
        ("SwitchName=a Nodes=n1 Switches=b", "1: a has both nodes and switches"),
        ("SwichName=a Nodes=n1\nSwitchName=b Nodes=n2", "1: a line begins with SwitchName"),
        ("nvlink:\n  a: n1\n" + _switch(""), "1: unknown key 'nvlink'"),
        ("SwitchName=a Node=n1", "1: unknown key 'node'"),
        ("SwitchName=a Nodes=n1 n2", "1: expected Key=value, not 'n2'"),
        ("SwitchName=a Nodes=n[1-", "1: 'n[1-' is not a name"),
        ("SwitchName=a Nodes=n[5-1]", "1: 'n[5-1]' is not a list of names"),
        ("SwitchName=a Nodes=@all", "1: '@all' is not a name"),
        ("SwitchName=a Nodes=n[0-999999999999]", "1: 'n[0-999999999999]' stands for more than 65,536 names"),
        ("SwitchName=a", "1: names no host"),
        ("switches: []", "1: `schema` is missing"),
        ("schema: 2\nracks: 1", "1: schema 2, but this railwatch reads schema 1"),
        (_switch("host: n2"), "5: unknown key 'host'"),
        (_switch("hosts: n2"), "5: 'hosts' is already set on line 4"),
        (_switch("rate: 400"), "5: '400' is not a rate in gigabits"),
        (_switch("rate: 50GB/s"), "5: '50GB/s' is not a rate in gigabits"),
        (_switch("role: gpu"), "5: 'gpu' is not one of compute, storage, management"),
        (_switch("uplinks: spine"), "5: no switch is called spine"),
        (_switch("uplinks: {to: a}"), "5: a is cabled to itself"),
        (_switch("uplinks: {to: b, cables: 0}"), "5: `cables` is a number from 1"),
        (_switch("uplinks: [s[0-1]]"), "5: not valid YAML: expected ',' or ']', but got '['; quote a list"),
        (_switch("adapters: [x, x]"), "5: x of n1 is already on a"),
        ("schema: 1\nnvlink_domains:\n  a: n1\n  b: n1", "4: n1 is in two NVLink domains"),
        ('{"schema": 2}', "1: not a railwatch fabric: schema 2, but"),
        ('{"schema": 1, "nodes": [{}], "edges": []}', "`railwatch topology --from` reads a node's graph"),
        ('{"schema": 1,\n"nodes": [', "2: the file is cut short"),
        (
            SAMPLES["json"].replace('"name":"compute","level"', '"name":"a b","level"'),
            "6: not a railwatch fabric",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_line_and_the_cause(text, message):
    with pytest.raises(InputError, match=f"^file:.*{re.escape(message)}"):
        read(text)


@settings(max_examples=60)
@pytest.mark.parametrize("kind", SAMPLES)
@given(st.data())
def test_a_damaged_file_is_refused_in_one_line_or_can_be_written_in_every_format(kind, data):
    words = re.findall(r"\w+|\W", SAMPLES[kind])
    for _ in range(data.draw(st.integers(1, 3))):
        place = data.draw(st.integers(0, len(words) - 1))
        words[place] = data.draw(
            st.sampled_from(["", "-1", "null", *sorted(set(words))]) | st.text(max_size=2)
        )
    messages = []
    try:
        found = read("".join(words))
        for fabric in (joined(found), *([found] if kind == "json" else [])):
            for output in WRITERS:
                write_fabric(fabric, output)
    except InputError as error:
        messages.append(str(error))
    assert all(message.isprintable() for message in messages)


LISTED = "schema: 1\nswitches:\n"
ENDLESS = {
    "aliases": (
        f"{LISTED}- {{name: s, hosts: &a '{'h,' * 2000}'}}\n- name: t\n  hosts: [{'*a,' * 400}]\n",
        "1: its aliases stand for more than 1 MiB",
    ),
    "an alias of itself": ("schema: 1\nswitches: &a [*a]\n", "1: not valid YAML"),
    "repeated uplinks": (
        f"{LISTED}- name: a[0-9]\n  hosts: h\n  uplinks: [&u {{to: 'b[0-9]', cables: 255}}{', *u' * 30}]\n",
        "5: declares more than 524,288",
    ),
    "cables of one host": (f"{LISTED}- name: a[0-300]\n  hosts: h\n", "3: h has more than 256 cables"),
    "NVLink blocks": ("BlockName=nvlink-a Nodes=n[1-65000]\n" * 10, "9: declares more than 524,288"),
    "long names": (f"SwitchName=a Nodes={'a[100000000]' * 30}b[0-60000]\n", "1: .* more than 255 characters"),
}


@pytest.mark.parametrize("case", ENDLESS)
def test_a_declaration_that_stands_for_too_much_is_refused(case):
    text, message = ENDLESS[case]
    with pytest.raises(InputError, match=f"^f:{message}"):
        read_fabric(text.encode(), "f")


def test_a_description_that_no_host_could_have_makes_a_stray():
    fabric = fabric_of(
        scan_of({f"a mlx5_{number}": "leaf" for number in range(257)} | {f"b c{'1' * 200}": "leaf"})
    )
    assert (len(fabric.hosts), len(fabric.unclaimed)) == (0, 258)


def test_only_a_component_can_be_retired():
    with pytest.raises(InputError, match=r"^f:2: 'leaf-3' is not a finding's component"):
        read_fabric(b"schema: 1\nretired: [leaf-3]\n", "f")
