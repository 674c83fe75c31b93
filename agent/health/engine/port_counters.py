"""The limit on each counter of an InfiniBand or RoCE port, on an adapter or on a switch.

Counters that a remote fault moves, such as timeouts and retries, would blame the wrong link, and have none.
"""

from typing import NamedTuple

from ..thresholds import Thresholds
from .counter_windows import CounterLimit, per_hour, per_minute, per_second

LINK_DOWNED = "link_downed"
TRANSMIT_WAIT = "port_xmit_wait"
PAUSE_FRAMES = "pause frames"


class PortCounter(NamedTuple):
    limit: CounterLimit
    wear: bool = False  # it creeps up as optics age
    congestion: bool = False  # it counts no error. A busy port fills it in time, and that is no fault
    on_switch: bool = False  # a switch has it, and its cause is then on the same link


def port_counters(limits: Thresholds) -> dict[str, PortCounter]:
    integrity = PortCounter(per_hour(limits.integrity_errors_per_hour), on_switch=True)
    damaged = per_second(limits.receive_errors_per_second)
    return {
        "symbol_error": PortCounter(per_hour(limits.symbol_errors_per_hour), wear=True, on_switch=True),
        "link_error_recovery": PortCounter(per_minute(limits.link_recoveries_per_minute), on_switch=True),
        "local_link_integrity_errors": integrity,
        "excessive_buffer_overrun_errors": integrity,
        "port_rcv_errors": PortCounter(damaged, wear=True, on_switch=True),
        "rx_icrc_encapsulated": PortCounter(damaged, wear=True),
        "port_xmit_discards": PortCounter(per_second(limits.discards_per_second)),
        "roce_slow_restart": PortCounter(per_second(limits.slow_restarts_per_second)),
        TRANSMIT_WAIT: PortCounter(per_second(limits.transmit_waits_per_second), congestion=True),
        "rp_cnp_handled": PortCounter(per_second(limits.congestion_notices_per_second), congestion=True),
        PAUSE_FRAMES: PortCounter(per_second(limits.pause_frames_per_second), congestion=True),
    }
