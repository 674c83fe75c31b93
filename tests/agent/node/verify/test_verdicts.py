"""From a tool's output to a verdict, on the graphs of simulated machines."""

import asyncio
import json

import pytest

from railwatch.agent.health.verification import Verification
from railwatch.agent.node.verify.judge import Standards, judge
from railwatch.agent.node.verify.programs import Output, Programs
from railwatch.agent.node.verify.tools import command, dcgm, nccl, nvbandwidth, perftest
from railwatch.agent.topology.graph import Graph
from support.load_tools import dcgm_output, dcgm_warning, install_perftest, nccl_output, nvbandwidth_output
from support.nodes import stepped_node


def graph_of(folder, machine):
    async def read():
        async with stepped_node(folder, machine) as node:
            return node.snapshot.graph

    return asyncio.run(read())


@pytest.fixture(scope="module")
def h100(tmp_path_factory):
    return graph_of(tmp_path_factory.mktemp("h100"), "dgx-h100")


def verdict(tool, text, graph, status=0, **standards):
    result = judge("step", tool.read(Output(text, status), graph), Standards(**standards))
    return result.outcome, [problem.component for problem in result.problems]


def addresses(graph):
    return [gpu.pci_address for gpu in graph.gpus]


# Ids, categories and severities are those of DCGM's dcgm_errors.c.
@pytest.mark.parametrize(
    ("unlike", "expected"),
    [
        ({}, ("passed", [])),
        ({"memory": "Skip"}, ("inconclusive", ["node"])),
        ({"gpus": 7}, ("inconclusive", ["node"])),
        ({"pcie": (3, "Fail", dcgm_warning("low bandwidth", 30, 13, 4))}, ("failed", ["gpu3"])),
        ({"pcie": (3, "Fail", dcgm_warning("runs at x8", 46, 13, 5))}, ("failed", ["gpu3"])),
        ({"pcie": (3, "Fail", dcgm_warning("Xid 79", 101, 5, 4))}, ("failed", ["gpu3"])),
        ({"pcie": (3, "Warn", dcgm_warning("a corrected error", 5, 10, 1))}, ("warning", ["gpu3"])),
        ({"pcie": (None, "Fail", dcgm_warning("an NVSwitch failed", 15, 12, 2))}, ("failed", ["node"])),
        ({"software": (0, "Fail", dcgm_warning("persistence mode", 29, 8, 5))}, ("inconclusive", ["gpu0"])),
        ({"software": (0, "Fail", dcgm_warning("no libcuda", 22, 4, 4))}, ("inconclusive", ["gpu0"])),
    ],
)
def test_dcgm_is_judged_by_its_document(h100, unlike, expected):
    assert verdict(dcgm, f"a wrapper's line\n{dcgm_output(**unlike)}\nanother", h100) == expected


def test_dcgm_3_names_gpus_and_warnings_otherwise(h100):
    failed = {"gpu_id": "5", "status": "Fail", "warnings": [None, dcgm_warning("mismatch", 58, 10, 2)]}
    tests = [{"name": "GPU Memory", "results": [None, failed]}]
    text = json.dumps(
        {"DCGM GPU Diagnostic": {"test_categories": [{"category": "Hardware", "tests": tests}]}}
    )
    assert verdict(dcgm, text, h100, 226) == ("failed", ["gpu5"])


@pytest.mark.parametrize(("name", "outcome"), [("Persistence Mode", "inconclusive"), ("Inforom", "failed")])
def test_without_a_category_the_kind_of_test_decides(h100, name, outcome):
    category = {"category": "Deployment", "tests": [{"name": name, "results": [{"status": "Fail"}]}]}
    assert (
        verdict(dcgm, json.dumps({"DCGM GPU Diagnostic": {"test_categories": [category]}}), h100)[0]
        == outcome
    )


@pytest.mark.parametrize(
    ("tool", "text", "outcome"),
    [
        (dcgm, '{"DCGM Diagnostic": {"runtime_error": "A diagnostic is already running"}}', "inconclusive"),
        (dcgm, "Error: unable to establish a connection to the specified host: localhost", "inconclusive"),
        (dcgm, dcgm_output()[:900], "inconclusive"),
        (nccl, "error while loading shared libraries: libnccl.so.2", "inconclusive"),
        (nccl, "gpu-017: Test CUDA failure common.cu:891 'system not yet initialized'", "inconclusive"),
        (nccl, "gpu-017: Test CUDA failure common.cu:302 'uncorrectable ECC error encountered'", "failed"),
        (nccl, nccl_output(480, wrong=3), "failed"),
        (nvbandwidth, "[CUDA_ERROR_NO_DEVICE] no device in expression cuInit(0) in main()", "inconclusive"),
        (nvbandwidth, " Invalid value when checking the pattern at 0x70a640000000", "failed"),
    ],
    ids=range(9),
)
def test_a_tool_that_gives_up_fails_the_node_only_with_evidence(h100, tool, text, outcome):
    assert verdict(tool, text, h100, 1)[0] == outcome


