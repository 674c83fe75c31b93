"""The output of `ibnetdiscover`, and of `ibnetdiscover -p`. Both list each cable from both of its ends."""

import re
from collections import Counter
from typing import NamedTuple

from ....common.files import FormatError
from ..model import Scan, ScannedLink, ScannedPort, ScannedSwitch

# Gb/s on one lane, as the kernel counts them, so that a scan and an agent agree about one cable.
_LANE = {
    "SDR": 2.5,
    "DDR": 5,
    "QDR": 10,
    "FDR10": 10,
    "FDR": 14,
    "EDR": 25,
    "HDR": 50,
    "NDR": 100,
    "XDR": 200,
}

RECORDS = re.compile(r'^[ \t]*(?:Switch|Ca|Hca|Rt)[ \t]+\d+[ \t]+"[SHR]-', re.MULTILINE)
PORT_LIST = re.compile(r"^[ \t]*(?:SW|CA|RT)[ \t]+\d+[ \t]+\d+[ \t]+0x", re.MULTILINE)

_NODE = re.compile(
    r'(?:Switch|Ca|Hca|Rt)\s+(\d{1,3})\s+"([SHR])-(\w{16})"(?:\s*#\s*"(.*)"([^"]*))?', re.ASCII
)
_PORT = r"\[(\d{1,3})\](?:\[ext \d+\])?(?:\s?\(([0-9a-fA-F]{1,16})\))?"
_CABLE = re.compile(rf'{_PORT}\s*"([SHR])-(\w{{16}})"{_PORT}(?:\s*#[^"]*"(.*)"([^"]*))?', re.ASCII)
_RATE = re.compile(r"\b(\d{1,2})x(\w*)", re.ASCII)
_LID = re.compile(r"lid (\d{1,5})\b", re.ASCII)
_END = r"(SW|CA|RT)\s+(\d{1,5})\s+(\d{1,3})\s+0x([0-9a-fA-F]{16})"
_ROW = re.compile(
    rf"{_END}\s+(\d{{1,2}}x|\?+)\s+(\S+)(?:\s+-\s+{_END}\s+\(\s*'(.*)'\s*\)|\s+(?!\s|-)(.*)|)", re.ASCII
)
# It exits 0 when a switch does not answer, and says so only on standard error, which a file may hold too.
# Under ibsim every run begins with a harmless warning.
_COMPLAINT = re.compile(r"ibwarn(?!.*sim_connect)|iberror|ibpanic|bad status|Connection timed out")

_Rate = tuple[float | None, int | None, str | None]


class _End(NamedTuple):
    switch: bool
    guid: str  # a switch's own; of an adapter, that of its port
    port: str
    description: str


class _ScanDraft:
    def __init__(self) -> None:
        self.switches: dict[str, ScannedSwitch] = {}
        self.ports: dict[str, ScannedPort] = {}
        self.complained = False
        self._links: dict[tuple[str, str, str, str], ScannedLink] = {}
        self._listed: Counter[frozenset[tuple[str, str]]] = Counter()

    def cable(self, near: _End, far: _End, rate: _Rate) -> None:
        self._listed[frozenset((near[1:3], far[1:3]))] += 1
        for end, other in ((near, far), (far, near)):
            if end.switch and end.guid not in self.switches:
                self.switches[end.guid] = ScannedSwitch(end.guid, end.description)
            elif not end.switch:
                switch, port = (other.guid, other.port) if other.switch else (None, "")
                own = _slower(self.ports.get(end.guid), rate)
                self.ports[end.guid] = ScannedPort(
                    end.guid, switch, port, end.description, int(end.port), *own
                )
        if near.switch and far.switch:
            ends = min((*near[1:3], *far[1:3]), (*far[1:3], *near[1:3]))
            self._links[ends] = ScannedLink(*ends, *_slower(self._links.get(ends), rate))

    def scan(self) -> Scan:
        """A cable that only one end lists means that the other did not answer, or that the file is cut."""
        return Scan(
            switches=tuple(self.switches.values()),
            ports=tuple(self.ports.values()),
            links=tuple(self._links.values()),
            complete=not self.complained and 1 not in self._listed.values(),
        )


