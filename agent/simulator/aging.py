"""What months of healthy service leave on a machine: errors that did no harm, and lines in its log."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from .faults import FaultTarget
from .seeded_random import SeededRandom
from .state import SimulationState

AGED = "aged"  # how `--fault` asks for it
_DAY = 86400
UPTIME = 150 * _DAY


class Wear(NamedTuple):
    """The most that a counter has. Each part has its own share of that, from a third up."""

    before_boot: int = 0  # only a counter that outlasts a reboot shows these
    since_boot: int = 0
    per_day: float = 0  # from the boot on, and for ever


_AER = {"aer_correctable": Wear(since_boot=30, per_day=2)}
_WEAR: Mapping[str, Mapping[str, Wear]] = {
    "gpu": {
        "dram_correctable": Wear(before_boot=4000, per_day=6),
        "dram_uncorrectable": Wear(before_boot=1),
        "rows_uncorrectable": Wear(before_boot=1),
        "rows_correctable": Wear(before_boot=3),
        "pcie_replays": Wear(since_boot=40, per_day=3),
        **_AER,
    },
    "nvlink": {
        "crc": Wear(since_boot=500, per_day=4),
        "replay": Wear(since_boot=20, per_day=1),
        "recovery": Wear(since_boot=1),
    },
    "port": {
        "symbol_error": Wear(since_boot=900, per_day=3),
        "port_rcv_errors": Wear(since_boot=60, per_day=1),
        "link_downed": Wear(since_boot=4),
        "link_error_recovery": Wear(since_boot=6),
        "port_xmit_discards": Wear(since_boot=300, per_day=2),
        "port_xmit_wait": Wear(since_boot=3 * 2**32),
        "packet_seq_err": Wear(since_boot=2000, per_day=20),
        "local_ack_timeout_err": Wear(since_boot=200, per_day=2),
        "req_cqe_error": Wear(since_boot=5000, per_day=40),  # jobs that were cancelled
        **_AER,
    },
}


class BaselineErrors:
    """The errors that one part has without any fault."""

    def __init__(self, wear: Mapping[str, Wear], rng: SeededRandom, boot: float) -> None:
        self._wear, self._boot = wear, boot
        self._shares = {counter: rng.between(1 / 3, 1, counter) for counter in wear}

    def count(self, counter: str, since: float, now: float) -> int:
        """In a counter that was zero at `since`."""
        if not (wear := self._wear.get(counter)):
            return 0
        share = self._shares[counter]
        old = wear.since_boot if since <= self._boot else 0
        if since < self._boot:
            old += wear.before_boot
        first, last = (
            math.floor(max(time - self._boot, 0) * share * wear.per_day / _DAY) for time in (since, now)
        )
        return round(old * share) + max(last - first, 0)


def baseline_errors(state: SimulationState, kind: str, name: str) -> BaselineErrors | None:
    return _baseline_errors(state.hostname, state.seed, state.first_boot, kind, name) if state.aged else None


@lru_cache(maxsize=1024)
def _baseline_errors(hostname: str, seed: int, boot: float, kind: str, name: str) -> BaselineErrors:
    return BaselineErrors(_WEAR[kind], SeededRandom(hostname, seed, name), boot)


class PastEvent(NamedTuple):
    ago: float  # at the start of the simulation
    target: FaultTarget
    xids: tuple[int, ...] = ()
    log: tuple[str, ...] = ()  # keys of kernel_log.MESSAGES


PAST_EVENTS = (
    PastEvent(131 * _DAY, FaultTarget.ADAPTER, log=("replugged",)),
    PastEvent(118 * _DAY, FaultTarget.GPU, xids=(13, 43)),
    PastEvent(97 * _DAY, FaultTarget.ADAPTER, log=("firmware-fatal", "firmware-recovered")),
    PastEvent(76 * _DAY, FaultTarget.GPU, log=("aer-correctable",)),
    PastEvent(60 * _DAY, FaultTarget.NVSWITCH, log=("sxid-nonfatal",)),
    PastEvent(41 * _DAY, FaultTarget.GPU, xids=(31, 45), log=("out-of-memory",)),
    PastEvent(23 * _DAY, FaultTarget.ADAPTER, log=("module-error", "replugged")),
    PastEvent(9 * _DAY, FaultTarget.ADAPTER, log=("aer-correctable", "register-refused")),
    PastEvent(0.2 * _DAY, FaultTarget.GPU, xids=(31,)),
)
