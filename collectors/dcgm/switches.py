"""NVSwitches and their links.

Throughput, power and current are left to those who name the fields: DCGM passes on what the switch's
library gives, and the unit differs between libraries or is not stated.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from ..gpu.values import flag
from ..pci_address import normalize
from ..readings.dcgm import Entity, EntityKind, Switch, SwitchBackend, SwitchLink
from ..readings.gpu import NvLinkState
from . import abi
from .abi import Pair
from .connection import LinkStates
from .conversions import Values, pick
from .extras import Extras
from .values import NO_ROW, Gap, Row
from .watch import Groups, StaticWatch, Watch

_TEMPERATURE, _RESET_REQUIRED, _REMOTE_LINK = 858, 864, 876
_LIMITS = {"slowdown": 859, "shutdown": 860}
_ADDRESS, _REMOTE_ADDRESS = (866, 867, 868, 869), (872, 873, 874, 875)  # domain, bus, device, function
_ERRORS = {"replay": 784, "recovery": 785, "flit": 786, "crc": 787, "ecc": 788}
_SXIDS = {"fatal": 856, "non_fatal": 857}
# All that an engine can read through NVSDM. If any other field of a switch or its links is due, the engine
# drops that whole pass, for all its clients (DcgmNvSwitchManagerBase::UpdateFields).
_NVSDM_FIELDS = frozenset((701, 705, 780, 781, 858, 861, 862, 878))
_NVSDM_FIELDS_4_6 = _NVSDM_FIELDS | {784, 785, *range(863, 878), 1524}


class LinkHistory:
    """What the engine does not remember about a link."""

    def __init__(self) -> None:
        # By switch. The engine calls a link that has failed to train "disabled", like one with no wire.
        self.wired: dict[int, set[int]] = {}
        # By switch, then link and counter. A sum that fell when a link went silent would read as a reset.
        self.counts: dict[int, dict[tuple[int, str], int]] = {}


def _pci_address(values: Values, fields: Sequence[int]) -> str | None:
    parts = [values[field] for field in fields if field in values]
    if len(parts) < len(fields) or not any(parts):
        return None
    return normalize("{:x}:{:02x}:{:02x}.{}".format(*parts))


class Switches:
    def __init__(self, groups: Groups, extras: Extras, period: float, history: LinkHistory) -> None:
        self._release = groups.connection.release
        self._extras, self._history = extras, history
        self.backend = groups.connection.switch_backend()
        named = (*extras.of(EntityKind.SWITCH), *extras.of(EntityKind.SWITCH_LINK))
        self._left_out = Row({}, dict.fromkeys(set(named) - set(self._safe(named)), Gap.UNSUPPORTED))
        own = self._safe((_TEMPERATURE, _RESET_REQUIRED, *_SXIDS.values(), *extras.of(EntityKind.SWITCH)))
        links = self._safe((*_ERRORS.values(), *extras.of(EntityKind.SWITCH_LINK)))
        static = self._safe((*_LIMITS.values(), *_ADDRESS))
        ends = self._safe((*_REMOTE_ADDRESS, _REMOTE_LINK))
        self._own, self._links = Watch(groups, own, period), Watch(groups, links, period)
        self._static = StaticWatch(groups, [id for id in static if id not in own])
        self._ends = StaticWatch(groups, [id for id in ends if id not in links])

    def _safe(self, fields: Iterable[int]) -> list[int]:
        """Those that may be watched. An engine that names no backend may have NVSDM."""
        readable = _NVSDM_FIELDS_4_6 if self._release >= (4, 6) else _NVSDM_FIELDS
        return [id for id in fields if self.backend is SwitchBackend.NSCQ or id in readable]

    def read(
        self, switches: Sequence[Pair], link_states: LinkStates | None, now: float
    ) -> tuple[Switch, ...]:
        states = {switch: self._states(switch[1], link_states) for switch in switches}
        # The engine cannot list links as entities, so their ids are worked out from the states.
        entities = {
            (switch, link): entity
            for switch in switches
            for link in states[switch]
            if (entity := abi.link_entity(self._release, switch, link))
        }
        links = list(entities.values())
        self._own.cover(switches, now)
        self._links.cover(links, now)
        rows, static = self._own.read(switches), self._static.read(switches, now)
        link_rows, ends = self._links.read(links), self._ends.read(links, now)
        found = []
        for switch in switches:
            number, its_links = switch[1], []
            for link, state in states[switch].items():
                row = end = NO_ROW
                if entity := entities.get((switch, link)):
                    row, end = link_rows[entity], ends.get(entity, NO_ROW)
                    self._add_extras(Entity(EntityKind.SWITCH_LINK, number=number, link=link), row)
                values = end.values | row.values
                remote = _pci_address(values, _REMOTE_ADDRESS)
                remote_link = values.get(_REMOTE_LINK) if remote else None
                its_links.append(SwitchLink(link, state, pick(values, _ERRORS), remote, remote_link))
            self._add_extras(Entity(EntityKind.SWITCH, number=number), rows[switch])
            values = static.get(switch, NO_ROW).values | rows[switch].values
            found.append(self._switch(number, values, tuple(its_links)))
        return tuple(found)

    def _add_extras(self, entity: Entity, row: Row) -> None:
        self._extras.add(entity, row)
        self._extras.add(entity, self._left_out)

    def _states(self, switch: int, link_states: LinkStates | None) -> dict[int, NvLinkState]:
        if link_states is None:
            return {}
        states = link_states.switches.get(switch, [])
        wired = self._history.wired.setdefault(switch, set())
        wired.update(link for link, state in enumerate(states) if state == abi.LINK_UP)
        return {
            link: NvLinkState.UP if state == abi.LINK_UP else NvLinkState.DOWN
            for link, state in enumerate(states)
            if link in wired or state == abi.LINK_DOWN
        }

    def _switch(self, number: int, values: Values, links: tuple[SwitchLink, ...]) -> Switch:
        counts = self._history.counts.setdefault(number, {})
        counts.update({(link.link, name): count for link in links for name, count in link.errors.items()})
        sums: Counter[str] = Counter()
        for (_, name), count in counts.items():
            sums[name] += count
        temperature = values.get(_TEMPERATURE, 0)
        return Switch(
            number,
            pci_address=_pci_address(values, _ADDRESS),
            temperature=float(temperature) if 0 < temperature <= 200 else None,
            temperature_limits={name: float(limit) for name, limit in pick(values, _LIMITS).items() if limit},
            reset_required=flag(values.get(_RESET_REQUIRED)),
            links=links,
            errors=dict(sums) if any(link.errors for link in links) else {},
            sxids={kind: code for kind, code in pick(values, _SXIDS).items() if code},
        )
