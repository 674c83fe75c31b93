"""What happens to the node: faults that come and go, new hardware, pods and killed workers.

Every round plays the same faults on the same targets in a new order, so that whatever is bounded by the
hardware fills up in the first. Pods, jobs, MIG devices and replaced GPUs have new names for ever.
"""

import contextlib
import json
import random
from collections import Counter

import psutil

from railwatch.agent.simulator import targets
from railwatch.agent.simulator.faults import ANY_XID, FAULTS, FaultTarget
from railwatch.agent.simulator.simulation import Simulation
from support.kubelet import SimulatedKubelet
from support.kubelet_messages import SimulatedContainer, SimulatedPod

from .agent_under_test import AgentUnderTest

_XIDS = (13, 31, 48, 94, 109)
_SAMPLES_FOR_A_FAULT = 20  # a round that is too short for all plays fewer
_FAULT_SAMPLES = (2, 120)
_STORM_SAMPLES = 5
# Mean samples between two of each.
_POD_EVERY, _REPARTITION_EVERY, _REPLACEMENT_EVERY, _KILL_EVERY = 3, 40, 150, 150


class FaultInjector:
    def __init__(
        self,
        simulation: Simulation,
        kubelet: SimulatedKubelet,
        agent: AgentUnderTest,
        seed: int,
        round_length: int,
    ) -> None:
        self.done: Counter[str] = Counter()
        self._simulation, self._kubelet, self._agent = simulation, kubelet, agent
        self._rng = random.Random(seed)
        self._length = round_length
        self._planned = self._faults()[: max(round_length // _SAMPLES_FOR_A_FAULT, 1)]
        self._starts: dict[int, str] = {}
        self._ends: dict[str, int] = {}
        self._kills: set[int] = set()
        self._pods: dict[str, SimulatedPod] = {}  # by GPU or MIG instance

    def begin_round(self, *, spare_worker: bool) -> None:
        """A fault of the whole driver ends the worker as surely as a kill does."""
        faults = [
            name for name in self._planned if not (spare_worker and name.endswith(f":{FaultTarget.NODE}"))
        ]
        samples = range(self._length)
        self._starts = dict(zip(self._rng.sample(samples, len(faults)), faults, strict=True))
        kills = 0 if spare_worker else max(self._length // _KILL_EVERY, 1)
        self._kills = set(self._rng.sample(samples, kills))
        self._simulation.set_load("varying")

    def step(self, sample: int) -> None:
        for fault in [fault for fault, end in self._ends.items() if end <= sample]:
            self._simulation.heal(fault)
            del self._ends[fault]
        if fault := self._starts.get(sample):
            self._simulation.inject(fault)
            lasts = _STORM_SAMPLES if "storm" in fault else self._rng.randint(*_FAULT_SAMPLES)
            self._ends[fault] = sample + lasts
            self.done["faults"] += 1
        if self._happens(_REPARTITION_EVERY):
            self._toggle(self._on_random_target("mig-repartition", FaultTarget.MIG_GPU))
            self.done["MIG repartitions"] += 1
        if self._happens(_REPLACEMENT_EVERY):
            self._simulation.heal(card := self._on_random_target("gpu-replaced", FaultTarget.GPU))
            self._simulation.inject(card)
            self.done["GPUs replaced"] += 1
        if self._happens(_POD_EVERY) and (devices := self._devices()):
            self._start_pods(dict([self._rng.choice(sorted(devices.items()))]), devices)
        if sample in self._kills:
            for worker in self._agent.workers():
                with contextlib.suppress(psutil.NoSuchProcess):
                    worker.kill()
                    self.done["workers killed"] += 1

    def repair(self) -> None:
        """Bring the node to the same shape after every round, so that its readings can be compared."""
        for fault in self._simulation.active_faults():
            if not fault.startswith("gpu-replaced"):
                self._simulation.heal(fault)
        self._ends.clear()
        for gpu in targets.targets(self._simulation.machine, FaultTarget.GPU):
            self._simulation.reset_gpu(gpu)
        self._simulation.set_load("busy")

    def fill_with_pods(self) -> None:
        devices = self._devices()
        self._start_pods(devices, devices)

    def _faults(self) -> list[str]:
        kinds = {name: fault.target for name, fault in FAULTS.items()}
        kinds |= {f"xid-{code}": FaultTarget.GPU for code in _XIDS}
        faults = [
            self._on_random_target(name, kind)
            for name, kind in kinds.items()
            if name not in (ANY_XID, "gpu-replaced", "mig-repartition")
            and targets.targets(self._simulation.machine, kind)
        ]
        self._rng.shuffle(faults)
        return faults

    def _on_random_target(self, fault: str, kind: FaultTarget) -> str:
        return f"{fault}:{self._rng.choice(targets.targets(self._simulation.machine, kind))}"

    def _happens(self, every: int) -> bool:
        return self._rng.randrange(every) == 0

    def _toggle(self, fault: str) -> None:
        active = fault in self._simulation.active_faults()
        (self._simulation.heal if active else self._simulation.inject)(fault)

    def _devices(self) -> dict[str, tuple[str, str]]:
        """The resource name and id of all that a pod can be given."""
        devices = {}
        for vertex in json.loads(self._agent.ask("/v1/topology"))["nodes"]:
            if vertex["kind"] == "mig" and vertex.get("devices"):
                devices[vertex["id"]] = f"nvidia.com/mig-{vertex['profile']}", vertex["devices"][0]["uuid"]
            elif vertex["kind"] == "gpu" and vertex.get("uuid") and not vertex.get("mig_enabled"):
                devices[vertex["id"]] = "nvidia.com/gpu", vertex["uuid"]
        return devices

    def _start_pods(self, on: dict[str, tuple[str, str]], present: dict[str, tuple[str, str]]) -> None:
        self._pods = {place: pod for place, pod in self._pods.items() if place in present}
        for place, (resource, device) in on.items():
            self.done["pods"] += 1
            number = f"{self.done['pods']:06d}"
            container = SimulatedContainer(f"main-{number}", {resource: [device]})
            self._pods[place] = SimulatedPod(f"team-{number}", f"train-{number}", [container])
        self._kubelet.pods = list(self._pods.values())
