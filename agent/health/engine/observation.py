"""What a rule answers: typed evidence of each fault, and what it could not judge."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from string import Template
from typing import NamedTuple

import msgspec

from ...topology.graph import NODE
from ...topology.rates import gigabits

Key = tuple[str, str]  # a check and a component
Value = float | str

BANDWIDTH = "bytes_per_second"
RATES = {"per_second": "a second", "per_minute": "a minute", "per_hour": "an hour"}


class Evidence(msgspec.Struct, frozen=True, omit_defaults=True):
    """Why a check's condition holds. Decisions rest on the values, and only `describe` reads the template.

    A template may name `$observed`, `$expected`, `$related`, any detail, and what `describe` is given. Text
    from outside goes in a value, never in the template.
    """

    reason: str
    template: str
    observed: Value | None = None
    expected: Value | None = None
    unit: str | None = None
    details: dict[str, Value] = {}  # for the words only: no part of the fingerprint
    related: tuple[str, ...] = ()  # ids of other parts, which follow a renumbering
    measured: bool = False  # the values vary while the fault stays the same

    def describe(self, **names: str) -> str:
        return Template(self.template).safe_substitute(
            {name: _in_words(value) for name, value in self.details.items()} | names,
            observed=_in_words(self.observed, self.unit),
            expected=_in_words(self.expected, self.unit),
            related=", ".join(self.related),
        )

    def fingerprint(self, key: Key) -> str:
        values = {} if self.measured else {"observed": self.observed, "expected": self.expected}
        # A whole number comes back from the state file as a float.
        plain = {name: float(value) if isinstance(value, int) else value for name, value in values.items()}
        identity = msgspec.json.encode((key, self.reason, self.related, plain), order="sorted")
        return hashlib.sha256(identity).hexdigest()[:16]


def _in_words(value: Value | None, unit: str | None = None) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if unit == BANDWIDTH:
        return gigabits(value)
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{number} {RATES[unit]}" if unit in RATES else number


class Observation(NamedTuple):
    """A check's condition holds just now. The two times mean what they do in a Prometheus rule."""

    check: str
    device: str
    evidence: Evidence
    action: str = ""  # where it differs from the check's
    link: str = ""  # the id of one of the device's links, where the fault is on that
    parts: tuple[str, ...] = ()  # what it impairs, where that is not its component
    pending_for: float = 0
    keep_firing_for: float = 0
    noisy: bool = False  # sound hardware shows it at times, so while pending it leaves the status alone
    normal_at_boot: bool = False
    secondary: bool = False  # another device's fault could have caused it
    since: float | None = None  # where the evidence has a time of its own

    @property
    def component(self) -> str:
        return self.link or self.device

    @property
    def key(self) -> Key:
        return self.check, self.component


class Unknown(NamedTuple):
    """These checks cannot be judged, on one device or on all, so their findings stay as they are."""

    checks: Collection[str]
    device: str | None = None


Outcomes = Iterator[Observation | Unknown]


@dataclass(slots=True)
class RuleResult:
    observations: list[Observation] = field(default_factory=list)
    unknown: set[tuple[str, str | None]] = field(default_factory=set)

    def add(self, outcomes: Iterable[Observation | Unknown]) -> None:
        for each in outcomes:
            if isinstance(each, Unknown):
                self.unknown.update([(check, each.device) for check in each.checks])
            else:
                self.observations.append(each)

    def is_unknown(self, check: str, device: str) -> bool:
        if device == NODE:  # a finding on the node rests on all of its devices
            return any(name == check for name, _ in self.unknown)
        return (check, None) in self.unknown or (check, device) in self.unknown
