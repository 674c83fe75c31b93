"""The benchmark's machines are the real ones, and its model of go-gpuallocator behaves as that does."""

import runpy
from itertools import combinations

import pytest

from railwatch.agent.topology.node.paths import paths_of
from support import needs
from support.topologies import shared_graph


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(str(needs.REPOSITORY / "benchmarks" / "placement.py"))


@pytest.mark.parametrize(
    ("name", "real"), [("dgx2", "hwloc-dgx2-16xv100.xml"), ("dgx1", "topo-m-dgx1-v100.txt")]
)
def test_generated_machines_are_wired_like_real_ones(benchmark, name, real):
    def matrix(graph):
        paths = paths_of(graph)
        return [paths.between(a.id, b.id).nvlinks for a, b in combinations(graph.gpus, 2)]

    assert matrix(benchmark[name]()) == matrix(shared_graph(real))


@pytest.mark.parametrize(
    ("free", "size", "expected"),
    [
        ([0, 1, 2, 3], 2, (0, 2)),
        ([0, 1, 2], 1, (0,)),  # single GPUs all score 0, so it breaks the pair
        ([0, 1, 4, 5, 6], 3, (4, 5, 6)),
    ],
)
def test_the_model_of_gpuallocator_follows_its_policy(benchmark, free, size, expected):
    assert benchmark["gpuallocator_model"](benchmark["bridged"](), free, size) == expected


def test_the_tables_print_and_no_policy_beats_railwatch(benchmark, capsys):
    machines = {"bridged": benchmark["bridged"]()}
    benchmark["print_times"](machines, 2)
    assert "bridged, part busy, 3 faults" in capsys.readouterr().out
    benchmark["print_bandwidths"](machines, 20)
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[2].split()[1] for row in rows] == ["(0%)", "(0%)"]
