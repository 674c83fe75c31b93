"""The fixtures describe one small machine in each format."""

import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from railwatch.agent.topology.graph import MigVertex, State
from railwatch.agent.topology.node.paths import paths_of
from railwatch.agent.topology.node.read import MAX_BYTES, read_topology
from railwatch.agent.topology.node.write import WRITERS, write_topology
from railwatch.collectors.common.errors import InputError

FIXTURES = Path(__file__).parent / "fixtures"
NAMES = ["nccl.xml", "hwloc.xml", "matrix.txt", "graph-schema-1.json"]
TEXTS = {name: (FIXTURES / name).read_text() for name in NAMES}
NCCL, HWLOC, MATRIX, JSON = TEXTS.values()


def read(text):
    return read_topology(text if isinstance(text, bytes) else text.encode(), "saved")


@pytest.mark.parametrize("name", NAMES)
def test_each_format_gives_the_same_machine(name):
    paths = paths_of(read(TEXTS[name]))
    link = paths.between("gpu0", "gpu1")
    assert (link.label, link.bandwidth) == ("NV12", 300e9)
    assert [paths.between(gpu, "mlx5_0").label for gpu in ("gpu0", "gpu1")] == ["PIX", "SYS"]
    assert [paths.numa(gpu).cpus for gpu in ("gpu0", "gpu1")] == [(0, 1, 2, 3), (4, 5, 6, 7)]


def test_a_document_of_schema_1_always_loads_whole():
    graph = read(JSON)
    assert write_topology(graph, "json") == JSON
    assert len({vertex.kind for vertex in graph.nodes}) == 10
    assert graph.all(MigVertex)[0].devices[0].profile == "1g.10gb"
    assert (graph.edge["cable:mlx5_0/1"].state, graph.edge["cable:mlx5_0/1"].findings) == (
        State.DEGRADED,
        ("port_slow",),
    )


def test_the_link_speed_that_hwloc_saw_on_an_idle_gpu_is_not_believed():
    assert read(HWLOC).edge["pcie:gpu1"].bandwidth is None


def test_a_matrix_shows_a_gpu_that_has_lost_links_to_the_switches():
    text = "\tGPU0\tGPU1\tGPU2\nGPU0 X NV18 NV16\nGPU1 NV18 X NV16\nGPU2 NV16 NV16 X\n"
    edge = read(text).edge["nvlink:gpu2-nvswitches"]
    assert (edge.state, edge.detail) == (State.DEGRADED, "16 of 18 links")


def test_the_matrix_of_a_flat_vm_gives_no_affinity():
    paths = paths_of(
        read("\tGPU0\tGPU1\tCPU Affinity\tNUMA Affinity\nGPU0 X PHB 0-95 0-1\nGPU1 PHB X 0-95 0-1\n")
    )
    assert (paths.numa("gpu0"), paths.between("gpu0", "gpu1").label) == (None, "unknown")


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "colour": lambda text: "".join(f"\x1b[4m{line}\x1b[0m\n" for line in text.splitlines()),
    "spaces": lambda text: text.expandtabs(),
    "no-break spaces": lambda text: text.expandtabs().replace(" ", "\xa0"),
    "prompts": lambda text: f"[root@gpu-017 ~]# cat saved\n{text}[root@gpu-017 ~]# ",
    "blank lines": lambda text: f"\n \n{text}\n\n",
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "code fence": lambda text: f"Here it is, caf\xe9:\n```\n{text}```\n".encode("cp1252"),
    "no last newline": str.rstrip,
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", NAMES)
def test_a_file_as_people_save_it_reads_as_the_clean_one(name, how):
    assert read(SAVED[how](TEXTS[name])) == read(TEXTS[name])


