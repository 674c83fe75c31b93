"""Takes a log line apart into its time and the kernel's message, whichever program wrote it down."""

import re
from calendar import isleap
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_DAY = rf"(?:{'|'.join(_MONTHS)})\ +\d\d?\ {_CLOCK}"
_DATE = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d|\ UTC|\ [A-Z]{{3,5}}(?=\ \S+\ kernel:))?"
_UPTIME = r"\d{1,10}\.\d{1,9}"

_KMSG = re.compile(r"(\d{1,4}),\d+,(\d{1,18}),[^;]*;", re.ASCII)
_CALLER = r"(?:\[\ *[TC]\d+\])?"  # the thread or CPU that printed
_TEXT = re.compile(
    rf"""
    (?: <(?P<priority>\d{{1,4}})> | kern\ *:\w+\ *:\ )?   # dmesg --raw, dmesg --decode
    (?: (?: (?:\w{{3}}\ )? (?P<date>{_DATE})              # rsyslog, journalctl -o short-iso or short-full
          | (?P<day>{_DAY})                               # syslog, journalctl
          | (?P<unix>\d{{10}}\.\d{{1,9}})                 # journalctl -o short-unix
          | \[ \w{{3}}\ (?P<ctime>{_DAY}\ \d{{4}}) \]     # dmesg -T
          | \[ \ * (?P<uptime>{_UPTIME}) \]               # dmesg
          | \[ [^\]]{{1,48}} \]                           # dmesg -H, or -T in another language
        ) {_CALLER} \ )?
    (?: (?:(?P<host>[^\s:]+)\ )? (?:kern\.\w+\ )? (?P<tag>[Kk]ernel:|vmunix:)[ ]
        (?: \[ \ * {_UPTIME} \] {_CALLER} \ )? )?
    """,
    re.ASCII | re.VERBOSE,
)
_LAST_TEXT = re.compile(_TEXT.pattern + r"\Z", _TEXT.flags)
_MESSAGE = re.compile(
    r"NVRM: |(?:nvidia-nvswitch\d+: )?SXid \(|mlx5_\w+:\d+:\(|\{\d+\}\[Hardware Error]"
    r"|(?:mlx5_core|pcieport|nvidia|nvidia-nvswitch) [0-9a-f]{4,8}:",
    re.ASCII,
)
_OF_A_PROGRAM = re.compile(
    rf"""
    (?<!kernel)\[\d+\]:\                                            # sshd[812]:
    | (?:{_CLOCK}\S*|\d{{10}}\.\d+)\ [\w.-]+\ (?![Kk]ernel\b|vmunix)[\w./-]+:\  # a time, host and tag
    | \b(?:user|daemon)\ *:\w+\ *:\                                 # dmesg --decode
    """,
    re.ASCII | re.VERBOSE,
)
_IN_A_MESSAGE = re.compile(rf"(?:kernel:|\[ *{_UPTIME}]|{_CLOCK} \d{{4}}]) +\S", re.ASCII)
# What syslog daemons and drivers put between the kernel's prefix and its message.
_INFIX = re.compile(r"(?:message repeated \d+ times: \[|kern\.\w+:|\[drm]|nvidia [0-9a-f:.]+:(?= NVRM))? *")
_LONGEST_PREFIX = 512
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_KERNEL_PRIORITIES = 8  # facility 0. The kernel gives another to whatever is written to /dev/kmsg
_DAY_SECONDS = 86400


class Line(NamedTuple):
    prefix: str  # what stood before the message, less the host's name
    message: str
    uptime: float | None = None  # seconds since boot
    time: float | None = None  # Unix time


def parse_line(line: str, now: float) -> Line | None:
    """None if the line is not the kernel's. What pdsh, grep or a log shipper put before it is passed over."""
    if record := _KMSG.match(line):
        return _from_record(record)
    line = _COLOUR.sub("", line)
    match = _TEXT.match(line)
    if not match or int(match["priority"] or 0) >= _KERNEL_PRIORITIES:
        return None
    # dmesg indents the later lines of a message, as a user's text can make it do, so that indent stays.
    infix = _INFIX.match(line, match.end()) if match[0] else None
    start = infix.end() if infix else 0
    message = _MESSAGE.search(line, start, start + _LONGEST_PREFIX)
    if not message:
        # A dated line names its program, unless it is from dmesg, whose ISO dates have a comma.
        untagged = not match["tag"] and (match["day"] or match["unix"] or "," not in (match["date"] or ","))
        return None if untagged else _from_text(match, line[match.end() :], now)
    if not line[start : message.start()].strip():
        return _from_text(match, line[start:], now)
    if record := _KMSG.search(line, 0, message.start()):
        return _from_record(record)
    last = _LAST_TEXT.search(line, 0, message.start())
    if not last or int(last["priority"] or 0) >= _KERNEL_PRIORITIES:
        return None
    if _OF_A_PROGRAM.search(line, 0, message.end()) or _IN_A_MESSAGE.search(line, 0, last.start()):
        return None
    return _from_text(last, line[message.start() :], now)


def _from_record(record: re.Match[str]) -> Line | None:
    if int(record[1]) >= _KERNEL_PRIORITIES:
        return None
    return Line(record[0], record.string[record.end() :], int(record[2]) / 1e6)


def _from_text(match: re.Match[str], message: str, now: float) -> Line:
    prefix = match[0]
    if match["host"]:
        before, after = (
            match.string[match.start() : match.start("host")],
            match.string[match.end("host") : match.end()],
        )
        prefix = f"{before}host{after}"
    uptime = float(match["uptime"]) if match["uptime"] else None
    return Line(prefix, message, uptime, _time_of(match, now))


def _time_of(match: re.Match[str], now: float) -> float | None:
    try:
        if match["unix"]:
            return float(match["unix"])
        if match["date"]:
            return _from_date(match["date"])
        if stamp := match["day"] or match["ctime"]:
            return _from_day(stamp, int(now // _DAY_SECONDS + 2) * _DAY_SECONDS)
    except (ValueError, OverflowError):
        pass  # an impossible date costs the event its time, not its count
    return None


def _from_date(stamp: str) -> float:
    # Other zone abbreviations are ambiguous, and are taken as this machine's.
    return datetime.fromisoformat(re.sub(" [A-Z]+$", "", stamp.replace(" UTC", "Z"))).timestamp()


@lru_cache(maxsize=8)
def _from_day(stamp: str, latest: int) -> float | None:
    """`Feb 23 16:24:18` in local time. Without a year, it is the last such day up to `latest`."""
    month, day, clock, *year = stamp.split()
    rest = f"{_MONTHS.index(month) + 1:02}-{int(day):02}T{clock}"
    if year:
        return datetime.fromisoformat(f"{year[0]}-{rest}").timestamp()
    this_year = datetime.fromtimestamp(latest, UTC).year
    for candidate in range(this_year, this_year - 5, -1):
        if rest.startswith("02-29") and not isleap(candidate):
            continue
        if (time := datetime.fromisoformat(f"{candidate}-{rest}").timestamp()) <= latest:
            return time
    return None
