"""Load, errors and congestion, from the counters of switches' ports."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ....collectors.readings.fabric import SwitchCounters, SwitchPort
from ...topology.cluster.model import Cable, Fabric
from ...topology.graph import Load, State
from ...topology.words import plural
from ..thresholds import Thresholds
from .signs import Sign, cable_name, switch_name

End = tuple[str, str]  # a switch's key, and a port's number

_WAITS, _DROPS = "port_xmit_wait", "link_downed"
_BUSY = 0.9  # of a link's bandwidth
_FULL_32_BITS = 4 * (2**32 - 1)  # bytes, in a data counter of a switch that has no extended ones


class _Limit(NamedTuple):
    threshold: str
    seconds: float
    ceiling: int  # where the counter stops, unless the switch has extended ones


# Discards and errors that a packet came with are left out: their cause is on another link.
_ERRORS = {
    "symbol_error": _Limit("symbol_errors_per_hour", 3600, 2**16 - 1),
    "link_error_recovery": _Limit("link_recoveries_per_minute", 60, 2**8 - 1),
    "port_rcv_errors": _Limit("receive_errors_per_second", 1, 2**16 - 1),
    "local_link_integrity_errors": _Limit("integrity_errors_per_hour", 3600, 2**4 - 1),
    "excessive_buffer_overrun_errors": _Limit("integrity_errors_per_hour", 3600, 2**4 - 1),
}
_FULL = {name: limit.ceiling for name, limit in _ERRORS.items()} | {_WAITS: 2**32 - 1, _DROPS: 2**8 - 1}


class _Source:
    """One subnet's readings."""

    def __init__(self) -> None:
        self.reading = self.previous = SwitchCounters()
        self.time = self.seconds = 0.0
        self.known: dict[End, dict[str, int]] = {}  # the last value above zero
        self.loads: dict[str, Load] = {}
        self.signs: list[Sign] = []

    def rises(self, end: End) -> dict[str, int]:
        now, known = self.reading.ports[end].counters, self.known.setdefault(end, {})
        # A counter that was not listed was zero only if every query was answered.
        was_read = end in self.previous.ports and not self.previous.problem
        rises = {}
        for name in now.keys() & _FULL.keys():
            before = known.get(name, 0 if was_read else now[name])
            rises[name] = now[name] - before if now[name] >= before else now[name]  # cleared meanwhile
            known[name] = now[name]
        return rises


