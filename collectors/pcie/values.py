"""Parsers for a PCI device's files. What cannot be understood is None."""

import re
import struct
from typing import NamedTuple

from .. import pci_address
from ..readings.pci import PciKind

_NVIDIA = 0x10DE
_SPEED = re.compile(rb"([0-9]{1,3}(?:\.[0-9])?) GT/s")
_WIDTHS = {b"%d" % lanes: lanes for lanes in (1, 2, 4, 8, 12, 16, 32)}
_AER_TOTAL = re.compile(rb"TOTAL_ERR_[A-Z]+ ([0-9]{1,20})")
_HOST_BRIDGE = re.compile(r"pci([0-9a-f]{4,8}:[0-9a-f]{2})")

_EXTENDED_CAPABILITIES = 0x100
_ACS = 0x000D
_ACS_REDIRECT = 0x0004 | 0x0008  # of peer requests, and of their completions


class LinkRate(NamedTuple):
    speed: float | None = None
    width: int | None = None


def kind_of(class_code: int, vendor: int | None) -> PciKind | None:
    """What an endpoint is, or None if it is of no interest."""
    base, subclass = class_code >> 16, class_code >> 8
    if base == 0x02 or subclass == 0x0C06:  # older InfiniBand adapters call themselves a serial bus
        return PciKind.NIC
    if vendor == _NVIDIA and base == 0x03:
        return PciKind.GPU
    return PciKind.NVSWITCH if vendor == _NVIDIA and subclass == 0x0680 else None


def parse_path(path: str) -> tuple[str, list[str]] | None:
    """The host bridge and the devices on the way down from it, given a device's real path.

    Intel VMD starts a second domain below one of its devices. The first host bridge is the real one.
    """
    steps = path.split("/")
    roots = [match[1] for step in steps if (match := _HOST_BRIDGE.fullmatch(step))]
    chain = [step for step in steps if pci_address.normalize(step) == step]
    return (roots[0], chain) if roots and chain else None


def parse_link(speed: bytes, width: bytes) -> LinkRate:
    """`32.0 GT/s PCIe` and `16`.

    A device that has fallen off the bus reads as all ones, which shows as an unknown speed or a width of
    63 or 255. The port above it shows width 0 beside a speed that means nothing.
    """
    lanes = _WIDTHS.get(width.strip())
    match = _SPEED.match(speed)
    return LinkRate(float(match[1]) * 1e9, lanes) if match and lanes else LinkRate()


def parse_aer_total(content: bytes) -> int | None:
    match = _AER_TOTAL.search(content)
    return int(match[1]) if match else None


def parse_acs_redirect(config: bytes) -> bool | None:
    """Whether a bridge sends peer traffic up to the root. Without CAP_SYS_ADMIN, `config` is cut short."""
    offset = _EXTENDED_CAPABILITIES
    for _ in range(len(config) // 8):  # a damaged list can loop
        if offset + 8 > len(config):
            return None
        header, _, control = struct.unpack_from("<IHH", config, offset)
        if header & 0xFFFF == _ACS:
            return bool(control & _ACS_REDIRECT)
        offset = header >> 20 & 0xFFC
        if offset < _EXTENDED_CAPABILITIES:
            return False
    return None