@pytest.mark.parametrize(("busbw", "outcome"), [(480, "passed"), (360, "passed"), (40, "failed")])
def test_nccl_is_held_to_the_nvlinks(h100, busbw, outcome):
    assert verdict(nccl, nccl_output(busbw), h100)[0] == outcome


def test_the_nodes_best_run_is_its_standard_until_another_is_configured(h100):
    def run(busbw):
        step = judge("step", nccl.read(Output(nccl_output(busbw)), h100), Standards())
        return Verification(host="", started=0, finished=0, outcome=step.outcome, summary="", steps=(step,))

    declining = [run(400), run(440), run(480)]
    assert verdict(nccl, nccl_output(360), h100, past=declining) == ("failed", ["node"])
    assert verdict(nccl, nccl_output(470), h100, past=declining) == ("passed", [])
    assert verdict(nccl, nccl_output(360), h100, past=declining, configured={"busbw": 350})[0] == "passed"
    assert verdict(nccl, nccl_output(360, gpus=4), h100, past=declining)[0] == "passed"


@pytest.mark.parametrize(
    ("speeds", "blamed"),
    [
        ({}, []),
        ({"to_gpu": lambda gpu: 50 + gpu}, []),
        ({"to_gpu": lambda gpu: 40 if gpu == 6 else 55}, ["gpu6"]),
        ({"to_gpu": lambda gpu: 13}, ["node"]),
        ({"to_gpu": lambda gpu: 26 if gpu < 6 else 55}, [f"gpu{n}" for n in range(6)]),
        ({"between": lambda a, b: 260 if 2 in (a, b) else 390}, ["gpu2"]),
        ({"between": lambda a, b: 260 if (a, b) == (1, 4) else 390}, ["gpu4"]),
    ],
)
def test_each_cell_of_nvbandwidth_is_judged(h100, speeds, blamed):
    text = nvbandwidth_output(addresses(h100), **speeds)
    assert verdict(nvbandwidth, text, h100) == ("failed" if blamed else "passed", blamed)


def test_saved_pairs_are_compared_only_where_they_look_switched(h100):
    def saved(between):
        return verdict(nvbandwidth, nvbandwidth_output(addresses(h100), between=between), Graph())

    assert saved(lambda a, b: 260 if 2 in (a, b) else 390) == ("failed", ["gpu2"])
    assert saved(lambda a, b: 26 if a // 4 == b // 4 else 12) == ("passed", [])


def test_a_gpu_is_named_by_its_address_and_not_by_cudas_number(h100):
    text = nvbandwidth_output(addresses(h100)[::-1], to_gpu=lambda gpu: 30 if gpu == 0 else 55)
    assert verdict(nvbandwidth, text, h100) == ("failed", ["gpu7"])


def test_pairs_without_a_bridge_are_not_compared_with_those_that_have_one(tmp_path):
    graph = graph_of(tmp_path, "pcie-bridged")
    bridged = {frozenset((e.source, e.target)) for e in graph.edges if e.kind == "nvlink"}

    def between(a, b):
        return 260 if {f"gpu{a}", f"gpu{b}"} in bridged else 9

    assert verdict(nvbandwidth, nvbandwidth_output(addresses(graph), between=between), graph) == (
        "passed",
        [],
    )


@pytest.mark.parametrize(
    ("fabric", "expected", "cables_tested"),
    [
        ({}, ("passed", []), True),
        ({"slow": "mlx5_4-*|*-mlx5_4"}, ("failed", ["mlx5_4"]), True),
        ({"unreachable": "mlx5_4-*|*-mlx5_4"}, ("inconclusive", ["mlx5_4"]), True),
        ({"unreachable": "*"}, ("passed", []), False),
    ],
)
async def test_perftest_finds_the_adapter_that_two_pairs_share(
    tmp_path, h100, fabric, expected, cables_tested
):
    install_perftest(tmp_path, **fabric)
    report = await perftest.run(Programs([tmp_path], 60), h100, lambda _: None)
    result = judge("perftest", report, Standards())
    assert (result.outcome, [problem.component for problem in result.problems]) == expected
    assert (not report.not_tested) == cables_tested
    assert len(result.measurements) == (6 if result.outcome == "inconclusive" else 8)


@pytest.mark.parametrize(
    ("status", "outcome"),
    [(0, "passed"), (1, "failed"), (77, "inconclusive"), (127, "inconclusive"), (-9, "inconclusive")],
)
def test_any_command_is_judged_by_its_status(h100, status, outcome):
    assert judge("burn", command.read("burn", Output("", status), h100), Standards()).outcome == outcome


def test_a_command_that_wraps_a_known_tool_is_judged_by_what_it_printed(h100):
    report = command.read("srun", Output(nccl_output(40)), h100)
    assert judge("srun", report, Standards()).outcome == "failed"
