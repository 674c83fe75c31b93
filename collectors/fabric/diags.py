"""Asks a whole InfiniBand subnet, with infiniband-diags. Nothing here clears a counter or sets anything."""

import asyncio
import re
import sys
from typing import NamedTuple

from ..common import program
from ..common.errors import CollectorError
from ..readings.fabric import Discovered, SwitchCounters, SwitchPort

_WORD = 4  # data counters count 4-byte words, whatever the link's width
_NAMES = {
    b"SymbolErrorCounter": "symbol_error",
    b"LinkErrorRecoveryCounter": "link_error_recovery",
    b"LinkDownedCounter": "link_downed",
    b"PortRcvErrors": "port_rcv_errors",
    b"PortRcvRemotePhysicalErrors": "port_rcv_remote_physical_errors",
    b"PortRcvSwitchRelayErrors": "port_rcv_switch_relay_errors",
    b"PortXmitDiscards": "port_xmit_discards",
    b"PortXmitConstraintErrors": "port_xmit_constraint_errors",
    b"PortRcvConstraintErrors": "port_rcv_constraint_errors",
    b"LocalLinkIntegrityErrors": "local_link_integrity_errors",
    b"ExcessiveBufferOverrunErrors": "excessive_buffer_overrun_errors",
    b"VL15Dropped": "VL15_dropped",
    b"PortXmitWait": "port_xmit_wait",
}
# Neither port 0, which is the switch itself, nor the sum called ALL has a cable.
_PORT = rb"^ +GUID 0x([0-9a-f]{1,16}) port ([1-9]\d{0,2}):"
_TRAFFIC = re.compile(
    _PORT + rb" \[PortXmitData == (\d{1,20})\b[^]\n]*\] \[PortRcvData == (\d{1,20})\b[^]\n]*\]", re.MULTILINE
)
_ERRORS = re.compile(_PORT + rb"(.*)", re.MULTILINE)
_COUNTER = re.compile(rb"\[(\w+) == (\d{1,20})[] ]")


def parse_counters(traffic: bytes, errors: bytes) -> dict[tuple[str, str], SwitchPort]:
    """From its output with `--counters`, and without."""
    counters = {
        _key(line): {_NAMES[name]: int(value) for name, value in _COUNTER.findall(line[3]) if name in _NAMES}
        for line in _ERRORS.finditer(errors)
    }
    ports = {key: SwitchPort(counters=values) for key, values in counters.items()}
    for line in _TRAFFIC.finditer(traffic):
        key = _key(line)
        ports[key] = SwitchPort(int(line[3]) * _WORD, int(line[4]) * _WORD, counters.get(key, {}))
    return ports


def _key(line: re.Match[bytes]) -> tuple[str, str]:
    return sys.intern(line[1].decode().zfill(16)), sys.intern(line[2].decode())


DEADLINE = 120.0
_MOST_BYTES = 128 << 20  # the counters of the 81,920 switch ports over 2,048 hosts take about 25 MiB
# These tools go on after a query that got no answer, and exit as if all were well.
_UNANSWERED = re.compile(r"\.c:\d+;|bad status|fail|timed? ?out|error", re.IGNORECASE)
_WARNING_PREFIX = re.compile(r"^ibwarn: \[\d+\] |^\S+\.c:\d+; ")
_SWITCH = re.compile(rb"^Switch\s", re.MULTILINE)
_FOUND_ERRORS = 1  # the status of ibqueryerrors when any counter is above zero


class Subnet(NamedTuple):
    """The local port through which a subnet is reached. With none given, the first that is active."""

    adapter: str | None = None
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Subnet":
        if text == "auto":
            return cls()
        if not (match := re.fullmatch(r"(\w[\w.:-]{0,62})(?:/([1-9]\d{0,2}))?", text, re.ASCII)):
            raise ValueError("expected auto, ADAPTER or ADAPTER/PORT, such as mlx5_0/1")
        return cls(match[1], int(match[2]) if match[2] else None)

    def __str__(self) -> str:
        return "/".join(str(part) for part in self if part) or "auto"

    @property
    def arguments(self) -> list[str]:
        given = (("--Ca", self.adapter), ("--Port", self.port))
        return [word for flag, value in given if value for word in (flag, str(value))]


async def discover(subnet: Subnet, deadline: float = DEADLINE) -> Discovered:
    ended = await _run("ibnetdiscover", subnet.arguments, deadline)
    if not _SWITCH.search(ended.output):
        # Taken at its word, this would say that every switch has died.
        raise CollectorError("ibnetdiscover reaches no switch: this host's own link is down")
    return Discovered(ended.output, _problem(ended))


async def read_counters(subnet: Subnet, deadline: float = DEADLINE) -> SwitchCounters:
    """Two passes, since ibqueryerrors lists either every port's traffic or the ports that have errors."""
    # Without --skip-sl it asks the subnet manager for a path to every port of the subnet, each time.
    common = [*subnet.arguments, "--switch", "--skip-sl"]
    traffic = await _run("ibqueryerrors", [*common, "--counters"], deadline)
    errors = await _run("ibqueryerrors", [*common, "--threshold-file", "/dev/null"], deadline, _FOUND_ERRORS)
    ports = await asyncio.to_thread(parse_counters, traffic.output, errors.output)
    problem = _problem(traffic) or _problem(errors)
    if not ports:
        raise CollectorError(f"ibqueryerrors read no switch port: {problem or 'it reaches no switch'}")
    return SwitchCounters(ports, problem)


async def _run(name: str, arguments: list[str], deadline: float, also_good: int = 0) -> program.ProgramResult:
    ended = await program.run(name, arguments, deadline, _MOST_BYTES)
    if ended.status not in (0, also_good):
        causes = [line for line in ended.complaints if _UNANSWERED.search(line) or "can't" in line]
        cause = _WARNING_PREFIX.sub("", (causes or ended.complaints or ["it gave no reason"])[0])
        raise CollectorError(f"{name} failed with status {ended.status}: {cause}")
    return ended


def _problem(ended: program.ProgramResult) -> str:
    first = next(filter(_UNANSWERED.search, ended.complaints), None)
    return f"some queries got no answer, first: {_WARNING_PREFIX.sub('', first)}" if first else ""
