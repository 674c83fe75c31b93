"""A GPU's NVLinks, of any generation: each counter is tried, and those that answer are kept."""

from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from ..pci_address import normalize
from ..readings.gpu import FAILED, UNSUPPORTED, NvLink, NvLinkState
from .card import Card
from .gateway import Field, Gateway

_COUNT, _COMMON_SPEED = (91, 0), (90, 0)
_MOST_LINKS = 36

# Field ids, whose scope is the link.
_STATE, _SPEED, _VERSION, _REMOTE_LINK = 165, 164, 166, 146
_TRANSMIT_KIB, _RECEIVE_KIB, _TRANSMIT_BYTES, _RECEIVE_BYTES = 138, 139, 202, 204
# The older error fields, 32 to 59, are never asked: Hopper can answer them with a zero that means nothing.
_ERRORS = {
    "replay": 161,
    "recovery": 162,
    "crc": 163,
    # NVLink 5
    "malformed_packet": 206,
    "buffer_overrun": 207,
    "receive": 208,
    "receive_remote": 209,
    "receive_general": 210,
    "link_integrity": 211,
    "transmit_discard": 212,
    "recovery_succeeded": 213,
    "recovery_failed": 214,
    "effective": 219,
    "symbol": 221,
}
_BIT_ERROR_RATIOS = {"effective": 220, "symbol": 222}
_HEALTH = (*_ERRORS.values(), *_BIT_ERROR_RATIOS.values())
_TRAFFIC, _BYTES = (_TRANSMIT_KIB, _RECEIVE_KIB), (_TRANSMIT_BYTES, _RECEIVE_BYTES)
_TOTALS = ((_TRANSMIT_KIB, 0xFFFF_FFFF), (_RECEIVE_KIB, 0xFFFF_FFFF))  # that scope is the sum of all links
_ERROR_COUNTERS = {"replay": 0, "recovery": 1, "crc": 2, "crc_data": 3, "ecc_data": 4}  # one call each

_STATES = {
    0: NvLinkState.DOWN,
    1: NvLinkState.UP,
    2: NvLinkState.ASLEEP,
    3: NvLinkState.DOWN,  # trained, but barred from carrying traffic
}
_VERSIONS = {1: "1.0", 2: "2.0", 3: "2.2", 4: "3.0", 5: "3.1", 6: "4.0", 7: "5.0", 8: "6.0"}
_SLEEPLESS = {version for code, version in _VERSIONS.items() if code < 7}  # before NVLink 5
_REMOTE_KINDS = {0: "gpu", 1: "cpu", 2: "switch"}


class _FarEnd(NamedTuple):
    version: str | None = None
    kind: str | None = None
    pci_address: str | None = None
    link: int | None = None


_UNKNOWN_END = _FarEnd()


class NvLinkReading(NamedTuple):
    links: tuple[NvLink, ...] = ()
    transmit_bytes: int | None = None  # of all links together, where they are not read one by one
    receive_bytes: int | None = None
    errors_kept: bool = False


def bit_error_ratio(packed: int | float) -> float:
    if isinstance(packed, float):
        return packed
    mantissa, exponent = packed >> 8 & 0xF, packed & 0xFF
    return 0.0 if (mantissa, exponent) == (15, 255) else float(f"{mantissa}e-{exponent}")


