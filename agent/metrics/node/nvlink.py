"""NVLink, per link or folded per GPU."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from ....collectors.readings.gpu import GpuSample, NvLink, NvLinkState
from ...snapshot import Snapshot
from ..model import Labels, Metric, Scope
from .scopes import GPU_LABELS, GPU_SAMPLE, gpu_samples, gpus

_DOWN = NvLinkState.DOWN


def _links(snapshot: Snapshot) -> list[tuple[Labels, NvLink]]:
    return [
        ((index, uuid, str(link.link)), link)
        for (index, uuid), sample in gpu_samples(snapshot)
        for link in sample.nvlinks
    ]


def _with_traffic(snapshot: Snapshot) -> Iterator[tuple[Labels, NvLink]]:
    for (index, uuid), sample in gpu_samples(snapshot):
        if total := sample.nvlink_total:
            yield (index, uuid, ""), total
        else:
            yield from (((index, uuid, str(link.link)), link) for link in sample.nvlinks)


def _by_state(sample: GpuSample) -> dict[str, int]:
    down = sum([link.state is _DOWN for link in sample.nvlinks])
    return {"up": len(sample.nvlinks) - down, "down": down} if sample.nvlinks else {}


@lru_cache(maxsize=16)
def _speed(bandwidth: float | None) -> str | None:
    return None if bandwidth is None else f"{bandwidth / 1e9:g}"


def _slowest(sample: GpuSample) -> float | None:
    return min([link.bandwidth for link in sample.nvlinks if link.bandwidth], default=None)


class _Folder:
    """Sums each GPU's links into one.

    A link that stops answering keeps its last counts in the sum: a sum that fell would read as a reset.
    """

    def __init__(self) -> None:
        self._counts: dict[str, dict[tuple[int, str], int]] = {}

    def __call__(self, snapshot: Snapshot) -> Iterator[tuple[Labels, NvLink]]:
        self._counts = {uuid: self._counts.get(uuid, {}) for (_, uuid), _ in gpus(snapshot)}
        for labels, sample in gpu_samples(snapshot):
            if sample.nvlinks:
                links = (*sample.nvlinks, total) if (total := sample.nvlink_total) else sample.nvlinks
                yield labels, self._fold(links, self._counts[labels[1]])

    @staticmethod
    def _fold(links: tuple[NvLink, ...], counts: dict[tuple[int, str], int]) -> NvLink:
        worst: dict[str, float] = {}
        for link in links:
            named = {"transmit": link.transmit_bytes, "receive": link.receive_bytes, **link.errors}
            counts.update({(link.link, name): count for name, count in named.items() if count is not None})
            for name, ratio in link.bit_error_ratios.items():
                worst[name] = max(ratio, worst.get(name, ratio))
        sums: Counter[str] = Counter()
        for (_, name), count in counts.items():
            sums[name] += count
        return NvLink(
            link=0,
            state=_DOWN if any(link.state is _DOWN for link in links) else NvLinkState.UP,
            transmit_bytes=sums.pop("transmit", None),
            receive_bytes=sums.pop("receive", None),
            errors=dict(sums),
            bit_error_ratios=worst,
        )


_LINK = Scope((*GPU_LABELS, "link"), _links)
_DESCRIPTION = _LINK.gauge(
    "nvlink_info",
    "The link's version, signalling rate in GB/s one way, and far end. Left out when links are folded.",
    lambda link: {
        (link.version, _speed(link.bandwidth), link.remote_kind, link.remote_pci_address, link.remote_link): 1
    },
    by=("version", "speed", "remote_kind", "remote_pci_address", "remote_link"),
)


def metrics(*, folded: bool) -> tuple[Metric, ...]:
    scope = Scope(GPU_LABELS, _Folder()) if folded else _LINK
    traffic = scope if folded else Scope((*GPU_LABELS, "link"), _with_traffic)
    return (
        GPU_SAMPLE.gauge(
            "gpu_nvlinks", "The GPU's links by state: up (or asleep), down.", _by_state, by="state"
        ),
        GPU_SAMPLE.gauge(
            "gpu_nvlink_speed_bytes_per_second",
            "The signalling rate, one way, of the GPU's slowest link.",
            _slowest,
        ),
        *(() if folded else (_DESCRIPTION,)),
        scope.gauge(
            "nvlink_up",
            "Whether the link is up, or asleep to save power. Folded: whether all are.",
            lambda link: link.state is not _DOWN,
        ),
        traffic.counter(
            "nvlink_transmit_bytes_total",
            "Data sent. Behind NVSwitches it is the GPU's total, with no link, unless --all-series.",
            lambda link: link.transmit_bytes,
        ),
        traffic.counter("nvlink_receive_bytes_total", "Data received, likewise.", lambda n: n.receive_bytes),
        scope.counter(
            "nvlink_errors_total",
            "Link errors, by the counters that this generation has.",
            lambda link: link.errors,
            by="counter",
        ),
        scope.gauge(
            "nvlink_bit_error_ratio",
            "Bit error ratio of NVLink 5: effective, symbol. Folded: the worst link's.",
            lambda link: link.bit_error_ratios,
            by="type",
        ),
    )
