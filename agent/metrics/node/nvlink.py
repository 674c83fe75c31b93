"""NVLink: totals for each GPU, and a link's own series while it is down, slow or counting errors."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from ....collectors.readings.gpu import NvLink, NvLinkState
from ...health.thresholds import Thresholds
from ...snapshot import Snapshot
from ..model import Labels, Metric, Scope
from .changes import CounterGroup, RecentTrouble, Shown
from .scopes import GPU_LABELS, gpu_samples, gpus, sample_part

_DOWN = NvLinkState.DOWN
_NOTABLE_RATIO = Thresholds().nvlink_bit_error_ratio
_LINKS = sample_part(lambda sample: sample.nvlinks)


class _Link(NamedTuple):
    reading: NvLink
    errors: Mapping[str, int]  # those that have series


class _Links:
    """Follows every link's errors, for the rows of two scopes."""

    def __init__(self, shown: Shown) -> None:
        self._all = shown is Shown.ALL
        self._errors: defaultdict[str, CounterGroup] = defaultdict(lambda: CounterGroup(shown))
        self._trouble = RecentTrouble()
        self._quiet: dict[str, tuple[NvLink, ...]] = {}  # by UUID: links of which none had series
        self._snapshot: Snapshot | None = None
        self._served: list[tuple[Labels, _Link]] = []

    def served(self, snapshot: Snapshot) -> list[tuple[Labels, _Link]]:
        if snapshot is not self._snapshot:
            self._snapshot, self._served = snapshot, list(self._follow(snapshot))
        return self._served

    def totals(self, snapshot: Snapshot) -> list[tuple[Labels, dict[str, int]]]:
        self.served(snapshot)
        return [(labels, dict(self._errors[labels[1]].totals)) for labels, _ in gpu_samples(snapshot)]

    def ratios(self, snapshot: Snapshot) -> Iterator[tuple[Labels, tuple[NvLink, ...]]]:
        if not self._all:
            yield from (((*labels, ""), sample.nvlinks) for labels, sample in gpu_samples(snapshot))
        yield from ((labels, (link.reading,)) for labels, link in self.served(snapshot))

    def _follow(self, snapshot: Snapshot) -> Iterator[tuple[Labels, _Link]]:
        now = snapshot.time
        if present := {uuid for (_, uuid), _ in gpus(snapshot)}:
            for replaced in self._errors.keys() - present:
                del self._errors[replaced]
                self._quiet.pop(replaced, None)
        for (index, uuid), sample in gpu_samples(snapshot):
            if sample.nvlinks is self._quiet.get(uuid):
                continue
            self._quiet[uuid] = sample.nvlinks
            group = self._errors[uuid]
            fastest = max([link.bandwidth or 0 for link in sample.nvlinks], default=0)
            for link in sample.nvlinks:
                counters = group.update(link.link, link.errors, now)
                impaired = (
                    link.state is _DOWN
                    or (link.bandwidth or fastest) < fastest
                    or link.bit_error_ratios.get("effective", 0) >= _NOTABLE_RATIO
                )
                rising = counters.rising - {"symbol"}  # healthy NVLink 5 links count those all the time
                if self._trouble.shows((uuid, link.link), impaired, now) or rising or self._all:
                    self._quiet.pop(uuid, None)
                    yield (index, uuid, str(link.link)), _Link(link, counters.series(now))


def _worst_ratios(links: tuple[NvLink, ...]) -> dict[str, float]:
    worst: dict[str, float] = {}
    for link in links:
        for name, ratio in link.bit_error_ratios.items():
            worst[name] = max(ratio, worst.get(name, ratio))
    return worst


def _with_traffic(snapshot: Snapshot) -> Iterator[tuple[Labels, NvLink]]:
    for (index, uuid), sample in gpu_samples(snapshot):
        if total := sample.nvlink_total:
            yield (index, uuid, ""), total
        else:
            yield from (((index, uuid, str(link.link)), link) for link in sample.nvlinks)


