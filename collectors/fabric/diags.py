"""Asks a whole InfiniBand subnet, with infiniband-diags. Nothing here clears a counter or sets anything."""

import asyncio
import re
import sys
from typing import NamedTuple

from ..common import program
from ..common.errors import CollectorError
from ..readings.fabric import Discovered, SwitchCounters, SwitchPort
from ..readings.rdma import COUNTER_CEILINGS, TRAFFIC_COUNTERS

_DEADLINE = 120.0
_MOST_BYTES = 128 << 20  # the counters of the 81,920 switch ports over 2,048 hosts take about 25 MiB
# These tools go on after a query that got no answer, and exit as if all were well.
_UNANSWERED = re.compile(r"\.c:\d+;|bad status|fail|timed? ?out|error", re.IGNORECASE)
_WARNING_PREFIX = re.compile(r"^ibwarn: \[\d+\] |^\S+\.c:\d+; ")
_SWITCH = re.compile(rb"^Switch\s", re.MULTILINE)
_FOUND_ERRORS = 1  # the status of ibqueryerrors when any counter is above zero

_WORD = 4  # data counters count 4-byte words, whatever the link's width
# Its names are the kernel's in camel case, some with a suffix: LinkDownedCounter is link_downed.
_NAMES = {
    name.replace("_", "").lower().encode(): name for name in COUNTER_CEILINGS if name not in TRAFFIC_COUNTERS
}
# Neither port 0, which is the switch itself, nor the sum called ALL has a cable.
_PORT = rb"^ +GUID 0x([0-9a-f]{1,16}) port ([1-9]\d{0,2}):"
_TRAFFIC = re.compile(
    _PORT + rb" \[PortXmitData == (\d{1,20})\b[^]\n]*\] \[PortRcvData == (\d{1,20})\b[^]\n]*\]", re.MULTILINE
)
_ERRORS = re.compile(_PORT + rb"(.*)", re.MULTILINE)
_COUNTER = re.compile(rb"\[(\w+?)(?:counter)? == (\d{1,20})[] ]")


def parse_counters(traffic: bytes, errors: bytes) -> dict[tuple[str, str], SwitchPort]:
    """From the output of ibqueryerrors with `--counters`, and without."""
    counters = {_key(line): _counters(line[3]) for line in _ERRORS.finditer(errors)}
    ports = {key: SwitchPort(counters=values) for key, values in counters.items()}
    for line in _TRAFFIC.finditer(traffic):
        key = _key(line)
        ports[key] = SwitchPort(int(line[3]) * _WORD, int(line[4]) * _WORD, counters.get(key, {}))
    return ports


def _counters(listed: bytes) -> dict[str, int]:
    found = _COUNTER.findall(listed.lower())
    return {_NAMES[name]: int(value) for name, value in found if name in _NAMES}


def _key(line: re.Match[bytes]) -> tuple[str, str]:
    return sys.intern(line[1].decode().zfill(16)), sys.intern(line[2].decode())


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


async def discover(subnet: Subnet) -> Discovered:
    result = await _run("ibnetdiscover", subnet.arguments)
    if not _SWITCH.search(result.output):
        # Taken at its word, this would say that every switch has died.
        raise CollectorError("ibnetdiscover reaches no switch: this host's own link is down")
    return Discovered(result.output, _problem(result))


async def read_counters(subnet: Subnet) -> SwitchCounters:
    """Two passes, since ibqueryerrors lists either every port's traffic or the ports that have errors."""
    # Without --skip-sl it asks the subnet manager for a path to every port of the subnet, each time.
    common = [*subnet.arguments, "--switch", "--skip-sl"]
    traffic = await _run("ibqueryerrors", [*common, "--counters"])
    errors = await _run("ibqueryerrors", [*common, "--threshold-file", "/dev/null"], _FOUND_ERRORS)
    ports = await asyncio.to_thread(parse_counters, traffic.output, errors.output)
    problem = _problem(traffic) or _problem(errors)
    if not ports:
        raise CollectorError(f"ibqueryerrors read no switch port: {problem or 'it reaches no switch'}")
    return SwitchCounters(ports, problem)


async def _run(name: str, arguments: list[str], also_good: int = 0) -> program.ProgramResult:
    result = await program.run(name, arguments, _DEADLINE, _MOST_BYTES)
    if result.status not in (0, also_good):
        causes = [line for line in result.errors if _UNANSWERED.search(line) or "can't" in line]
        cause = _WARNING_PREFIX.sub("", (causes or result.errors or ["it gave no reason"])[0])
        raise CollectorError(f"{name} failed with status {result.status}: {cause}")
    return result


def _problem(result: program.ProgramResult) -> str:
    first = next(filter(_UNANSWERED.search, result.errors), None)
    return f"some queries got no answer, first: {_WARNING_PREFIX.sub('', first)}" if first else ""