class NvLinks:
    """States and traffic are read in each sample. Errors are read when asked for, and when a state changes.

    NVSwitches spread a GPU's traffic evenly over its links, so only its total is read, unless `per_link`.
    """

    def __init__(self, gateway: Gateway, device: str, *, per_link: bool) -> None:
        self.card = Card(gateway, device)  # its own, since a link that trains resets it
        self.errors_rose = False  # in the last sample
        self._per_link = per_link
        self._count = 0
        self._state_fields: tuple[Field, ...] = ()
        self._fields: tuple[Field, ...] = ()
        self._states: list[NvLinkState | None] = []
        self._far_ends: dict[int, _FarEnd] = {}
        self._links: tuple[NvLink, ...] = ()  # without their traffic
        self._complete = False
        self._totals = _RisingCount(), _RisingCount()

    def read(self, *, errors: bool) -> NvLinkReading:
        card, before = self.card, self._states
        self._fetch()
        changed = self._states != before
        if changed and before and _trained(self._states) - _trained(before):
            card.reset()  # a link that was down may have refused what it will now answer
            self._fetch()
        self._far_ends = card.cached("far ends", self._read_far_ends)
        if (
            not self._per_link
            and self._count
            and (self._needs_each_link() or (errors and self._total_is_false()))
        ):
            self._per_link, self._state_fields = True, ()
            self._fetch()
        if card.fields_busy and NvLinkState.DOWN in self._states and self._can_sleep():
            card.note("nvlink", FAILED)  # only the field tells a link that sleeps from one that is down
            self._complete = False
            return NvLinkReading()
        self.errors_rose = False
        kept = self._complete and not (errors or changed or card.failures)
        if not kept:
            counted = card.load(f"errors of {self._count}", self._of_each_link(*_HEALTH))
            if counted or changed or card.failures or not self._complete:
                card.forget("links")
            self._links = card.derived("links", lambda: self._read_links(retrained=changed))
        if self._per_link:
            if any(card.lacks((_TRANSMIT_KIB, link.link)) for link in self._links):
                card.load(f"bytes of {self._count}", self._of_each_link(*_BYTES))
            links = tuple([self._with_traffic(link) for link in self._links])
            return NvLinkReading(links, errors_kept=kept)
        sent, received = self._totals
        return NvLinkReading(
            self._links,
            sent.update(card.loaded.get(_TOTALS[0])),
            received.update(card.loaded.get(_TOTALS[1])),
            kept,
        )

    def _can_sleep(self) -> bool:
        return not any(end.version in _SLEEPLESS for end in self._far_ends.values())

    def _needs_each_link(self) -> bool:
        direct = (end.kind in ("gpu", "cpu") for end in self._far_ends.values())
        return self.card.lacks(_TOTALS[0]) or self.card.cached("direct", lambda: any(direct))

    def _total_is_false(self) -> bool:
        """A library that takes the scope for a link that it lacks can answer zero, as NVIDIA's mock does."""
        card, first = self.card, (_TRANSMIT_KIB, 0)
        if card.loaded.get(_TOTALS[0]) == 0:
            card.load("first link", (first, _TOTALS[0]))
        return card.loaded.get(_TOTALS[0]) == 0 and bool(card.loaded.get(first))

    def _fetch(self) -> None:
        card = self.card
        # Never fewer: a link that the driver stops counting is the one to show.
        self._count = max(self._count, card.cached("count", self._read_count))
        if len(self._state_fields) != self._count:
            self._state_fields = self._of_each_link(_STATE)
            self._fields = self._state_fields + (self._of_each_link(*_TRAFFIC) if self._per_link else _TOTALS)
        card.load(f"{self._count} states and {'each' if self._per_link else 'total'} traffic", self._fields)
        self._states = card.derived(f"states of {self._count}", self._read_states)

    def _read_states(self) -> list[NvLinkState | None]:
        get = self.card.get
        states = [get(None, field) for field in self._state_fields]
        return [
            _STATES.get(get(None, ("NvLinkState", link)) if state is None else state)
            for link, state in enumerate(states)
        ]

    def _of_each_link(self, *fields: int) -> tuple[Field, ...]:
        return _of_links(self._count, fields)

    def _read_links(self, *, retrained: bool) -> tuple[NvLink, ...]:
        card, before = self.card, {link.link: link.errors for link in self._links}
        errors = {link: self._errors(link) for link, state in enumerate(self._states) if state}
        self.errors_rose = any(_rose(before[link], errors[link]) for link in errors.keys() & before.keys())
        if retrained or self.errors_rose:  # a link changes its speed only by training again
            card.forget("speeds")
        card.cached("speeds", lambda: card.load(f"speeds of {self._count}", self._of_each_link(_SPEED)))
        links = tuple(
            self._link(link, state, errors[link]) for link, state in enumerate(self._states) if state
        )
        self._complete = not card.failures
        missing = FAILED if card.failures else UNSUPPORTED
        card.note("nvlink", None if links else missing)
        card.note("nvlink_errors", missing if links and not any(errors.values()) else None)
        return links

    def _read_count(self) -> int:
        self.card.load("count", (_COUNT, _COMMON_SPEED))
        count = self.card.loaded.get(_COUNT)
        if count is None:
            answering = (n for n in range(_MOST_LINKS) if self.card.get(None, ("NvLinkState", n)) is not None)
            count = max(answering, default=-1) + 1
        return min(int(count), _MOST_LINKS)

    def _read_far_ends(self) -> dict[int, _FarEnd]:
        """A link that is down keeps the far end that it had, which is what names the broken cable."""
        card = self.card
        trained = sorted(_trained(self._states))
        card.load(
            f"ends of {trained}", tuple((f, link) for link in trained for f in (_VERSION, _REMOTE_LINK))
        )
        far_ends = dict(self._far_ends)
        for link in trained:
            address = normalize(card.get(None, ("NvLinkRemotePciInfo", link)) or "")
            fresh = (
                _VERSIONS.get(card.get(None, (_VERSION, link), ("NvLinkVersion", link))),
                _REMOTE_KINDS.get(card.get(None, ("NvLinkRemoteDeviceType", link))),
                # A switch that the host cannot see has all ones, or all zeros.
                None if not address or "ffff:ff:" in address or address == "0000:00:00.0" else address,
                card.get(None, (_REMOTE_LINK, link)),
            )
            pairs = zip(fresh, far_ends.get(link, _UNKNOWN_END), strict=True)
            far_ends[link] = _FarEnd._make(old if new is None else new for new, old in pairs)
        return far_ends

    def _errors(self, link: int) -> dict[str, int]:
        values = self.card.loaded
        errors = {kind: values[field, link] for kind, field in _ERRORS.items() if (field, link) in values}
        if not errors and (self.card.fields_busy or self.card.lacks((_ERRORS["replay"], link))):
            counters = {kind: ("NvLinkErrorCounter", link, n) for kind, n in _ERROR_COUNTERS.items()}
            errors = self.card.group(None, counters)
        return errors

    def _link(self, link: int, state: NvLinkState, errors: dict[str, int]) -> NvLink:
        values = self.card.loaded
        speed = values.get((_SPEED, link)) or values.get(_COMMON_SPEED)
        version, remote_kind, remote_pci_address, remote_link = self._far_ends.get(link, _UNKNOWN_END)
        return NvLink(
            link=link,
            state=state,
            bandwidth=speed * 1e6 if speed and state is not NvLinkState.DOWN else None,
            version=version,
            remote_kind=remote_kind,
            remote_pci_address=remote_pci_address,
            remote_link=remote_link,
            errors=errors,
            bit_error_ratios={
                kind: bit_error_ratio(values[field, link])
                for kind, field in _BIT_ERROR_RATIOS.items()
                if (field, link) in values
            },
        )

    def _with_traffic(self, link: NvLink) -> NvLink:
        values = self.card.loaded
        # NVLink 5's own byte counters stand in for payload ones that are unsupported, not for failing ones.
        if self.card.lacks((_TRANSMIT_KIB, link.link)):
            transmit, receive, unit = _TRANSMIT_BYTES, _RECEIVE_BYTES, 1
        else:
            transmit, receive, unit = _TRANSMIT_KIB, _RECEIVE_KIB, 1024
        sent, received = values.get((transmit, link.link)), values.get((receive, link.link))
        return replace(
            link,
            transmit_bytes=None if sent is None else sent * unit,
            receive_bytes=None if received is None else received * unit,
        )


class _RisingCount:
    """The driver's sum may fall when a link goes down, which would read as a reset and then as a burst."""

    def __init__(self) -> None:
        self._kibibytes = self._last = 0

    def update(self, kibibytes: int | None) -> int | None:
        """In bytes."""
        if kibibytes is None:
            return None
        self._kibibytes += max(kibibytes - self._last, 0)
        self._last = kibibytes
        return self._kibibytes * 1024


@lru_cache(maxsize=16)
def _of_links(count: int, fields: tuple[int, ...]) -> tuple[Field, ...]:
    return tuple((field, link) for link in range(count) for field in fields)


def _rose(before: dict[str, int], now: dict[str, int]) -> bool:
    """Healthy NVLink 5 links count symbol errors all the time."""
    return now != before and any(now[kind] != before.get(kind) for kind in now if kind != "symbol")


def _trained(states: list[NvLinkState | None]) -> set[int]:
    return {link for link, state in enumerate(states) if state in (NvLinkState.UP, NvLinkState.ASLEEP)}
