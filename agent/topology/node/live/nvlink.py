"""Group NVLinks into edges, and work out where the ones that are down should lead.

A link that is down rarely names its far end. That comes from what the GPU showed before, else its siblings.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from .....collectors.readings.gpu import GpuSample, NvLink, NvLinkState
from .....collectors.readings.node import Readings
from ... import rates
from ...graph import NVSWITCHES, Edge, EdgeKind, GpuVertex, NvSwitchVertex, State, edge_id
from ..draft import Draft
from ..expected import Baseline
from ..models import board_gpus, nvlinks_of
from ..paths import paths_of

_DIRECT_BOARD_GPUS = 4  # an HGX board without switches links each of its four GPUs to the other three
_CUBE_MESH_GPUS, _CUBE_MESH_PEERS = 8, 4


@dataclass
class _LinkGroup:
    """One GPU's links to one far end."""

    up: list[NvLink] = field(default_factory=list)
    numbers: set[int] = field(default_factory=set)
    wanted: int = 0


class NvLinkEdges:
    def __init__(self, draft: Draft, readings: Readings, baseline: Baseline) -> None:
        self._draft = draft
        self._baseline = baseline
        self._placed = draft.so_far()
        # A GPU in MIG mode turns its NVLinks off.
        self._gpus = {gpu.id: gpu for gpu in self._placed.gpus if not gpu.mig_enabled}
        self._switches = {switch.id for switch in self._placed.all(NvSwitchVertex)} | {NVSWITCHES}
        ends = (*self._placed.gpus, *self._placed.all(NvSwitchVertex))
        self._at = {vertex.pci_address: vertex.id for vertex in ends if vertex.pci_address}
        devices = readings.gpus.devices if readings.gpus else ()
        self._samples: dict[str, GpuSample] = {
            f"gpu{gpu.identity.index}": gpu.sample for gpu in devices if gpu.sample
        }
        self._groups: dict[str, dict[str, _LinkGroup]] = {
            name: defaultdict(_LinkGroup) for name in self._gpus
        }
        self._best: dict[frozenset[str], Edge] = {}

    def build(self) -> None:
        for name in self._gpus:
            self._observe(name)
        self._remember()
        short = {name: missing for name in self._gpus if (missing := self._missing(name)) > 0}
        for name in short:
            self._expect_more(name, short)
        order = list(self._gpus)
        for name, groups in self._groups.items():
            for far in [far for far, group in groups.items() if group.wanted]:
                if far not in self._gpus:
                    self._add(name, far)
                else:
                    self._add(*sorted((name, far), key=order.index))
        for gpu in self._placed.gpus:
            self._add_c2c(gpu)

    def _links(self, gpu: str) -> tuple[NvLink, ...]:
        return self._samples[gpu].nvlinks if gpu in self._samples else ()

    def _numa(self, gpu: str) -> str | None:
        return numa.id if (numa := paths_of(self._placed).numa(gpu)) else None

    def _observe(self, gpu: str) -> None:
        for link in self._links(gpu):
            up = link.state is not NvLinkState.DOWN
            far = self._at.get(link.remote_pci_address or "")
            if link.remote_kind == "cpu":
                far = self._numa(gpu)
            elif up and link.remote_kind != "gpu" and (far is None or link.remote_kind == "switch"):
                far = far if far in self._switches else NVSWITCHES
            if far is None or far == gpu or self._in_mig_mode(far):
                continue
            group = self._groups[gpu][far]
            if up:
                group.up.append(link)
            group.numbers.add(link.link)
            group.wanted += 1

    def _in_mig_mode(self, name: str) -> bool:
        return isinstance(vertex := self._placed.vertex.get(name), GpuVertex) and vertex.mig_enabled

    def _remember(self) -> None:
        for edge in self._baseline.graph.edges:
            nvlink = edge.kind in (EdgeKind.NVLINK, EdgeKind.C2C)
            if not nvlink or edge.width is None or edge.source not in self._gpus:
                continue
            if self._in_mig_mode(edge.target) or edge.target not in {*self._placed.vertex, NVSWITCHES}:
                continue
            # The switches may have been told apart then and not now, or now and not then.
            seen = {far for far, group in self._groups[edge.source].items() if group.up} & self._switches
            if edge.target in self._switches and seen and (edge.target == NVSWITCHES) != (NVSWITCHES in seen):
                continue
            self._best[frozenset((edge.source, edge.target))] = edge
            for near, far in ((edge.source, edge.target), (edge.target, edge.source)):
                if near in self._gpus:
                    group = self._groups[near][far]
                    least = len(group.up) if edge.id in self._baseline.accepted else group.wanted
                    group.wanted = max(least, edge.width)
            self._groups[edge.source][edge.target].numbers.update(edge.links)

    def _siblings(self, gpu: str) -> list[str]:
        model = self._gpus[gpu].model
        return [name for name, other in self._gpus.items() if model in (other.model, None)]

    def _wanted(self, gpu: str) -> int:
        return sum(group.wanted for group in self._groups[gpu].values())

    def _missing(self, gpu: str) -> int:
        """How many links a GPU should have beyond those whose far end is known."""
        if self._baseline.configured.nvlinks is not None:
            return self._baseline.configured.nvlinks - self._wanted(gpu)
        accepted = (edge for edge in self._best.values() if edge.id in self._baseline.accepted)
        if any(gpu in (edge.source, edge.target) for edge in accepted):
            return 0
        links = self._links(gpu)
        if not links and gpu in self._samples:
            return 0  # the driver has NVLink turned off, or cannot say
        whole = [self._wanted(name) for name in self._siblings(gpu) if self._shows_whole_wiring(name)]
        most = max([*whole, self._guaranteed(gpu)])
        if not most and len(self._switches) > 1:
            most = len(links)
        if links:
            # Only a link that the driver calls down can be missing. One that is up may lead out of a VM.
            placed = sum(len(group.up) for group in self._groups[gpu].values())
            most = min(most, placed + sum(link.state is NvLinkState.DOWN for link in links))
        return most - self._wanted(gpu)

    def _is_switched(self, gpu: str) -> bool:
        """Whether it is known to use NVSwitches. A VM that is given one GPU of a board has its links off."""
        siblings = self._siblings(gpu)
        if self._is_on_switched_board(gpu) or (len(siblings) > 1 and self._gpus[gpu].cluster_uuid):
            return True
        return any(self._far_switches(name) for name in siblings)

    def _is_on_switched_board(self, gpu: str) -> bool:
        """Told by the count of its model alone, since with every link down nothing else shows a switch."""
        model = self._gpus[gpu].model
        count = sum(other.model == model for other in self._placed.gpus)
        whole = count > _DIRECT_BOARD_GPUS or count == board_gpus(model)
        return whole and nvlinks_of(model) is not None and not any(map(self._peers, self._gpus))

    def _far_switches(self, gpu: str) -> set[str]:
        return {far for far, group in self._groups[gpu].items() if group.wanted} & self._switches

    def _is_on_direct_board(self, gpu: str) -> bool:
        """Whether all of a board without switches is here, and shows that its links are in use."""
        siblings = self._siblings(gpu)
        return (
            len(siblings) == _DIRECT_BOARD_GPUS
            and nvlinks_of(self._gpus[gpu].model) is not None
            and all(map(self._links, siblings))
            and any(len(self._peers(name)) > 1 for name in siblings)
        )

    def _guaranteed(self, gpu: str) -> int:
        count = nvlinks_of(self._gpus[gpu].model)
        # A link whose far end is not named, as by DCGM, is drawn to the switches without proof.
        samples = [self._samples[name] for name in self._siblings(gpu) if name in self._samples]
        proven = len(self._switches) > 1 or any(
            sample.fabric or any(link.remote_kind == "switch" for link in sample.nvlinks)
            for sample in samples
        )
        switched = self._is_on_switched_board(gpu) or (proven and self._is_switched(gpu))
        whole = switched or self._is_on_direct_board(gpu)
        return count if count and whole else 0

    def _peers(self, gpu: str) -> list[str]:
        return [far for far, group in self._groups[gpu].items() if group.wanted and far in self._gpus]

    def _shows_whole_wiring(self, gpu: str) -> bool:
        """Whether its siblings should have as many links. In part of a cube mesh, each has another number."""
        peers = len(self._peers(gpu))
        if not peers or len(self._siblings(gpu)) >= _CUBE_MESH_GPUS:
            return True
        return peers < _CUBE_MESH_PEERS and self._wanted(gpu) >= len(self._links(gpu))

    def _expect_more(self, gpu: str, short: dict[str, int]) -> None:
        own = self._groups[gpu]
        siblings = self._siblings(gpu)
        model = self._groups[
            max(siblings, key=lambda s: (self._wanted(s), len(own.keys() & self._groups[s])))
        ]
        direct = self._is_on_direct_board(gpu)
        through_switches = not direct and (self._is_switched(gpu) or (not model and len(self._switches) > 1))
        spare = sorted(
            {link.link for link in self._links(gpu) if link.state is NvLinkState.DOWN}
            - {number for group in own.values() for number in group.numbers}
        )
        for _ in range(short[gpu]):
            if through_switches:
                lacking = [
                    far for far in model if far in self._switches and own[far].wanted < model[far].wanted
                ]
                # Boards wire their GPUs alike, so a sibling's link of the same number is the best guess.
                alike = [far for far in lacking if spare and spare[0] in model[far].numbers]
                far = (alike or lacking or [self._least_linked_switch(gpu)])[0]
            elif direct and (others := [name for name in short if name != gpu and name in siblings]):
                far = min(others, key=lambda peer: own[peer].wanted)
            elif peers := [
                far for far, group in own.items() if group.wanted and (far in short or far not in self._gpus)
            ]:
                far = min(peers, key=lambda peer: own[peer].wanted)
            else:
                return  # a card with no bridge
            own[far].wanted += 1
            own[far].numbers.update(spare[:1])
            del spare[:1]

    def _least_linked_switch(self, gpu: str) -> str:
        """Where no sibling shows the way. A switch that was dead from the first has no link at all."""
        if not self._far_switches(gpu) - {NVSWITCHES}:
            return NVSWITCHES
        own = self._groups[gpu]
        return min(sorted(self._switches - {NVSWITCHES}), key=lambda far: (len(own[far].up), own[far].wanted))

    def _add(self, source: str, target: str) -> None:
        if target == NVSWITCHES:
            self._draft.add(NvSwitchVertex(id=NVSWITCHES, state=State.UP))
        ends = {
            near: self._groups[near].get(far, _LinkGroup())
            for near, far in ((source, target), (target, source))
            if near in self._gpus
        }
        wanted = max(group.wanted for group in ends.values())
        heard = [group.up for near, group in ends.items() if self._links(near)]
        lost = any(self._draft.vertices[end].state is State.DOWN for end in (source, target))
        up = [] if lost else min(heard, key=len, default=None)

        best = self._best.get(frozenset((source, target)))
        links = [link for name in self._siblings(source) for link in self._links(name)]
        read = [rates.nvlink_data_rate(link.bandwidth) for link in links if link.bandwidth]
        if best and best.bandwidth and best.width and not best.estimated:
            shown = best.bandwidth / best.width
            read = [shown] if best.id in self._baseline.accepted else [shown, *read]
        capability = self._gpus[source].compute_capability
        rate = max(read, default=rates.typical_nvlink(capability))
        bandwidth = (
            None if up is None else float(sum(rates.nvlink_data_rate(link.bandwidth or rate) for link in up))
        )
        if up is None:
            state, detail = State.UNKNOWN, f"expected {rates.count_links(wanted, wanted)}"
        else:
            state = State.DOWN if not up else State.DEGRADED if (bandwidth or 0) < wanted * rate else State.UP
            detail = rates.count_links(len(up), wanted)
            if (bandwidth or 0) < len(up) * rate:
                detail += ", slowed"
        generation = next((rates.major(link.version) for link in links if link.version), None)
        self._draft.link(
            EdgeKind.NVLINK if target in self._gpus or target in self._switches else EdgeKind.C2C,
            source,
            target,
            bandwidth,
            state,
            detail=detail,
            expected_bandwidth=wanted * rate,
            estimated=not read,
            width=None if up is None else len(up),
            expected_width=wanted,
            generation=generation or rates.nvlink_generation(capability),
            links=tuple(sorted(ends[source].numbers)),
        )

    def _add_c2c(self, gpu: GpuVertex) -> None:
        numa, name = self._numa(gpu.id), edge_id(EdgeKind.C2C, gpu.id, "")
        if numa is None or name in self._draft.edges:
            return
        now = self._samples[gpu.id].c2c_bandwidth if gpu.id in self._samples else None
        others = [] if name in self._baseline.accepted else [s.c2c_bandwidth for s in self._samples.values()]
        best = self._baseline.best.get(name)
        wanted = max(filter(None, [now, *others, best.bandwidth if best else None]), default=None)
        if wanted is None:
            return
        if gpu.state is State.DOWN or now == 0:
            now, state, detail = 0.0, State.DOWN, "no link"
        elif now is None:
            state, detail = State.UNKNOWN, "cannot be read"
        elif now < wanted:
            state, detail = State.DEGRADED, f"{rates.gigabytes(now)}, expected {rates.gigabytes(wanted)}"
        else:
            state, detail = State.UP, rates.gigabytes(now)
        self._draft.link(EdgeKind.C2C, gpu.id, numa, now, state, detail=detail, expected_bandwidth=wanted)