def read_records(text: str) -> Scan:
    found = _ScanDraft()
    node: _End | None = None
    linkless: dict[str, str] = {}
    rates: dict[str, _Rate] = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if node and (cable := _CABLE.fullmatch(line)):
            port, guid, kind, far_node, far_port, far_guid, description, rest = cable.groups("")
            near = _end(node.switch, node.guid, guid, port, node.description)
            far = _end(kind == "S", far_node, far_guid, far_port, description)
            words = rest.strip().split(None, 2)[-1] if rest.strip() else ""
            if words not in rates:
                rates[words] = _rate(*rate.groups()) if (rate := _RATE.search(words)) else (None, None, None)
            found.cable(near, far, rates[words])
            linkless.pop(node.guid, None)
        elif head := _NODE.fullmatch(line):
            node = _End(head[2] == "S", head[3].lower(), "", (head[4] or "").strip())
            if node.switch:
                lid = _LID.search(head[5] or "")
                switch = ScannedSwitch(
                    node.guid, node.description, int(head[1]), int(lid[1]) or None if lid else None
                )
                found.switches[node.guid] = switch
            else:
                linkless[node.guid] = node.description
        elif _COMPLAINT.search(line):
            found.complained = True
        elif re.match(r"\[\d", line) or RECORDS.match(line):
            cause = (
                "is cut short or damaged" if node or line[0] != "[" else "comes before any Switch or Ca line"
            )
            raise FormatError(number, f"this line of ibnetdiscover's output {cause}: {line[:60]!r}")
    for guid, description in linkless.items():
        found.ports.setdefault(guid, ScannedPort(guid, None, description=description, bandwidth=0.0))
    return found.scan()


def read_port_list(text: str) -> Scan:
    found = _ScanDraft()
    highest: Counter[str] = Counter()
    named: dict[str, tuple[str, int]] = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not (row := _ROW.fullmatch(line)):
            if _COMPLAINT.search(line):
                found.complained = True
            elif re.match(r"(SW|CA|RT)\s+\d", line):
                raise FormatError(
                    number, f"this line of `ibnetdiscover -p` is cut short or damaged: {line[:60]!r}"
                )
            continue
        kind, lid, port, guid, width, speed, far_kind, far_lid, far_port, far_guid, both, alone = row.groups(
            ""
        )
        # With no cable the rate means nothing, and the name may have lost its quotes.
        name, _, far_name = (
            both.partition("' - '") if far_kind else (alone.removeprefix("'").removesuffix("'"), "", "")
        )
        near = _end(kind == "SW", guid, guid, port, name)
        if far_kind:
            far = _end(far_kind == "SW", far_guid, far_guid, far_port, far_name)
            found.cable(near, far, _rate(width.rstrip("x"), speed))
            if far.switch:
                named.setdefault(far.guid, (far.description, int(far_lid)))
        if near.switch:
            named[near.guid] = near.description, int(lid)
            highest[near.guid] = max(highest[near.guid], int(port))
    for guid, (name, address) in named.items():
        found.switches[guid] = ScannedSwitch(guid, name, highest[guid] or None, address or None)
    return found.scan()


def _end(switch: bool, node: str, port_guid: str, port: str, description: str) -> _End:
    if switch or not port_guid:
        # A simulator's net file gives no port GUIDs.
        return _End(
            switch, node.lower() if switch or port == "1" else f"{node}-{port}", port, description.strip()
        )
    return _End(switch, port_guid.lower().zfill(16), port, description.strip())


def _rate(width: str, speed: str) -> _Rate:
    """A version that does not know a width or speed prints question marks."""
    lanes, lane = int(width) if width.isdecimal() else 0, _LANE.get(speed)
    return lanes * lane * 1e9 / 8 if lanes and lane else None, lanes or None, speed if lane else None


def _slower(listed: ScannedPort | ScannedLink | None, rate: _Rate) -> _Rate:
    """The two ends are asked at different times, and can disagree."""
    if listed and listed.bandwidth and (not rate[0] or listed.bandwidth < rate[0]):
        return listed.bandwidth, listed.width, listed.speed
    return rate
