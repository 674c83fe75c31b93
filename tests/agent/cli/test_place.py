import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.agent.cli.place import command as place_command
from railwatch.agent.topology.node.write import write_topology
from support.topologies import simulated_graph, simulated_readings


@pytest.fixture
def command():
    return place_command


@pytest.fixture
def saved(tmp_path):
    def saved(machine):
        path = tmp_path / f"{machine}.json"
        path.write_text(write_topology(simulated_graph(machine), "json"))
        return path

    return saved


def test_text_gives_the_choice_and_the_reasons(run, saved):
    status, out, err = run("--from", saved("pcie-bridged"), "--gpus", 2, "--busy", "0,3")
    assert (status, err) == (0, "")
    assert out.splitlines()[:9] == [
        "Host        sim-pcie-bridged (simulated)",
        "GPUs        4,5",
        "Adapters    mlx5_1",
        "NUMA nodes  1",
        "CPUs        32-63,96-127",
        "Score       100 of 100",
        "Bandwidth   240 GB/s, estimated",
        "Bottleneck  nvlink:gpu4-gpu5",
        "",
    ]
    assert "- All-reduce runs over direct NVLinks." in out


def test_a_simulated_fault_steers_the_choice(run):
    status, out, _ = run(
        "--simulate", "dgx-h100", "--fault", "gpu-lost:gpu3", "--gpus", 7, "--format", "json"
    )
    document = json.loads(out)
    assert (status, document["schema"], document["simulated"]) == (0, 1, True)
    assert document["hosts"][0]["gpus"] == [0, 1, 2, 4, 5, 6, 7]


def test_gpus_that_run_a_process_are_taken(run, monkeypatch):
    snapshot = SimpleNamespace(
        graph=simulated_graph("roce-l40s"), readings=simulated_readings("roce-l40s", load="busy")
    )
    monkeypatch.setattr("railwatch.agent.cli.place.current_snapshot", lambda settings: snapshot)
    assert run() == (1, "", "railwatch: needs 1 GPU, but 0 of 4 are free; gpu0, gpu1, gpu2 and gpu3: busy\n")


def test_busy_takes_lists_ranges_names_and_uuids(run, saved):
    uuid = simulated_graph("dgx-h100").gpus[7].uuid
    busy = ("--busy", "0-2, gpu3,", "--busy", f"5 {uuid}", "--busy", "")
    _, out, _ = run("--from", saved("dgx-h100"), "--gpus", 2, *busy)
    assert "GPUs        4,6\n" in out


def test_a_mig_device_is_named(run, saved):
    device = simulated_graph("h100-mig").vertex["gpu3/mig0"].devices[0]
    assert f"MIG device  {device.uuid}\n" in run("--from", saved("h100-mig"), "--mig-profile", "7g.80gb")[1]


@pytest.mark.parametrize(("size", "gibibytes"), [("100GiB", 100), ("0.5 Ti", 512), ("100000mb", 93.13)])
def test_sizes_are_read_with_their_units(run, saved, size, gibibytes):
    status, out, err = run("--from", saved("dgx-h100"), "--share-memory", size)
    assert (status, out) == (1, "")
    assert err.startswith(f"railwatch: needs a share of a GPU with {gibibytes} GiB free")


def test_no_fit_says_what_is_short(run, saved):
    result = run("--from", saved("dgx-h100"), "--gpus", 8, "--busy", 3, "--format", "json")
    assert result == (1, "", "railwatch: needs 8 GPUs, but 7 of 8 are free; gpu3: busy\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--gpus 0", "--gpus: must be at least 1"),
        ("--busy 3-1", "--busy: '3-1' is not an index"),
        ("--busy 8", "no GPU or MIG device 8"),
        ("--share-memory 4096", "is not a size with a unit"),
        ("--share-memory 0GB", "--share-memory: must be at least 1"),
        ("--max-sharers 2", "--max-sharers needs --share-memory"),
        ("--mig-profile 1g.10gb --gpus 2", "--gpus must be 1"),
    ],
)
def test_a_bad_argument_is_named_in_one_line(run, saved, arguments, cause):
    status, out, err = run("--from", saved("dgx-h100"), *arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_no_text_ends_in_a_traceback(run, saved):
    path = saved("roce-l40s")

    @given(
        st.sampled_from(["--busy", "--share-memory", "--mig-profile"]),
        st.text("0123456789-,. gpuGPUiB\n\x1b²", max_size=20),
    )
    def check(flag, value):
        status, _, err = run("--from", path, f"{flag}={value}")
        assert err.count("\n") == (status != 0)

    check()
