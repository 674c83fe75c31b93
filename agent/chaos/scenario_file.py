"""Reads a scenario's YAML. Errors read `file:line: cause`."""

import contextlib
import re
from collections.abc import Collection, Iterator

import msgspec

from ...collectors.common.errors import InputError
from ..common.files import errors_in
from ..common.yaml_nodes import YamlNode, read_yaml, unique
from ..health.cluster.checks import FABRIC_CHECKS
from ..health.node.checks import CHECKS
from ..settings import values
from ..simulator.targets import unknown
from .fleet.faults import is_of_host
from .fleet.host_selection import check_fault, check_hosts, eligible_hosts
from .fleet.plan import DRILLS
from .scenario import VERSION, PlacementChange, Scenario, Seconds

_MAX_VALUES = 10_000  # aliases can make a small file stand for a huge one
_BOOLEAN_KEYS = ("enforce", "after_page", "stands")
_CHOICES = {".scope": ("host", "fleet"), ".expect.rerouted.placement": tuple(PlacementChange)}
_WORDS = {
    r"Object missing required field `(.*)`": r"'\1' is missing",
    r"Expected `array` of length >= 1": "the list is empty",
    r"Expected `str` of length >= 1": "the value is empty",
    r"Expected `str` matching regex.*": "expected up to 64 letters, digits, dots, dashes and underscores",
    r"`object[^`]*`": "keys with values",
    r"`array`": "a list",
    r"`str[^`]*`": "text",
    r"`int`": "a whole number",
}


def read_scenario(content: bytes, name: str) -> Scenario:
    document = _Document(name)
    plain = document.read(content)
    if not isinstance(plain, dict):
        raise document.error("", "not a scenario; expected lines such as 'version: 1'")
    if plain.get("version", str(VERSION)) != str(VERSION):
        raise document.error(".version", f"this release reads version {VERSION} only")
    try:
        scenario = msgspec.convert(plain, Scenario, strict=False, dec_hook=_seconds)
    except msgspec.ValidationError as error:
        raise document.error(*_reworded(str(error))) from None
    _check_names(scenario, document)
    return scenario


class _Document:
    """A scenario file as plain lists, dicts and text, with the line of each value."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lines: dict[str, int] = {}  # by path, as in `.faults[0].at`
        self._values = 0

    def read(self, content: bytes) -> object:
        try:
            with errors_in(self._name):
                return self._plain(read_yaml(content), "")
        except RecursionError:
            raise InputError(f"{self._name}: nested too deeply") from None

    def error(self, path: str, cause: str) -> InputError:
        known = max((each for each in self._lines if path.startswith(each)), key=len, default="")
        where = f"{path.removeprefix('.')}: " if path else ""
        return InputError(f"{self._name}:{self._lines.get(known, 1)}: {where}{cause}")

    @contextlib.contextmanager
    def at(self, path: str) -> Iterator[None]:
        try:
            yield
        except (InputError, ValueError) as error:
            raise self.error(path, str(error)) from None

    def _plain(self, node: YamlNode, path: str) -> object:
        self._lines.setdefault(path, node.line)
        self._values += 1
        if self._values > _MAX_VALUES:
            raise self.error("", f"more than {_MAX_VALUES} values")
        if node.is_list:
            return [self._plain(item, f"{path}[{index}]") for index, item in enumerate(node.items())]
        if node.is_mapping:
            return dict(self._entries(node, path))
        if path.rpartition(".")[2] in _BOOLEAN_KEYS:
            with self.at(path):
                return values.boolean(node.text())
        return node.text()

    def _entries(self, node: YamlNode, path: str) -> Iterator[tuple[str, object]]:
        for key, line, value in unique(node.entries(), lambda key: f"{path}.{key}".removeprefix(".")):
            own = f"{path}.{key}"
            self._lines[own] = line
            if value.is_null:  # leaving it out would quietly drop an expectation
                raise self.error(own, "it has no value")
            yield key, self._plain(value, own)


def _seconds(kind: type, value: object) -> Seconds:
    return Seconds(values.duration(str(value)))


def _reworded(message: str) -> tuple[str, str]:
    """msgspec's message, as a path and a cause in YAML's terms."""
    cause, _, where = message.partition(" - at ")
    path = where.rpartition("$")[2].rstrip("`").removesuffix("[...]")
    if key := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        return f"{path}.{key[1]}", "unknown key"
    if path in _CHOICES:
        return path, f"expected one of {', '.join(_CHOICES[path])}"
    for pattern, words in _WORDS.items():
        cause = re.sub(pattern, words, cause)
    return path, cause[:1].lower() + cause[1:]


def _check_names(scenario: Scenario, document: _Document) -> None:
    def among(known: Collection[str], check: str, path: str) -> None:
        if check not in known:
            raise document.error(path, str(unknown("check", check, known)))

    for check in scenario.expect.detected.findings:
        among({*CHECKS, *FABRIC_CHECKS}, check, f".expect.detected.findings.{check}")
    for index, fault in enumerate(scenario.faults):
        if fault.finding:
            among(CHECKS, fault.finding.check, f".faults[{index}].finding.check")
        if fault.simulate:
            with document.at(f".faults[{index}].simulate"):
                check_fault(fault.simulate, DRILLS)
                if fault.hosts:
                    check_hosts(fault.simulate, fault.hosts, DRILLS)
                if scenario.scope != "fleet" and (fault.hosts or not is_of_host(fault.simulate)):
                    raise InputError("this fault reaches other hosts, so the scenario needs 'scope: fleet'")
    if scenario.simulated_faults:
        with document.at(".host" if scenario.host else ".faults"):
            eligible_hosts(scenario, DRILLS)
