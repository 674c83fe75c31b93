"""`railwatch place --cluster`, against the real cluster service."""

import json

import pytest

from railwatch.agent.cli.place import command as place_command
from support.clusters import running_cluster, stand_ins
from support.fleets import Fleet
from support.waiting import until


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    """Two groups of three hosts. gpu001 has a slow rail."""
    fleet = Fleet(6, per_leaf=3, neighbours=True)
    fleet.slow_cable("gpu001", rail=0)
    with (
        stand_ins(fleet) as agents,
        running_cluster(tmp_path_factory.mktemp("place"), agents.flag) as cluster,
    ):
        until(lambda: sum(each["known"] for each in cluster.json("/v1/scores")["hosts"]) == 6)
        until(lambda: json.loads(cluster.post("/v1/placements", {"gpus": 16}).body).get("hops") == 1)
        yield cluster.url


@pytest.fixture
def command():
    return place_command


def test_text_lists_the_ranks_then_the_estimates(run, url):
    status, out, err = run("--cluster", url, "--gpus", 6, "--gpus-per-host", 2, "--exclude", "gpu[000-002]")
    assert (status, err) == (0, "")
    assert out.splitlines()[:11] == [
        "Rank  Host    GPUs  Adapters",
        "0     gpu003  0-1   mlx5_0,mlx5_3",
        "1     gpu004  0-1   mlx5_0,mlx5_3",
        "2     gpu005  0-1   mlx5_0,mlx5_3",
        "",
        "Score       100 of 100",
        "Bandwidth   95 GB/s, estimated",
        "Bottleneck  cable:mlx5_0/1 of gpu003",
        "Hops        1",
        "Latency     1.7 us, estimated",
        "Simulated   yes",
    ]


def test_repair_keeps_the_order_of_the_ranks(run, url):
    flags = "--cluster", url, "--gpus", 16, "--repair", "gpu002,gpu001"
    answer = json.loads(run(*flags, "--format", "json")[1])
    assert [each["host"] for each in answer["hosts"]] == ["gpu002", "gpu000"]
    assert answer["repair"]["gain"] == 265e9
    assert run(*flags)[1].splitlines()[2].endswith("  gpu001")


def test_a_rate_in_bits_is_sent_in_bytes(run, url):
    assert (
        "the 400 GB/s that the job declares"
        in run("--cluster", url, "--gpus", 16, "--bandwidth", "3200Gb/s")[1]
    )


def test_no_room_exits_1_with_what_is_short(run, url):
    shortage = "railwatch: needs 56 GPUs as 7 hosts with 8 free, but 6 have room\n"
    assert run("--cluster", url, "--gpus", 56, "--best-effort") == (1, "", shortage)


def test_a_slow_host_needs_best_effort(run, url):
    assert run("--cluster", url, "--gpus", 48)[2].endswith("; best effort would place it\n")
    assert run("--cluster", url, "--gpus", 48, "--best-effort")[0] == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--busy", "0"], "--busy cannot be used with --cluster"),
        (["--simulate", "dgx-h100"], "--simulate cannot be used with --cluster"),
        (["--replay", "capture.json"], "--replay cannot be used with --cluster"),
        (["--gpus", 9, "--gpus-per-host", 2], "--gpus-per-host: 2 does not divide 9 GPUs"),
        (["--among", "gpu[0-"], "--among: 'gpu[0-' is not a name"),
        (["--bandwidth", "25"], "--bandwidth: '25' is not a rate"),
        (["--partition", "12"], "--partition: '12' is not a partition key"),
        (["--min-score", 101], "--min-score: must be at most 100"),
        (["--repair", ""], "--repair: the list is empty"),
        (["--near", "nfs9"], "near: the fabric has no host 'nfs9'"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_flag(run, url, flags, words):
    status, out, err = run("--cluster", url, *flags)
    assert (status > 1, out, err.count("\n")) == (True, "", 1)
    assert words in err


def test_a_fleet_flag_is_not_ignored_on_one_node(run):
    assert "--near needs --cluster" in run("--simulate", "dgx-h100", "--near", "nfs")[2]
