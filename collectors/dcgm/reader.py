"""One read of everything, over one connection."""

import contextlib
from collections.abc import Callable, Sequence

from ..readings.dcgm import Dcgm, Entity, EntityKind, Switch, SwitchBackend
from ..readings.gpu import DriverState, GpuIdentity, NvLink, NvLinkState
from . import abi
from .abi import EntityGroup, Pair
from .connection import EngineConnection, LinkStates
from .extras import Extras
from .gpus import GpuReader
from .health import HealthWatches
from .library import RefusedError
from .protocol import DcgmXid, Sample
from .switches import LinkHistory, Switches
from .values import gap_for
from .watch import Groups, Watch

# Read only for the fields that the user names.
_LISTED = {
    EntityKind.CPU: EntityGroup.CPU,
    EntityKind.CPU_CORE: EntityGroup.CPU_CORE,
    EntityKind.ADAPTER: EntityGroup.ADAPTER,
}
_LINK_STATES = {abi.LINK_UP: NvLinkState.UP, abi.LINK_DOWN: NvLinkState.DOWN}


class SessionState:
    """What outlasts a connection. Totals, because the agent never sees a report that comes too late."""

    def __init__(self) -> None:
        self.connections = 0
        self.profiling_restarts = 0
        self.switches = LinkHistory()


class Reader:
    def __init__(
        self,
        connection: EngineConnection,
        extra_fields: Sequence[int],
        period: float,
        state: SessionState,
        on_xids: Callable[[Sequence[DcgmXid]], None],
    ) -> None:
        self._connection, self._state = connection, state
        state.connections += 1
        groups = Groups(connection)
        self._extras = extras = Extras(extra_fields)
        self._gpus = GpuReader(groups, extras, period, on_xids)
        self._switches = Switches(groups, extras, period, state.switches)
        self._health = HealthWatches(groups)
        self._others = {
            kind: Watch(groups, fields, period)
            for kind in (*_LISTED, EntityKind.GPU_LINK)
            if (fields := extras.of(kind))
        }

    def read(self, now: float, nvml_lacks: frozenset[int] | None) -> Sample:
        gpus, extras = self._gpus, self._extras
        extras.begin()
        gpus.poll(now, nvml_lacks)
        listed, why_no_switches = self._list(EntityGroup.SWITCH)
        link_states = None
        # This one call goes to the driver, and would hold up the rest if that is stuck.
        if gpus.driver[0] not in (DriverState.UNKNOWN, DriverState.FAILED):
            with contextlib.suppress(RefusedError):
                link_states = self._connection.link_states()
        switches = self._switches.read(listed, link_states, now)
        self._read_others(link_states, now)
        names = gpus.names | {switch: Entity(EntityKind.SWITCH, number=switch[1]) for switch in listed}
        # A switch's health watches are watches of its SXid fields, which NVSDM lacks: see `Switches`.
        watched = listed if self._switches.backend is SwitchBackend.NSCQ else []
        incidents = self._health.read([*gpus.working, *watched], names, now)
        reasons = {
            "profiling": gpus.why_no_profiling,
            "nvswitch": why_no_switches,
            "health": self._health.why_missing,
        }
        reading = Dcgm(
            self._connection.version,
            switches=switches,
            switch_backend=self._switches.backend,
            incidents=incidents,
            fields=extras.values(),
            refused=extras.refused(),
            unavailable={what: reason for what, reason in reasons.items() if reason},
            connections=self._state.connections,
            profiling_restarts=self._state.profiling_restarts + gpus.profiling.restarts,
        )
        return Sample(reading, gpus.report(_gpu_links(link_states, switches)))

    def close(self) -> None:
        self._state.profiling_restarts += self._gpus.profiling.restarts
        self._connection.close()

    def _list(self, entity_group: EntityGroup) -> tuple[list[Pair], str | None]:
        try:
            return self._connection.entities(entity_group), None
        except RefusedError as error:
            return [], gap_for(error.code).reason

    def _read_others(self, link_states: LinkStates | None, now: float) -> None:
        for kind, watch in self._others.items():
            if kind in _LISTED:
                names = {pair: Entity(kind, number=pair[1]) for pair in self._list(_LISTED[kind])[0]}
            else:
                names = {
                    pair: Entity(kind, self._gpus.names[gpu].uuid, link=link)
                    for gpu in self._gpus.working
                    if link_states and gpu in self._gpus.names
                    for link, state in enumerate(link_states.gpus.get(gpu[1], ()))
                    if state in _LINK_STATES
                    and (pair := abi.link_entity(self._connection.release, gpu, link))
                }
            watch.cover(list(names), now)
            for pair, row in watch.read(list(names)).items():
                self._extras.add(names[pair], row)


def _gpu_links(
    link_states: LinkStates | None, switches: Sequence[Switch]
) -> Callable[[Pair, GpuIdentity], tuple[NvLink, ...]]:
    """DCGM does not say where a GPU's link leads, but a switch says where its own do."""
    gpu_states = link_states.gpus if link_states else {}
    ends = {
        (link.remote_pci_address, link.remote_link): ("switch", switch.pci_address, link.link)
        for switch in switches
        for link in switch.links
    }

    def links_of(gpu: Pair, identity: GpuIdentity) -> tuple[NvLink, ...]:
        return tuple(
            NvLink(link, _LINK_STATES[state], None, None, *ends.get((identity.pci_address, link), ()))
            for link, state in enumerate(gpu_states.get(gpu[1], ()))
            if state in _LINK_STATES
        )

    return links_of
