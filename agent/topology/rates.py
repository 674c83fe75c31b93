"""What links carry, in bytes per second one way, and how to say it."""

from collections.abc import Iterable

PCIE_GENERATIONS = {2.5e9: 1, 5e9: 2, 8e9: 3, 16e9: 4, 32e9: 5, 64e9: 6}  # by transfers per second
# After line coding: 8b/10b to Gen2, 128b/130b to Gen5, then 242 bytes of each 256-byte flit.
_PCIE_CODING = {1: 8 / 10, 2: 8 / 10, 3: 128 / 130, 4: 128 / 130, 5: 128 / 130, 6: 242 / 256}
PCIE_LANE = {generation: rate * _PCIE_CODING[generation] / 8 for rate, generation in PCIE_GENERATIONS.items()}

NVLINK = {1: 20e9, 2: 25e9, 3: 25e9, 4: 25e9, 5: 50e9}  # one link, by generation
COMMON_NVLINK = 25e9
_NVLINK_BY_CAPABILITY = {6: 1, 7: 2, 8: 3, 9: 4, 10: 5}
_NARROW_NVLINK = 14.0625e9  # compute capability 8.6: A40, RTX A6000, RTX 3090
_SIGNALLING_OVERHEAD = 1.07

# What NCCL allows for traffic between two CPUs. No counter gives the true figure.
_INTEL_SOCKETS = ((0xCF, 40e9), (0x8F, 22e9), (0x55, 10e9), (0, 6e9))  # from this model on
_OTHER_SOCKETS = {"AuthenticAMD": 16e9, "power": 32e9, "arm": 6e9}


def pcie_bandwidth(generation: int | None, width: int | None) -> float | None:
    lane = PCIE_LANE.get(generation or 0)
    return float(round(lane * width)) if lane and width else None


def pcie_words(generation: int | None, width: int | None) -> str:
    return " ".join(filter(None, [f"Gen{generation}" if generation else "", f"x{width}" if width else ""]))


def nvlink_generation(compute_capability: str | None) -> int | None:
    return _NVLINK_BY_CAPABILITY.get(major(compute_capability) or 0)


def typical_nvlink(compute_capability: str | None) -> float:
    if compute_capability == "8.6":
        return _NARROW_NVLINK
    return NVLINK.get(nvlink_generation(compute_capability) or 0, COMMON_NVLINK)


def nvlink_data_rate(signalling: float) -> float:
    """The driver reports 26.562 GB/s for a link that carries 25, and 53.125 for one that carries 50."""
    return next((r for r in NVLINK.values() if r <= signalling <= r * _SIGNALLING_OVERHEAD), signalling)


def socket_bandwidth(vendor: str | None, model: int | None) -> float | None:
    if vendor == "GenuineIntel" and model is not None:
        return next((bandwidth for first, bandwidth in _INTEL_SOCKETS if model >= first), None)
    return _OTHER_SOCKETS.get(vendor or "")


def known_sum(rates: Iterable[float | None]) -> float | None:
    known = [rate for rate in rates if rate is not None]
    return sum(known) if known else None


def major(version: str | None) -> int | None:
    head = (version or "").partition(".")[0]
    return int(head) if head.isdecimal() else None


def gigabytes(bandwidth: float) -> str:
    return f"{round(bandwidth / 1e9, 1):g} GB/s"


def gigabits(bandwidth: float) -> str:
    return f"{round(bandwidth * 8 / 1e9, 1):g} Gb/s"


def is_slow(bandwidth: float | None, expected: float | None) -> bool:
    """The one test of a slow link, for the node and the fabric. One that is down or unread is not slow."""
    return 0 < (bandwidth or 0) < (expected or 0)


def describe_cable(
    bandwidth: float | None, width: int | None, speed: str | None, expected: float | None
) -> str:
    """`100 Gb/s (1x NDR), expected 400 Gb/s`, of a cable that has a link."""
    if not bandwidth:
        return ""
    lanes = f" ({width}x {speed})" if width and speed else ""
    shortfall = f", expected {gigabits(expected)}" if expected and is_slow(bandwidth, expected) else ""
    return gigabits(bandwidth) + lanes + shortfall


def describe_no_link(expected: float | None) -> str:
    return f"no link, expected {gigabits(expected)}" if expected else "no link"


def count_links(up: int, expected: int) -> str:
    if up < expected:
        return f"{up} of {expected} links"
    return "1 link" if up == 1 else f"{up} links"
