"""Load, errors and congestion, from the counters of switches' ports."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from ....collectors.readings.fabric import SwitchCounters, SwitchPort
from ....collectors.readings.rdma import COUNTER_CEILINGS
from ...topology.cluster.model import Cable, Fabric
from ...topology.graph import Load, State
from ...topology.words import plural
from ..engine.counter_windows import CounterWindows
from ..engine.observation import Evidence, Observation, Outcomes, RuleResult, Unknown, Value
from ..engine.port_counters import LINK_DOWNED, TRANSMIT_WAIT, port_counters
from ..thresholds import Thresholds
from .names import cable_name, switch_name

End = tuple[str, str]  # a switch's key, and a port's number

_BUSY = 0.9  # of a link's bandwidth
_FULL_32_BITS = 4 * COUNTER_CEILINGS["port_xmit_data"]  # bytes, on a switch that has no extended counters


class _Source:
    """One subnet's readings."""

    def __init__(self) -> None:
        self.reading = self.previous = SwitchCounters()
        self.time = self.seconds = 0.0
        self.windows: dict[End, CounterWindows] = {}  # of the ports that have counted anything
        self.loads: dict[str, Load] = {}
        self.result = RuleResult()


class SwitchTraffic:
    def __init__(self, thresholds: Thresholds) -> None:
        self.loads: dict[str, Load] = {}
        self._thresholds = thresholds
        table = port_counters(thresholds)
        self._errors = {name: counter.limit for name, counter in table.items() if counter.on_switch}
        self._most_waits = table[TRANSMIT_WAIT].limit
        self._zeros = dict.fromkeys((*self._errors, TRANSMIT_WAIT, LINK_DOWNED), 0)
        self._sources: dict[str, _Source] = defaultdict(_Source)
        self._unevaluated: dict[str, tuple[SwitchCounters | None, float]] = {}

    def update(self, source: str, counters: SwitchCounters | None, now: float) -> None:
        self._unevaluated[source] = counters, now

    def results(self) -> Iterable[RuleResult]:
        return (source.result for source in self._sources.values())

    def evaluate(self, fabric: Fabric) -> None:
        if not self._unevaluated:
            return
        for name, (counters, now) in self._unevaluated.items():
            source = self._sources[name]
            if counters is None:
                unknown = source.result.unknown | {each.key for each in source.result.observations}
                source.loads, source.result = {}, RuleResult(unknown=unknown)
            elif now > source.time or not source.reading.ports:
                source.previous, source.reading = source.reading, counters
                source.seconds, source.time = now - source.time, now
                source.loads, source.result = {}, RuleResult()
                source.result.add(self._judge(source, fabric))
                source.previous = SwitchCounters()  # a large fabric's reading takes tens of megabytes
        self._unevaluated.clear()
        self.loads = {name: load for source in self._sources.values() for name, load in source.loads.items()}

    def _judge(self, source: _Source, fabric: Fabric) -> Outcomes:
        keys = {name: switch.key for name, switch in fabric.switches.items()}
        ports, before = source.reading.ports, source.previous.ports
        waiting: dict[str, list[Cable]] = defaultdict(list)
        for cable in fabric.cables():
            far = keys.get(cable.target or "", ""), cable.target_port
            near = keys.get(cable.source, ""), cable.source_port
            if traffic := _flow(before.get(far), ports.get(far), source.seconds):
                source.loads[cable.id] = Load(traffic[1], traffic[0])
            elif traffic := _flow(before.get(near), ports.get(near), source.seconds):
                source.loads[cable.id] = Load(*traffic)
            for switch, end in ((cable.source, near), (cable.target or "", far)):
                if (
                    end not in ports
                    or cable.id in fabric.unclaimed
                    or not (ports[end].counters or end in source.windows)
                ):
                    continue
                increases = self._read(source, end)
                if ports[end].counters.keys() - {TRANSMIT_WAIT}:
                    yield from self._judge_errors(source, end, increases, cable, fabric)
                if cable.id in fabric.links and self._waits(source, end, cable):
                    waiting[switch].append(cable)
        for switch, links in waiting.items():
            yield self._congestion(switch, links, fabric)

    def _read(self, source: _Source, end: End) -> Mapping[str, float]:
        """Only counters above zero are listed. The rest are known to be zero if every query was answered."""
        if end not in source.windows:
            source.windows[end] = CounterWindows()
            if end in source.previous.ports and not source.previous.problem:
                source.windows[end].read(self._zeros, source.time - source.seconds)
        windows, listed = source.windows[end], source.reading.ports[end].counters
        unlisted = windows.values if source.reading.problem else self._zeros
        return windows.read({**unlisted, **listed}, source.time)

    def _judge_errors(
        self, source: _Source, end: End, increases: Mapping[str, float], cable: Cable, fabric: Fabric
    ) -> Outcomes:
        thresholds, windows, is_uplink = self._thresholds, source.windows[end], cable.id in fabric.links

        def judge(check: str, name: str, evidence: Evidence | None) -> Outcomes:
            if evidence:
                evidence = replace(evidence, details=evidence.details | {"cable": cable_name(fabric, cable)})
                yield Observation(check, cable.id, evidence, keep_firing_for=thresholds.quiet)
            elif windows.values.get(name) == COUNTER_CEILINGS[name]:
                yield Unknown((check,), cable.id)

        # A link that goes down or comes up makes a burst of errors, which says nothing of it afterwards.
        retrained = LINK_DOWNED in increases or cable.state is State.DOWN
        for name, limit in self._errors.items():
            counts = name in increases and not retrained
            high = windows.exceeds(name, limit, "$cable counts $counter") if counts else None
            yield from judge("uplink_errors" if is_uplink else "cable_errors", name, high)
        if is_uplink:
            window, most = thresholds.flap_window, thresholds.flap_drops
            drops = round(windows.total(LINK_DOWNED, window)) if LINK_DOWNED in increases else 0
            flapping = Evidence("flapping", "$cable keeps going down", drops, most, measured=True)
            yield from judge("uplink_flapping", LINK_DOWNED, flapping if drops >= most else None)

    def _waits(self, source: _Source, end: End, link: Cable) -> bool:
        """A full counter says nothing, here or on an adapter. Jobs share an uplink, so its load tells."""
        port = source.reading.ports[end]
        if port.counters.get(TRANSMIT_WAIT) == COUNTER_CEILINGS[TRANSMIT_WAIT]:
            flow = _flow(source.previous.ports.get(end), port, source.seconds)
            return bool(flow and link.bandwidth and flow[0] >= _BUSY * link.bandwidth)
        return source.windows[end].rate(TRANSMIT_WAIT) > self._most_waits.per_second

    def _congestion(self, switch: str, links: list[Cable], fabric: Fabric) -> Observation:
        details: dict[str, Value] = {
            "switch": switch_name(fabric, switch),
            "links": plural(len(links), "link"),
            "cable": cable_name(fabric, links[0]),
        }
        template = "$switch waits to send on $links, such as $cable"
        return Observation(
            "switch_congested",
            switch,
            Evidence("waits_to_send", template, len(links), details=details, measured=True),
            parts=tuple(link.id for link in links),
            pending_for=self._thresholds.sustained,
            keep_firing_for=self._thresholds.quiet,
        )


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
