"""The scenarios that ship with railwatch, and random mixes of them."""

import functools
import random
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ..common.files import read_file
from ..simulator.targets import unknown
from .fleet.host_selection import eligible_hosts
from .fleet.plan import DRILLS, WHOLE, rails
from .scenario import Scenario, Seconds
from .scenario_file import read_scenario

_SUFFIX = ".yaml"
_MAX_BYTES = 1 << 20
_USUAL_TARGETS = re.compile(r"\b(gpu3|mlx5_0)\b")
_LONGEST_DELAY = 3.0


@functools.cache
def _texts() -> dict[str, str]:
    paths = sorted(Path(__file__).with_name("scenarios").glob(f"*{_SUFFIX}"), key=lambda path: path.stem)
    return {path.stem: path.read_text("utf-8") for path in paths}


def _shipped(name: str, **targets: str) -> Scenario:
    """`targets` replace the GPU and the adapter that the file names."""
    text = _USUAL_TARGETS.sub(lambda usual: targets.get(usual[0], usual[0]), _texts()[name])
    return read_scenario(text.encode(), name + _SUFFIX)


def shipped() -> list[Scenario]:
    return [_shipped(name) for name in _texts()]


def find(name: str) -> Scenario:
    """A shipped scenario, unless the name looks like a file's or is one."""
    if name in _texts():
        return _shipped(name)
    if "/" in name or "." in name or Path(name).exists():
        return read_scenario(read_file(Path(name), _MAX_BYTES), name)
    raise unknown("scenario", name, _texts())


def mix(count: int, seed: int) -> Iterator[Scenario]:
    """Shipped scenarios, each on a random host, GPU and rail, and after a random delay."""
    rng, adapters = random.Random(seed), rails(WHOLE)
    for number in range(1, count + 1):
        name, delay = rng.choice(list(_texts())), round(rng.uniform(0, _LONGEST_DELAY), 1)
        scenario = find(name)
        if scenario.scope == "host":
            scenario = _shipped(name, gpu3=f"gpu{rng.randrange(len(adapters))}", mlx5_0=rng.choice(adapters))
        yield replace(
            scenario,
            name=f"{number}-{name}",
            host=rng.choice(eligible_hosts(scenario, DRILLS)),
            faults=tuple(replace(fault, at=Seconds(fault.at + delay)) for fault in scenario.faults),
        )