class SwitchTraffic:
    def __init__(self, thresholds: Thresholds) -> None:
        self.loads: dict[str, Load] = {}
        self._thresholds = thresholds
        self._sources: dict[str, _Source] = defaultdict(_Source)
        self._unjudged: dict[str, tuple[SwitchCounters | None, float]] = {}
        self._recent: dict[tuple[End, str], deque[tuple[float, int]]] = {}  # rises, and when

    def update(self, source: str, counters: SwitchCounters | None, now: float) -> None:
        self._unjudged[source] = counters, now

    def signs(self) -> Iterable[Sign]:
        return chain(*(source.signs for source in self._sources.values()))

    def look(self, fabric: Fabric) -> None:
        if not self._unjudged:
            return
        for name, (counters, now) in self._unjudged.items():
            source = self._sources[name]
            if counters is None:  # time in the dark is not quiet time
                source.loads, source.signs = {}, [sign._replace(raises=False) for sign in source.signs]
            elif now > source.time or not source.reading.ports:
                source.previous, source.reading = source.reading, counters
                source.seconds, source.time = now - source.time, now
                self._judge(source, fabric)
                source.previous = SwitchCounters()  # a large fabric's reading takes tens of megabytes
        self._unjudged.clear()
        self.loads = {name: load for source in self._sources.values() for name, load in source.loads.items()}

    def _judge(self, source: _Source, fabric: Fabric) -> None:
        keys = {name: switch.key for name, switch in fabric.switches.items()}
        ports, before = source.reading.ports, source.previous.ports
        loads: dict[str, Load] = {}
        signs: list[Sign] = []
        waiting: dict[str, list[Cable]] = defaultdict(list)
        for cable in fabric.cables():
            far = keys.get(cable.target or "", ""), cable.target_port
            near = keys.get(cable.source, ""), cable.source_port
            if traffic := _flow(before.get(far), ports.get(far), source.seconds):
                loads[cable.id] = Load(traffic[1], traffic[0])
            elif traffic := _flow(before.get(near), ports.get(near), source.seconds):
                loads[cable.id] = Load(*traffic)
            for switch, end in ((cable.source, near), (cable.target or "", far)):
                if end not in ports or not ports[end].counters or cable.id in fabric.strays:
                    continue
                rises = source.rises(end)
                if len(rises) > (_WAITS in rises):
                    signs += self._errors(source, end, rises, cable, fabric)
                if cable.id in fabric.links and self._waits(source, end, rises, cable):
                    waiting[switch].append(cable)
        signs += (self._congestion(switch, links, fabric) for switch, links in waiting.items())
        # Of the two ends of a link, one that can tell comes last, and so counts.
        source.loads, source.signs = loads, sorted(signs, key=lambda sign: sign.raises)

    def _errors(
        self, source: _Source, end: End, rises: dict[str, int], cable: Cable, fabric: Fabric
    ) -> Iterator[Sign]:
        limits, counters, between_switches = (
            self._thresholds,
            source.reading.ports[end].counters,
            cable.id in fabric.links,
        )
        check = "uplink_errors" if between_switches else "cable_errors"
        # A link that goes down or comes up makes a burst of errors, which says nothing of it afterwards.
        retrained = rises.get(_DROPS) or cable.state is State.DOWN
        for name, limit in _ERRORS.items():
            if name not in rises:
                continue
            window, rise = max(limit.seconds, source.seconds), 0 if retrained else rises[name]
            total = self._within((end, name), rise, source.time, window)
            if rise and total >= getattr(limits, limit.threshold) * window / limit.seconds:
                summary = f"{cable_name(fabric, cable)}: {name} is rising fast"
                yield Sign(check, cable.id, summary, linger=limits.quiet)
            elif counters[name] == limit.ceiling:
                yield Sign(check, cable.id, "", raises=False)
        if between_switches and _DROPS in rises:
            drops = self._within((end, _DROPS), rises[_DROPS], source.time, limits.flap_window)
            if rises[_DROPS] and drops >= limits.flap_drops:
                summary = f"{cable_name(fabric, cable)} keeps going down"
                yield Sign("uplink_flapping", cable.id, summary, linger=limits.quiet)
            elif counters[_DROPS] == _FULL[_DROPS]:
                yield Sign("uplink_flapping", cable.id, "", raises=False)

    def _within(self, counter: tuple[End, str], rise: int, now: float, window: float) -> int:
        """A counter's rises within the window, this one included."""
        recent = self._recent.pop(counter, None) or deque()
        if rise:
            recent.append((now, rise))
        while recent and recent[0][0] <= now - window:
            recent.popleft()
        if recent:
            self._recent[counter] = recent
        return sum(each for _, each in recent)

    def _waits(self, source: _Source, end: End, rises: dict[str, int], link: Cable) -> bool:
        port = source.reading.ports[end]
        if port.counters.get(_WAITS) == _FULL[_WAITS]:  # as it soon is on a busy link, whose load then tells
            flow = _flow(source.previous.ports.get(end), port, source.seconds)
            return bool(flow and link.bandwidth and flow[0] >= _BUSY * link.bandwidth)
        return rises.get(_WAITS, 0) > self._thresholds.transmit_waits_per_second * source.seconds

    def _congestion(self, switch: str, links: list[Cable], fabric: Fabric) -> Sign:
        summary = (
            f"{switch_name(fabric, switch)} waits to send on {plural(len(links), 'link')}, "
            f"such as {cable_name(fabric, links[0])}"
        )
        limits, parts = self._thresholds, tuple(link.id for link in links)
        return Sign("switch_congested", switch, summary, limits.sustained, limits.quiet, parts)


def _flow(old: SwitchPort | None, new: SwitchPort | None, seconds: float) -> tuple[float, float] | None:
    """Bytes a second that the port sent and received. Nothing, if its counters were cleared or are full."""
    if not old or not new or old.transmit_bytes is None or old.receive_bytes is None:
        return None
    if new.transmit_bytes is None or new.receive_bytes is None:
        return None
    sent, received = new.transmit_bytes - old.transmit_bytes, new.receive_bytes - old.receive_bytes
    if sent < 0 or received < 0 or _FULL_32_BITS in (new.transmit_bytes, new.receive_bytes):
        return None
    return sent / seconds, received / seconds
