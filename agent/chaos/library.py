"""The scenarios that ship with railwatch, and random mixes of them."""

import functools
import random
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from msgspec.structs import replace

from ..common.files import read_file
from ..simulator.targets import unknown
from .fleet.host_selection import seats_for
from .fleet.plan import DRILLS, WHOLE, rails
from .scenario import Scenario, Seconds
from .scenario_file import read_scenario

_SUFFIX = ".yaml"
_MAX_BYTES = 1 << 20
_USUAL_TARGETS = re.compile(rb"\b(gpu3|mlx5_0)\b")
_LONGEST_DELAY = 3.0


@functools.cache
def _texts() -> dict[str, bytes]:
    entries = (
        entry for entry in (files(__package__) / "scenarios").iterdir() if entry.name.endswith(_SUFFIX)
    )
    return dict(sorted((entry.name.removesuffix(_SUFFIX), entry.read_bytes()) for entry in entries))


def shipped() -> list[Scenario]:
    return [read_scenario(text, name + _SUFFIX) for name, text in _texts().items()]


def find(name: str) -> Scenario:
    """A shipped scenario, unless the name looks like a file's or is one."""
    if name in _texts():
        return read_scenario(_texts()[name], name + _SUFFIX)
    if "/" in name or "." in name or Path(name).exists():
        return read_scenario(read_file(Path(name), _MAX_BYTES), name)
    raise unknown("scenario", name, _texts())


def mix(count: int, seed: int) -> Iterator[Scenario]:
    """Shipped scenarios, each on a random host, GPU and rail, and after a random delay."""
    dice, adapters = random.Random(seed), rails(WHOLE)
    for number in range(1, count + 1):
        name, delay = dice.choice(list(_texts())), round(dice.uniform(0, _LONGEST_DELAY), 1)
        scenario = find(name)
        if scenario.scope == "host":
            targets = {b"gpu3": f"gpu{dice.randrange(len(adapters))}", b"mlx5_0": dice.choice(adapters)}
            scenario = read_scenario(_retargeted(_texts()[name], targets), name + _SUFFIX)
        yield replace(
            scenario,
            name=f"{number}-{name}",
            host=dice.choice(seats_for(scenario, DRILLS)),
            faults=tuple(replace(fault, at=Seconds(fault.at + delay)) for fault in scenario.faults),
        )


def _retargeted(text: bytes, targets: dict[bytes, str]) -> bytes:
    return _USUAL_TARGETS.sub(lambda usual: targets[usual[0]].encode(), text)
