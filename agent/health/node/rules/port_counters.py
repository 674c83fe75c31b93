"""What the counters of InfiniBand and RoCE ports say: errors, wear and congestion."""

from collections.abc import Mapping

from .....collectors.readings.rdma import Port
from ....topology.graph import Edge
from ...engine.counter_windows import CounterWindows, per_hour, per_minute, per_second
from ...thresholds import Thresholds
from ..context import EvaluationContext, Observation, RuleResult
from .ports import cabled_ports
from .rule import Rule

_RISING = "port_errors_rising"
_WEAR = ("symbol_error", "port_rcv_errors", "rx_icrc_encapsulated")
_PAUSES = "pause frames"


class PortCounterHealth(Rule):
    parts = ("rdma", "network")

    def __init__(self, thresholds: Thresholds) -> None:
        super().__init__(thresholds)
        # Counters that a remote fault moves, such as timeouts and retries, would blame the wrong node.
        self._limits = {
            "symbol_error": per_hour(thresholds.symbol_errors_per_hour),
            "link_error_recovery": per_minute(thresholds.link_recoveries_per_minute),
            "local_link_integrity_errors": per_hour(thresholds.integrity_errors_per_hour),
            "excessive_buffer_overrun_errors": per_hour(thresholds.integrity_errors_per_hour),
            "port_rcv_errors": per_second(thresholds.receive_errors_per_second),
            "rx_icrc_encapsulated": per_second(thresholds.receive_errors_per_second),
            "port_xmit_discards": per_second(thresholds.discards_per_second),
            "roce_slow_restart": per_second(thresholds.slow_restarts_per_second),
        }
        self._congestion = {
            "port_xmit_wait": thresholds.transmit_waits_per_second,
            "rp_cnp_handled": thresholds.congestion_notices_per_second,
            _PAUSES: thresholds.pause_frames_per_second,
        }
        self._watched = (*self._limits, *self._congestion)

    def look(self, moment: EvaluationContext, verdict: RuleResult) -> None:
        if moment.lacks("rdma"):
            verdict.cannot_tell(("port_counter_saturated",))
        interfaces = moment.readings.network.interfaces if moment.readings.network else ()
        pauses = {i.name: i.pause_receive_frames for i in interfaces if i.pause_receive_frames is not None}
        for adapter, port, cable in cabled_ports(moment):
            # Any busy port fills port_xmit_wait in time, and that hides no error.
            if names := ", ".join(sorted(set(port.saturated) - self._congestion.keys())):
                summary = f"{cable.source} has reached the ceiling of {names}"
                verdict.add(Observation("port_counter_saturated", cable.id, adapter.id, summary))
            which = (adapter.guid, adapter.pci_address or adapter.id, port.number)
            own, paused = self.meters[which], self.meters[*which, _PAUSES]
            if not cable.state.works or port.counters_outdated:  # pulling a cable makes errors
                own.interrupt()
                paused.interrupt()
                continue
            if "rdma" in moment.fresh:
                read_at = moment.now if port.counters_time is None else port.counters_time
                self._judge(moment, adapter.id, cable, own, self._values(port), read_at, verdict)
            if "network" in moment.fresh and (names_read := pauses.keys() & port.interfaces):
                values = {_PAUSES: sum(pauses[name] for name in names_read)}
                self._judge(moment, adapter.id, cable, paused, values, moment.now, verdict)

    def _values(self, port: Port) -> dict[str, int]:
        every = port.counters | port.hw_counters
        return {name: every[name] for name in self._watched if name in every}

    def _judge(
        self,
        moment: EvaluationContext,
        adapter: str,
        cable: Edge,
        counters: CounterWindows,
        values: Mapping[str, int],
        read_at: float,
        verdict: RuleResult,
    ) -> None:
        thresholds = self.thresholds

        def add(check: str, words: str, linger: float) -> None:
            verdict.add(
                Observation(check, cable.id, adapter, f"{cable.source} counts {words}", linger=linger)
            )

        for name in counters.read(values, read_at):
            if rate := self._congestion.get(name):
                if counters.stays_above(name, rate, thresholds.sustained):
                    add("port_congested", f"{name} steadily at {rate:g} a second or more", thresholds.quiet)
                continue
            if counters.exceeds(name, limit := self._limits[name]):
                add("port_errors", f"{name} at {limit.words} or more", thresholds.quiet)
            if name in _WEAR and counters.grows(name, thresholds, (_RISING, cable.id) in moment.standing):
                add(_RISING, f"{name} at a growing rate", thresholds.trend_window)
