"""When a GPU leaves the driver's list, the later ones get new ids. What is known of each goes with it."""

import re
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from ...topology.node.expected import Device
from .context import Key, named
from .stored import Accepted, ActiveFinding


class Renumbering:
    def __init__(self, devices: Sequence[tuple[Device, Device]]) -> None:
        ids = {old.id: new.id for old, new in devices}
        self.id = _replacing(ids)  # of a device, or of a part or link that is named after one
        self._words = _replacing(ids | {named(old): named(new) for old, new in devices})

    def key(self, key: Key) -> Key:
        return key[0], self.id(key[1])

    def accepted(self, old: Accepted) -> Accepted:
        return replace(old, **self._names(old))

    def standing(self, old: ActiveFinding) -> ActiveFinding:
        shown_as = old.shown_as and (old.shown_as[0], *map(self.id, old.shown_as[1:]))
        return replace(old, **self._names(old), parts=tuple(map(self.id, old.parts)), shown_as=shown_as)

    def _names(self, old: Accepted | ActiveFinding) -> dict[str, str]:
        return {
            "component": self.id(old.component),
            "device": self.id(old.device),
            "summary": self._words(old.summary),
        }


def _replacing(names: Mapping[str, str]) -> Callable[[str], str]:
    """All at once, since one device's old name is often the next one's new name."""
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(rf"(?<!\w)(?:{longest_first})(?!\w)")
    return lambda text: pattern.sub(lambda found: names[found[0]], text)