def _by_state(links: tuple[NvLink, ...]) -> dict[str, int]:
    down = sum([link.state is _DOWN for link in links])
    return {"up": len(links) - down, "down": down} if links else {}


@lru_cache(maxsize=16)
def _speed(bandwidth: float | None) -> str | None:
    return None if bandwidth is None else f"{bandwidth / 1e9:g}"


def _slowest(links: tuple[NvLink, ...]) -> float | None:
    return min([link.bandwidth for link in links if link.bandwidth], default=None)


class _Folder:
    """Sums the traffic of each GPU's links.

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
        for link in links:
            named = {"transmit": link.transmit_bytes, "receive": link.receive_bytes}
            counts.update({(link.link, name): count for name, count in named.items() if count is not None})
        sums: Counter[str] = Counter()
        for (_, name), count in counts.items():
            sums[name] += count
        return NvLink(
            0, NvLinkState.UP, transmit_bytes=sums.get("transmit"), receive_bytes=sums.get("receive")
        )


def _all_up(snapshot: Snapshot) -> Iterator[tuple[Labels, bool]]:
    for labels, sample in gpu_samples(snapshot):
        if sample.nvlinks:
            yield labels, all(link.state is not _DOWN for link in sample.nvlinks)


def _description(served: _Link) -> dict[tuple[object, ...], int]:
    link = served.reading
    return {
        (link.version, _speed(link.bandwidth), link.remote_kind, link.remote_pci_address, link.remote_link): 1
    }


def metrics(shown: Shown, *, folded: bool) -> tuple[Metric, ...]:
    links = _Links(shown)
    labels = GPU_LABELS if folded else (*GPU_LABELS, "link")
    traffic = Scope(labels, _Folder() if folded else _with_traffic)
    ratios = _LINKS if folded else Scope(labels, links.ratios)
    totals = Scope(GPU_LABELS, links.totals)
    up = "Whether the link is up, or asleep to save power. Only for a troubled link. Folded: whether all are."
    errors = "One link's errors, by the counters that this generation has. Only while they rise."
    own: tuple[Metric, ...]
    if folded:
        own = (
            Scope(labels, _all_up).gauge("nvlink_up", up, bool),
            totals.counter("nvlink_errors_total", "Errors of all the GPU's links.", dict, by="counter"),
        )
    else:
        link = Scope(labels, links.served)
        own = (
            link.gauge(
                "nvlink_info",
                "A troubled link's version, signalling rate in GB/s one way, and far end. Never when folded.",
                _description,
                by=("version", "speed", "remote_kind", "remote_pci_address", "remote_link"),
            ),
            link.gauge("nvlink_up", up, lambda link: link.reading.state is not _DOWN),
            link.counter("nvlink_errors_total", errors, lambda link: link.errors, by="counter"),
        )
    return (
        _LINKS.gauge("gpu_nvlinks", "The GPU's links by state: up (or asleep), down.", _by_state, by="state"),
        _LINKS.gauge(
            "gpu_nvlink_speed_bytes_per_second",
            "The signalling rate, one way, of the GPU's slowest link.",
            _slowest,
        ),
        totals.counter(
            "gpu_nvlink_errors_total",
            "Errors of all the GPU's links since the agent started.",
            dict,
            by="counter",
        ),
        *own,
        traffic.counter(
            "nvlink_transmit_bytes_total",
            "Data sent. Behind NVSwitches it is the GPU's total, with no link, unless --all-series.",
            lambda link: link.transmit_bytes,
        ),
        traffic.counter(
            "nvlink_receive_bytes_total",
            "Data received, per link or GPU as above.",
            lambda n: n.receive_bytes,
        ),
        ratios.gauge(
            "nvlink_bit_error_ratio",
            "Bit error ratio of NVLink 5: effective, symbol. With no link, that of the GPU's worst.",
            _worst_ratios,
            by="type",
        ),
    )
