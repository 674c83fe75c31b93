"""Where each check draws its line, and what the operator expects of the machine."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ...collectors.common.errors import InputError
from ..settings import values
from ..settings.loading import nearest
from ..topology.node.expected import Configured
from .node.xids import XidClass

_MOST_NVLINKS = 255
_T = TypeVar("_T")


class Threshold(NamedTuple):
    parse: Callable[[str], float]
    default: str
    help: str
    source: str  # of the default; empty if it is our own choice


def _number(text: str) -> float:
    if not re.fullmatch(r"\d+(\.\d+)?(e-?\d+)?", text, re.ASCII) or not 0 < float(text) < 1e15:
        raise ValueError("expected a number above 0 and below 1e15, such as 120, 0.5 or 1e-12")
    return float(text)


def _share(text: str) -> float:
    if (share := _number(text)) >= 1:
        raise ValueError("expected a share between 0 and 1, such as 0.25")
    return share


def _time(default: str, help: str, least: str = "0s", source: str = "") -> Any:
    return _limit(default, help, values.duration_from(least), source)


def _limit(default: str, help: str, parse: Callable[[str], float] = _number, source: str = "") -> Any:
    return field(default=parse(default), metadata={"threshold": Threshold(parse, default, help, source)})


@dataclass(frozen=True, kw_only=True)
class Thresholds:
    boot_grace: float = _time("10m", "After a boot, how long drivers, ports and links may take to come up.")
    training: float = _time("2m", "How long a port or a GPU may take to join its fabric.")
    settle: float = _time("5s", "How long a likely consequence waits for its cause to show.")
    sustained: float = _time("5m", "How long heat, a low clock or congestion must last.", "1s")
    slowdown: float = _time("30s", "How much hardware slowdown within `sustained` is a fault.")
    collector_grace: float = _time("1m", "How long a collector may fail before that is a finding.")
    binding_grace: float = _time("1m", "How long a workload may take to bind itself near its GPU.")
    stall: float = _time("1m", "How long a job may wait when every rank is waiting, or one has failed.", "1s")
    stall_patience: float = _time(
        "5m", "How long a job may wait for an idle rank; three times that for the first rank.", "1s"
    )
    quiet: float = _time(
        "10m",
        "How long a rate, slowdown or flap finding stays after the fault stops.",
        source="gpud's hold after a port recovers",
    )
    event_quiet: float = _time("1d", "How long a warning about a logged event stays open.", "1s")
    xid_owners: float = _limit("4", "Users whose jobs hit Xid 13 or 31 on one GPU alone, in `event_quiet`.")
    port_recovery: float = _time(
        "2m", "How long a port that was down must stay up.", source="Shorter than gpud's 10 minutes"
    )
    flap_window: float = _time("1h", "The time within which drops count as flapping.", "1s")
    flap_drops: float = _limit("3", "Drops within `flap_window` that are flapping.", source="gpud")
    hotter_celsius: float = _limit("15", "Degrees above equally loaded GPUs.")
    slower_share: float = _limit(
        "0.25", "The share by which a clock is below that of equally loaded GPUs.", _share
    )
    retired_pages: float = _limit(
        "50",
        "Retired memory pages, on GPUs without row remapping.",
        source="Below the 63 at which DCGM fails a GPU",
    )
    corrected_errors_per_hour: float = _limit("1000", "Corrected memory errors of one GPU.")
    nvswitch_celsius: float = _limit("105", "An NVSwitch's temperature, where it gives no limit of its own.")
    nvlink_errors_per_second: float = _limit(
        "100", "Damaged packets on one NVLink.", source="DCGM's failure rate for CRC errors"
    )
    nvlink_replays_per_minute: float = _limit(
        "60", "Replays on one NVLink.", source="Looser than DCGM, which fails on any"
    )
    nvlink_recoveries_per_hour: float = _limit(
        "1", "Times that one NVLink retrains.", source="DCGM fails on any"
    )
    nvlink_bit_error_ratio: float = _limit(
        "1e-12", "The effective bit error ratio of one NVLink.", _share, source="DCGM"
    )
    pcie_replays_per_gigatransfer: float = _limit(
        "0.06", "Replays a minute, for each GT/s of each lane.", source="DCGM: 31 a minute on Gen5 x16"
    )
    pcie_errors_per_minute: float = _limit("60", "AER errors that are not fatal, at one end of a link.")
    symbol_errors_per_hour: float = _limit(
        "120", "A port's `symbol_error`.", source="NVSentinel, from a bit error ratio of 1e-12"
    )
    link_recoveries_per_minute: float = _limit("5", "A port's `link_error_recovery`.", source="NVSentinel")
    integrity_errors_per_hour: float = _limit(
        "1", "A port's link integrity errors, or its buffer overruns.", source="NVSentinel: any rise"
    )
    receive_errors_per_second: float = _limit(
        "10", "Damaged packets that a port receives.", source="NVSentinel"
    )
    discards_per_second: float = _limit("100", "A port's `port_xmit_discards`.", source="NVSentinel")
    slow_restarts_per_second: float = _limit("10", "A port's `roce_slow_restart`.", source="NVSentinel")
    transmit_waits_per_second: float = _limit("500000", "A port's `port_xmit_wait`, in ticks.")
    congestion_notices_per_second: float = _limit("10000", "A port's `rp_cnp_handled`.")
    pause_frames_per_second: float = _limit("1000", "Pause frames that a port receives.")
    trend_window: float = _time("1d", "A trend compares this much time with as much before it.", "1s")
    trend_growth: float = _limit("1.5", "The factor by which errors must grow from one window to the next.")
    trend_errors: float = _limit("100", "The fewest errors in a window that make a trend.")

    xids: Mapping[int, XidClass] = field(default_factory=dict)
    sxids: Mapping[int, XidClass] = field(default_factory=dict)
    configured: Configured = field(default_factory=Configured)
    ports: int | None = None  # how many should be active


TUNABLE: Mapping[str, Threshold] = {
    each.name: each.metadata["threshold"] for each in dataclasses.fields(Thresholds) if each.metadata
}


def parse_thresholds(
    items: Iterable[str] = (),
    *,
    xids: Iterable[str] = (),
    sxids: Iterable[str] = (),
    gpus: int | None = None,
    nvlinks: int | None = None,
    ports: int | None = None,
    port_rates: Iterable[str] = (),
) -> Thresholds:
    """From `NAME=VALUE`, `CODE=CLASS` and `[PATTERN=]GBPS` items. Of two for one name, the later holds."""
    if nvlinks is not None and nvlinks > _MOST_NVLINKS:
        raise InputError(
            f"--expect-nvlinks: {nvlinks} is not valid: it counts the links of one GPU, such as 18"
        )
    rates = _parse_all("--expect-port-rate", port_rates, _port_rate)
    bare = rates.pop("", None)
    # The first pattern that matches counts, so the one that matches everything goes last.
    rates = dict(sorted(rates.items(), key=lambda item: item[0] == "*"))
    return Thresholds(
        **_parse_all("--threshold", items, _threshold),
        xids=_parse_all("--xid", xids, _override),
        sxids=_parse_all("--sxid", sxids, _override),
        configured=Configured(gpus=gpus, nvlinks=nvlinks, port_bandwidth=rates, compute_bandwidth=bare),
        ports=ports,
    )


def _parse_all(flag: str, items: Iterable[str], parse: Callable[[str], tuple[_T, Any]]) -> dict[_T, Any]:
    parsed = {}
    for item in items:
        try:
            key, value = parse(item)
        except ValueError as error:
            raise InputError(f"{flag}: {item!r} is not valid: {error}") from None
        parsed[key] = value
    return parsed


def _halves(item: str, form: str) -> tuple[str, str]:
    left, equals, right = item.partition("=")
    if not equals:
        raise ValueError(f"expected {form}")
    return left.strip(), right.strip()


def _threshold(item: str) -> tuple[str, object]:
    given, value = _halves(item, "NAME=VALUE, such as quiet=5m")
    if (name := given.replace("-", "_")) not in TUNABLE:
        raise ValueError(f"there is no such threshold; did you mean {nearest(name, TUNABLE)}?")
    return name, TUNABLE[name].parse(value)


def _override(item: str) -> tuple[int, XidClass]:
    code, kind = _halves(item, "CODE=CLASS, such as 109=ignore")
    return values.count(code), XidClass(values.one_of(*XidClass)(kind))


def _port_rate(item: str) -> tuple[str, float]:
    pattern, _, rate = item.rpartition("=")
    if not re.fullmatch(r"\d{1,6}(\.\d+)?", rate.strip(), re.ASCII):
        raise ValueError(
            "expected [PATTERN=]GBPS, such as 400 or mlx5_[0-7]=400; 0 says that it has no cable"
        )
    return pattern.strip(), float(rate) * 1e9 / 8
