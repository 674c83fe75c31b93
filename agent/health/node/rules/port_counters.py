"""What the counters of InfiniBand and RoCE ports say: errors, wear and congestion."""

from collections.abc import Iterable

from .....collectors.readings.rdma import Port
from ....topology.graph import Edge
from ...engine.counter_windows import CounterWindows
from ...engine.observation import Evidence, Observation, Outcomes, Unknown
from ...engine.port_counters import PAUSE_FRAMES, port_counters
from ...thresholds import Thresholds
from ..context import EvaluationContext, Rule
from .ports import cabled_ports

_RISING = "port_errors_rising"


class PortCounterHealth(Rule):
    parts = ("rdma", "network")

    def __init__(self, thresholds: Thresholds) -> None:
        super().__init__(thresholds)
        self._counters = port_counters(thresholds)
        self._congestion = {name for name, each in self._counters.items() if each.congestion}

    def evaluate(self, context: EvaluationContext) -> Outcomes:
        if context.lacks("rdma"):
            yield Unknown(("port_counter_saturated",))
        interfaces = context.readings.network.interfaces if context.readings.network else ()
        pauses = {i.name: i.pause_receive_frames for i in interfaces if i.pause_receive_frames is not None}
        for adapter, port, cable in cabled_ports(context):
            if names := ", ".join(sorted(set(port.saturated) - self._congestion)):
                evidence = Evidence("counter_full", "$port has saturated counters: $observed", names)
                yield Observation("port_counter_saturated", adapter.id, evidence, link=cable.id)
            which = (adapter.guid, adapter.pci_address or adapter.id, port.number)
            own, paused = self.windows[which], self.windows[*which, PAUSE_FRAMES]
            if not cable.state.works or port.counters_outdated:  # pulling a cable makes errors
                own.interrupt()
                paused.interrupt()
                continue
            if "rdma" in context.fresh:
                read_at = context.now if port.counters_time is None else port.counters_time
                if increases := own.read(self._values(port), read_at, port.counters_kept):
                    yield from self._judge(context, adapter.id, cable, own, increases)
            if "network" in context.fresh and (names_read := pauses.keys() & port.interfaces):
                values = {PAUSE_FRAMES: sum(pauses[name] for name in names_read)}
                yield from self._judge(context, adapter.id, cable, paused, paused.read(values, context.now))

    def _values(self, port: Port) -> dict[str, int]:
        every = port.counters | port.hw_counters
        return {name: every[name] for name in self._counters if name in every}

    def _judge(
        self,
        context: EvaluationContext,
        adapter: str,
        cable: Edge,
        counters: CounterWindows,
        increased: Iterable[str],
    ) -> Outcomes:
        thresholds, subject = self.thresholds, "$port reports $counter"

        def observe(check: str, evidence: Evidence, keep: float = thresholds.quiet) -> Observation:
            return Observation(check, adapter, evidence, link=cable.id, keep_firing_for=keep)

        for name in increased:
            counter = self._counters[name]
            if counter.congestion:
                if evidence := counters.stays_above(name, counter.limit, thresholds.sustained, subject):
                    yield observe("port_congested", evidence)
            elif evidence := counters.exceeds(name, counter.limit, subject):
                yield observe("port_errors", evidence)
            already = (_RISING, cable.id) in context.active
            if counter.wear and (evidence := counters.grows(name, thresholds, already, subject)):
                yield observe(_RISING, evidence, thresholds.trend_window)
