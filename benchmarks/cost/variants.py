"""The agents and the other exporters that can be measured."""

import contextlib
import functools
import http.client
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import psutil
from msgspec.structs import replace

from railwatch.agent.chaos.ports import reserved_port
from railwatch.agent.simulator.machines import MACHINES
from railwatch.agent.simulator.simulation import Simulation
from support import credentials, dcgm, otlp
from support.agents import Agent, command_for, refreshing, running_agent, simulated_agent, started
from support.clusters import running_cluster
from support.kubelet import SimulatedKubelet
from support.kubelet_messages import SimulatedContainer, SimulatedPod
from support.prometheus import listening_address

from .meter import Target

MACHINE = "dgx-h100"
NODE_EXPORTER = (
    "prometheus-node-exporter --web.listen-address=127.0.0.1:{port} --web.disable-exporter-metrics"
    " --collector.disable-defaults --collector.infiniband --path.sysfs={sysfs}"
)
_REFRESH_SECONDS = 5

Variant = Callable[[Path], contextlib.AbstractContextManager[Target]]


def _simulated(folder: Path, *flags: str, machine: str = MACHINE) -> contextlib.AbstractContextManager[Agent]:
    return simulated_agent(folder, machine, *flags, refresh=_REFRESH_SECONDS, load="busy", account_cpu=True)


@contextlib.contextmanager
def _pushing(protocol: str, folder: Path) -> Iterator[Agent]:
    with (
        otlp.grpc_receiver() if protocol == "grpc" else otlp.http_receiver() as receiver,
        _simulated(folder, f"--otlp-endpoint={receiver.url}", f"--otlp-protocol={protocol}") as agent,
    ):
        yield agent


@contextlib.contextmanager
def _with_dcgm(folder: Path) -> Iterator[Agent]:
    folder.mkdir()
    with (
        dcgm.Engine(dcgm.RELEASES[4], dcgm.build_library(folder, 4)) as engine,
        _simulated(folder, f"--dcgm={engine.address}", f"--dcgm-library={engine.library}") as agent,
    ):
        engine.mirror(agent.simulation)
        yield agent


@contextlib.contextmanager
def _with_pods(each_gpu: int, folder: Path) -> Iterator[Agent]:
    """They share the GPUs by time slicing."""
    (folder / "machine").mkdir(parents=True)
    with SimulatedKubelet(folder / "machine/kubelet.sock") as kubelet, _simulated(folder) as agent:
        uuids = [series.labels["uuid"] for series in agent.scrape().select("railwatch_gpu_up")]
        kubelet.pods = [
            SimulatedPod(
                "serving",
                f"model-{gpu}-{share}",
                [SimulatedContainer("main", {"nvidia.com/gpu": [f"{uuid}::{share}"]})],
            )
            for gpu, uuid in enumerate(uuids)
            for share in range(each_gpu)
        ]
        yield agent


@contextlib.contextmanager
def _with_adapters(times: int, folder: Path) -> Iterator[Agent]:
    """The further ones are cabled cards in PCI domains of their own."""
    usual = MACHINES[MACHINE]
    first = usual.adapters[0]
    more = [
        replace(first, name=f"mlx5_{n}", path=(f"{n:04x}:00:01.0", f"{n:04x}:01:00.0"), gpu=None)
        for n in range(len(usual.adapters), times * len(usual.adapters))
    ]
    with contextlib.ExitStack() as stack:
        # Under the usual name, by which the NVML worker looks up its GPUs.
        with mock.patch.dict(MACHINES, {MACHINE: replace(usual, adapters=(*usual.adapters, *more))}):
            agent = stack.enter_context(_simulated(folder))
        yield agent


@contextlib.contextmanager
def _followed(folder: Path) -> Iterator[Agent]:
    with _simulated(folder) as agent, running_cluster(folder, f"--agents={agent.address}"):
        yield agent


@contextlib.contextmanager
def _secured(folder: Path) -> Iterator[Target]:
    secrets, log = credentials.Secrets(folder), folder / "agent.log"
    flags = [
        f"--web-config-file={secrets.web_config(users=False)}",
        f"--bearer-token-file={secrets / 'token'}",
    ]
    flags += ["--listen=127.0.0.1:0", f"--state-dir={folder / 'state'}"]
    with (
        Simulation(MACHINE, folder / "machine", load="busy", account_cpu=True) as simulation,
        refreshing(simulation, _REFRESH_SECONDS),
        started([*command_for(simulation), *flags], log) as process,
    ):
        context = secrets.context()
        context.check_hostname = False  # it is reached by its address
        connection = http.client.HTTPSConnection(listening_address(process, log), context=context)
        yield Target(psutil.Process(process.pid), connection, simulation, credentials.bearer())


def _measured(start: Callable[[Path], contextlib.AbstractContextManager[Agent]]) -> Variant:
    @contextlib.contextmanager
    def variant(folder: Path) -> Iterator[Target]:
        with start(folder) as agent:
            yield Target(
                psutil.Process(agent.process.pid), http.client.HTTPConnection(agent.address), agent.simulation
            )

    return variant


VARIANTS: dict[str, Variant] = {
    "default": _measured(_simulated),
    "gb200": _measured(functools.partial(_simulated, machine="gb200")),
    "followed": _measured(_followed),
    "tls": _secured,
    "compat": _measured(lambda folder: _simulated(folder, "--compat=dcgm-exporter")),
    "otlp-http": _measured(functools.partial(_pushing, "http/protobuf")),
    "otlp-grpc": _measured(functools.partial(_pushing, "grpc")),
    "dcgm": _measured(_with_dcgm),
    "8-pods": _measured(functools.partial(_with_pods, 1)),
    "80-pods": _measured(functools.partial(_with_pods, 10)),
    "120-adapters": _measured(functools.partial(_with_adapters, 10)),
}


@contextlib.contextmanager
def agent_target(name: str, folder: Path, *, live: bool) -> Iterator[Target]:
    with (_measured(running_agent) if live else VARIANTS[name])(folder) as target:
        target.name = f"railwatch {name}"
        yield target


@contextlib.contextmanager
def peer_target(command: str, root: Path, log: Path) -> Iterator[Target]:
    """`root` holds the machine's sys and proc."""
    with reserved_port() as address:
        places = {"{port}": str(address.port), "{sysfs}": str(root / "sys"), "{procfs}": str(root / "proc")}
    words = shlex.split(command)
    for place, value in places.items():
        words = [word.replace(place, value) for word in words]
    with contextlib.ExitStack() as stack:
        try:
            peer = stack.enter_context(started(words, log))
        except OSError as error:
            raise SystemExit(f"cannot run {words[0]}: {error.strerror}") from None
        connection = http.client.HTTPConnection(listening_address(peer, log))
        yield Target(psutil.Process(peer.pid), connection, name=Path(words[0]).name)
