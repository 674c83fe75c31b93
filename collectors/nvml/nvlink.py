"""A GPU's NVLinks, of any generation: each counter is tried, and those that answer are kept."""

from typing import Any, NamedTuple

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
_EVERY_SAMPLE = (
    *(_STATE, _SPEED, _TRANSMIT_KIB, _RECEIVE_KIB, _TRANSMIT_BYTES, _RECEIVE_BYTES),
    *_ERRORS.values(),
    *_BIT_ERROR_RATIOS.values(),
)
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


class _Layout(NamedTuple):
    """Where one link's values are among a batch's. A missing one is at -1."""

    link: int
    state: int
    speed: int
    transmit: int
    receive: int
    bytes_per_unit: int
    error_kinds: tuple[str, ...]
    errors: slice
    ratios: dict[str, int]


def bit_error_ratio(packed: int | float) -> float:
    if isinstance(packed, float):
        return packed
    mantissa, exponent = packed >> 8 & 0xF, packed & 0xFF
    return 0.0 if (mantissa, exponent) == (15, 255) else float(f"{mantissa}e-{exponent}")


class NvLinks:
    def __init__(self, gateway: Gateway, device: str) -> None:
        self.card = Card(gateway, device)  # its own, since a link that trains resets it
        self._count = 0
        self._common_speed: int | None = None
        self._fields: tuple[Field, ...] = ()
        self._laid_out: tuple[Field, ...] | None = None
        self._layouts: list[_Layout] = []
        self._states: list[NvLinkState | None] = []
        self._far_ends: dict[int, _FarEnd] = {}

    def read(self) -> tuple[NvLink, ...]:
        card = self.card
        before = self._states
        values = self._fetch()
        if self._states != before and before and _trained(self._states) - _trained(before):
            card.reset()  # a link that was down may have refused what it will now answer
            values = self._fetch()
        self._far_ends = card.cached("far ends", self._read_far_ends)
        if card.fields_busy and NvLinkState.DOWN in self._states and self._can_sleep():
            card.note("nvlink", FAILED)  # only the field tells a link that sleeps from one that is down
            return ()
        links = tuple(
            [
                self._link(layout, state, values)
                for layout, state in zip(self._layouts, self._states, strict=True)
                if state
            ]
        )
        missing = FAILED if card.failures else UNSUPPORTED
        card.note("nvlink", None if links else missing)
        card.note("nvlink_errors", missing if links and not any(link.errors for link in links) else None)
        return links

    def _can_sleep(self) -> bool:
        return not any(end.version in _SLEEPLESS for end in self._far_ends.values())

    def _fetch(self) -> list[Any]:
        card = self.card
        count = card.cached("count", self._read_count)
        if count > self._count:  # never fewer: a link that the driver stops counting is the one to show
            self._count = count
            self._fields = tuple((field, link) for link in range(count) for field in _EVERY_SAMPLE)
        fields, values = card.fetch(f"{self._count} links", self._fields)
        if fields is not self._laid_out:
            places = {field: place for place, field in enumerate(fields)}
            self._layouts = [self._lay_out(link, places) for link in range(self._count)]
            self._laid_out = fields
        values.append(None)
        self._states = [
            _STATES.get(values[each.state] if each.state >= 0 else card.get(None, ("NvLinkState", each.link)))
            for each in self._layouts
        ]
        return values

    def _lay_out(self, link: int, places: dict[Field, int]) -> _Layout:
        at = {field: places.get((field, link), -1) for field in _EVERY_SAMPLE}
        errors = {kind: at[field] for kind, field in _ERRORS.items() if at[field] >= 0}
        first = min(errors.values(), default=0)
        # NVLink 5's own byte counters stand in for payload ones that are unsupported, not for failing ones.
        if self.card.lacks((_TRANSMIT_KIB, link)):
            traffic = (at[_TRANSMIT_BYTES], at[_RECEIVE_BYTES], 1)
        else:
            traffic = (at[_TRANSMIT_KIB], at[_RECEIVE_KIB], 1024)
        ratios = {kind: at[field] for kind, field in _BIT_ERROR_RATIOS.items() if at[field] >= 0}
        return _Layout(
            link, at[_STATE], at[_SPEED], *traffic, tuple(errors), slice(first, first + len(errors)), ratios
        )

    def _read_count(self) -> int:
        values = self.card.load("count", (_COUNT, _COMMON_SPEED))
        self._common_speed = values.get(_COMMON_SPEED)
        count = values.get(_COUNT)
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

    def _link(self, layout: _Layout, state: NvLinkState, values: list[Any]) -> NvLink:
        link, _, speed_at, transmit_at, receive_at, unit, error_kinds, errors_at, ratios = layout
        errors = dict(zip(error_kinds, values[errors_at], strict=False))
        if not errors and (self.card.fields_busy or self.card.lacks((_ERRORS["replay"], link))):
            counters = {kind: ("NvLinkErrorCounter", link, n) for kind, n in _ERROR_COUNTERS.items()}
            errors = self.card.group(None, counters)
        speed = values[speed_at] or self._common_speed
        transmit, receive = values[transmit_at], values[receive_at]
        version, remote_kind, remote_pci_address, remote_link = self._far_ends.get(link, _UNKNOWN_END)
        return NvLink(
            link=link,
            state=state,
            bandwidth=speed * 1e6 if speed and state is not NvLinkState.DOWN else None,
            version=version,
            remote_kind=remote_kind,
            remote_pci_address=remote_pci_address,
            remote_link=remote_link,
            transmit_bytes=None if transmit is None else transmit * unit,
            receive_bytes=None if receive is None else receive * unit,
            errors=errors,
            bit_error_ratios={kind: bit_error_ratio(values[at]) for kind, at in ratios.items()},
        )


def _trained(states: list[NvLinkState | None]) -> set[int]:
    return {link for link, state in enumerate(states) if state in (NvLinkState.UP, NvLinkState.ASLEEP)}