BOMB = '<?xml version="1.0"?>\n<!DOCTYPE s [\n<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>\n<system>&b;</system>'
MANY_GPUS = "".join(f'<pci busid="0000:{bus:02x}:00.0" class="0x030200"/>\n' for bus in range(200))
BAD = {
    "empty": ("\n", "1: the file is empty"),
    "prose": ("hello\n", "1: not a topology"),
    "gzip": (b"\x1f\x8b\x08\x00", "1: binary data"),
    "oversized": (b" " * (MAX_BYTES + 1), "1: larger than 8 MiB"),
    "html": ("\n<html></html>", "2: <html> begins neither"),
    "entities": (BOMB, "3: declares an XML entity"),
    "outside entity": (
        '<!DOCTYPE s [<!ENTITY a SYSTEM "absent.txt">]><system>&a;</system>',
        "1: declares an XML entity",
    ),
    "deep": ("<system>" + "<a>" * 100, "1: more than 100000 elements, or over 64 deep"),
    "xml cut": (
        "$ cat\n" + NCCL[: NCCL.index("<nic>")],
        "10: the file is cut short: it ends inside the <pci> of line 10",
    ),
    "xml twice": (NCCL * 2, "24: bad XML: junk after document element"),
    "many cpus": ("<system>" + "\n<cpu/>" * 200 + "</system>", "130: more than 128 of kind numa"),
    "no device": ("<system/>", "1: describes no CPU and no device"),
    "many gpus": (f"<system><cpu>\n{MANY_GPUS}</cpu></system>", "130: more than 128 of kind gpu"),
    "address": (NCCL.replace("0000:14:00.0", "slot 4"), "9: busid='slot 4' of <pci> is not a PCI address"),
    "address twice": (NCCL.replace("0000:14:00.0", "0000:13:00.0"), "9: 0000:13:00.0 is already on line 4"),
    "mask": (NCCL.replace("000000f0", "4-7"), "16: '4-7' is not a mask"),
    "hwloc 4": (HWLOC.replace('"2.0"', '"4.0"'), "3: version='4.0' of <topology> is not 1, 2 or 3"),
    "distances": (HWLOC.replace(" 1000000 <", "<"), "37: NVLinkBandwidth needs 4 whole numbers"),
    "rows cut": (MATRIX[: MATRIX.index("\nNIC0")], "3: expected the row of NIC0, but the file is cut short"),
    "row cut": (MATRIX[: MATRIX.index("4-7") + 1], "3: the row of GPU1 is cut short"),
    "cell": (MATRIX.replace("SYS", "FAR"), "3: 'FAR' cannot be the link from GPU1 to NIC0"),
    "lopsided": (MATRIX.replace("NV12", "NV4", 1), "3: GPU1 to GPU0 is NV12, but NV4 on line 2"),
    "no header": (MATRIX.partition("\n")[2], "1: not a topology"),
    "json cut": (
        JSON[: JSON.index('"edges"')],
        f"{JSON[: JSON.index('edges')].count(chr(10))}: the file is cut short",
    ),
    "other json": ('{"name": "x"}', "1: not a railwatch graph: schema: is required"),
    "newer json": (JSON.replace('"schema": 1', '"schema": 2'), "1: not a railwatch graph: schema 2, but"),
    "json type": (
        JSON.replace('"index": 0', '"index": "0"', 1),
        "10: not a railwatch graph: nodes[1].index: must be a whole number, not text",
    ),
    "json id": (
        JSON.replace('"id": "numa1"', '"id": "numa0"'),
        "11: not a railwatch graph: nodes[2]: id 'numa0' is misspelt or used twice",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_refused_with_its_line_and_cause(case):
    text, message = BAD[case]
    with pytest.raises(InputError, match=f"^saved:{re.escape(message)}"):
        read(text)


@st.composite
def damaged(draw, text):
    tokens = re.findall(r"[\w.:/-]+|\W", text)
    words = [place for place, token in enumerate(tokens) if token[0].isalnum()]
    spare = st.sampled_from([tokens[place] for place in words]) | st.sampled_from(
        ["", "-1", "0", "9" * 30, "\n", "²"]
    )
    for _ in range(draw(st.integers(1, 3))):
        tokens[draw(st.sampled_from(words))] = draw(spare)
    return "".join(tokens)


@pytest.mark.parametrize("name", NAMES)
@settings(max_examples=150)
@given(data=st.data())
def test_a_damaged_file_gives_one_line_of_error_or_a_graph_that_can_be_written(name, data):
    text = data.draw(damaged(TEXTS[name]))
    try:
        graph = read(text)
    except InputError as error:
        message = str(error)
    else:
        assert read(write_topology(graph, "json")) == graph
        try:
            assert all(write(graph) for write in WRITERS.values())
            return
        except InputError as error:
            message = f"saved:0: {error}"
    assert re.fullmatch(r"saved:\d+: .{1,300}", message)
