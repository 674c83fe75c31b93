"""An engine that is slow, stopped or out of reach is the agent's trouble, and no fault of the node."""

import contextlib

import pytest

from support.nodes import stepped_node
from support.waiting import eventually

pytest_plugins = ["support.dcgm"]


def on_gpus(chosen, **state):
    def apply(engine):
        for gpu in engine.gpus[chosen]:
            vars(gpu).update(state)

    return apply


ALL, SOME = slice(None), slice(3, None)
# Each with its end.
TROUBLES = {
    "frozen": (lambda engine: engine.freeze(), lambda engine: engine.thaw()),
    "stopped": (lambda engine: engine.stop(), lambda engine: engine.start()),
    "all values old": (on_gpus(ALL, age=3600), on_gpus(ALL, age=0)),
    "some values old": (on_gpus(SOME, age=3600), on_gpus(ALL, age=0)),
    "nothing sampled yet": (on_gpus(ALL, sampled=False), on_gpus(ALL, sampled=True)),
    "some not sampled yet": (on_gpus(SOME, sampled=False), on_gpus(ALL, sampled=True)),
}


@pytest.mark.parametrize("from_the_start", [True, False])
@pytest.mark.parametrize("trouble", TROUBLES)
async def test_as_the_only_source_it_leaves_the_node_unknown(tmp_path, dcgm_engine, trouble, from_the_start):
    begin, end = TROUBLES[trouble]
    timeout = "1s" if trouble == "frozen" else "4s"  # a fifth of it is the worker's time to answer
    flags = {"dcgm": dcgm_engine.address, "dcgm_library": dcgm_engine.library, "collector_timeout": timeout}
    async with contextlib.AsyncExitStack() as stack:
        dcgm_engine.stop()  # until it holds the machine's GPUs
        node = await stack.enter_async_context(
            stepped_node(tmp_path, "dgx-a100", disable_collector=["nvml"], **flags)
        )

        async def is_ok():
            return (await node.step()).report.status == "ok"

        dcgm_engine.mirror(node.simulation)
        dcgm_engine.start()
        if not from_the_start:
            await eventually(is_ok)
        begin(dcgm_engine)
        for seconds in (10, 50, 50, 600):
            report = (await node.step(seconds)).report
            assert {finding.check for finding in report.findings} <= {"collector_failing"}
            assert report.status in ("unknown", "warning")
        if from_the_start and trouble.startswith("some"):  # those GPUs have no name yet
            assert "the driver has yet to open every GPU" in report.blind_spots
        else:
            assert [finding.check for finding in report.findings] == ["collector_failing"]
        end(dcgm_engine)
        await eventually(is_ok)
