"""The command line of a Kubernetes deployment of dcgm-exporter, with a kubelet and a host engine."""

import os
import sys

from railwatch.agent.simulator.simulation import Simulation
from support.agents import Agent, started
from support.dcgm import dcgm_libraries, start_dcgm  # noqa: F401
from support.kubelet import SimulatedKubelet
from support.waiting import until
from support.workloads import pod

TENSOR, BAR1 = "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "DCGM_FI_DEV_BAR1_USED"
SWITCH = "DCGM_FI_DEV_NVSWITCH_TEMPERATURE_CURRENT"


def test_pods_label_what_only_dcgm_gives_on_an_a100(tmp_path, start_dcgm):  # noqa: F811
    engine = start_dcgm()
    with Simulation("dgx-a100", tmp_path / "twin") as twin:  # has the UUIDs of the agent's own
        engine.mirror(twin)
    engine.gpus[1].values |= {1004: 0.625, 92: 77}
    whole, shared = engine.gpus[1].uuid, engine.gpus[2].uuid
    pods = [pod("trainer", whole), pod("left", f"{shared}::0"), pod("right", f"{shared}::1")]
    (tmp_path / "counters.csv").write_text("".join(f"{name}, gauge, x\n" for name in (TENSOR, BAR1, SWITCH)))
    environ = os.environ | {
        "RAILWATCH_SIMULATE": "dgx-a100",
        "RAILWATCH_DCGM_LIBRARY": str(engine.library),
        "DCGM_EXPORTER_KUBERNETES": "true",
        "DCGM_EXPORTER_LISTEN": "127.0.0.1:0",
        "DCGM_POD_RESOURCES_KUBELET_SOCKET": str(tmp_path / "k.sock"),
        "DCGM_REMOTE_HOSTENGINE_INFO": engine.address.replace("unix:", "unix://"),
        "KUBERNETES_VIRTUAL_GPUS": "true",
    }
    command = [sys.executable, "-m", "railwatch.agent.cli.dcgm_exporter", "-c", "500", "-f", "counters.csv"]
    with (
        SimulatedKubelet(tmp_path / "k.sock", pods),
        started(command, tmp_path / "log", env=environ, cwd=tmp_path) as process,
    ):
        agent = Agent(process, tmp_path / "log", None)
        until(lambda: agent.scrape().select(TENSOR, pod="trainer"))
        scrape = agent.scrape()
    held = {"gpu": "1", "pod": "trainer", "namespace": "ml", "container": "main"}
    assert (scrape.value(TENSOR, **held), scrape.value(BAR1, **held)) == (0.625, 77)
    assert {(each.labels["pod"], each.labels["vgpu"]) for each in scrape.select(TENSOR, gpu="2")} == {
        ("left", "0"),
        ("right", "1"),
    }
    assert scrape.by("nvswitch", SWITCH).keys() == {f"nvswitch{number}" for number in engine.switches}
