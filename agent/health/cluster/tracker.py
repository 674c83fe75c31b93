"""Turns signs, which come and go, into faults that are raised and cleared."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...topology.cluster.model import Fabric
from .signs import Key, Sign


class Standing(NamedTuple):
    sign: Sign
    since: float  # Unix time
    clears_at: float | None = None  # monotonic, once the sign has gone


class Board:
    def __init__(self) -> None:
        self.standing: dict[Key, Standing] = {}  # another object whenever it differs
        self._pending: dict[Key, tuple[float, float]] = {}  # when first seen (wall), and when due

    def deadlines(self) -> Iterator[float]:
        yield from (due for _, due in self._pending.values())
        yield from (each.clears_at for each in self.standing.values() if each.clears_at is not None)

    def update(self, signs: Mapping[Key, Sign], fabric: Fabric, wall: float, now: float) -> None:
        standing, pending = {}, {}
        for key, old in self.standing.items():
            if sign := signs.get(key):
                # Which counter is over its limit varies from look to look, so the first words stay.
                same_words = not sign.raises or (sign.linger and old.clears_at is None)
                standing[key] = Standing(old.sign if same_words else sign, old.since)
                continue
            clears_at = now + old.sign.linger if old.clears_at is None else old.clears_at
            if now < clears_at and fabric.part(old.sign.component):
                standing[key] = old._replace(clears_at=clears_at)
        for key, sign in signs.items():
            if sign.raises and key not in standing:
                since, due = self._pending.get(key) or (round(wall, 3), now + sign.hold)
                if now >= due:
                    standing[key] = Standing(sign, since)
                else:
                    pending[key] = since, due
        self._pending = pending
        if standing != self.standing:
            self.standing = standing
