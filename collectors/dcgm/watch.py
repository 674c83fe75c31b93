"""Has the engine sample some fields of some entities, and reads only what is fresh."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from ..common.backoff import Backoff, doubling
from . import abi
from .abi import DcgmCode, Pair
from .connection import EngineConnection, chunks
from .library import RefusedError
from .values import Gap, Row, gap_for

STATIC_PERIOD = 300.0  # for what hardly ever changes
RETRY_DELAYS = doubling(30.0, 600.0)  # for what the engine has refused
_SETTLING = 60.0  # a module can take this long to give its first values
_SLACK = 5.0
# Written when something happens, and true ever after: binding, Xid, diagnostics, NVLink error, SXid.
_EVENTS = (6, 230, *range(350, 364), 450, 782, 783, 856, 857)
# How much older than the rest these may be. The engine checks the InfoROM every 30 s at most.
_EXTRA_AGE = dict.fromkeys(_EVENTS, math.inf) | {83: 60.0, 84: 60.0}
# Each field alone would get the same answer, so there is no culprit to look for.
_GROUP_ERRORS = (
    DcgmCode.NO_ROOM,
    DcgmCode.EMPTY_GROUP,
    DcgmCode.NO_MODULE,
    DcgmCode.NO_NVML,
    DcgmCode.GPU_LOST,
    DcgmCode.IN_USE,
    DcgmCode.PAUSED,
    DcgmCode.MIXED_GPUS,
    DcgmCode.NO_PROFILING,
    DcgmCode.PROFILER_ERROR,
)


class Groups:
    """An engine has 64 groups for all its clients, so watches of the same entities share one."""

    def __init__(self, connection: EngineConnection) -> None:
        self.connection = connection
        self._shared: dict[tuple[object, tuple[Pair, ...]], int] = {}
        self._users: Counter[int] = Counter()

    def acquire(self, entities: tuple[Pair, ...], layout: object = None) -> tuple[int, bool]:
        """Return a group, and whether it took every entity. It takes no GPU that is lost."""
        group = self._shared.get((layout, entities))
        whole = True
        if group is None:
            group = self.connection.create_group()
            for entity in entities:
                try:
                    self.connection.add_to_group(group, entity)
                except RefusedError:
                    whole = False
            if whole:
                self._shared[layout, entities] = group
        self._users[group] += 1
        return group, whole

    def release(self, group: int) -> None:
        self._users[group] -= 1
        if not self._users[group]:
            del self._users[group]
            self._shared = {key: other for key, other in self._shared.items() if other != group}
            self.connection.destroy_group(group)


class Watch:
    """No two watches may have a field of an entity in common: ending one would end it for both."""

    def __init__(self, groups: Groups, fields: Iterable[int], period: float, keep: float = 0.0) -> None:
        self._pool, self._connection = groups, groups.connection
        self._wanted = tuple(dict.fromkeys(fields))
        self._period, self._keep = period, max(keep, 2 * period)
        self.max_age = 2 * period + _SLACK
        self._covered: frozenset[Pair] = frozenset()
        self._layout: object = None
        self._groups: list[int] = []
        self._field_groups: list[int] = []
        self._fields: list[int] = []
        self._refused: dict[int, Gap] = {}
        self._complete = True
        self._backoff = Backoff(RETRY_DELAYS)
        self.started = -math.inf
        self.error: RefusedError | None = None  # why nothing at all is watched

    def want(self, fields: Iterable[int]) -> None:
        """Watch these instead, from the next `cover` on."""
        wanted = tuple(dict.fromkeys(fields))
        if wanted != self._wanted:
            self._wanted, self._covered = wanted, frozenset()

    def cover(self, entities: Sequence[Pair], now: float, layout: object = None) -> None:
        """Have these entities watched. A new `layout` says that the same ids now mean other things."""
        if layout != self._layout or not self._covered.issuperset(entities):
            self._layout = layout
            self._backoff.reset()
            self.restart(entities, now)
        elif not self._complete and self._backoff.due(now):
            self.restart(entities, now)

    def restart(self, entities: Sequence[Pair], now: float) -> None:
        self._unwatch()
        while self._groups:
            self._pool.release(self._groups.pop())
        self._covered, self.started = frozenset(entities), now
        self._refused, self._complete, self.error = {}, True, None
        if not entities or not self._wanted:
            return
        try:
            for some in chunks(entities, abi.MOST_ENTITIES):
                group, whole = self._pool.acquire(some, self._layout)
                self._groups.append(group)
                self._complete &= whole
            self._watch_supported()
        except RefusedError as error:
            self.error = error
            self._refused = dict.fromkeys(self._wanted, gap_for(error.code))
        if self._fields:
            self.error = None
        if self.error or Gap.FAILED in self._refused.values():
            self._complete = False
        if not self._complete:
            self._backoff.fail(now)

    def read(self, entities: Sequence[Pair], reused_at: Mapping[Pair, float] = {}) -> dict[Pair, Row]:
        """`reused_at` has the Unix time from which an id has meant what it now means."""
        rows = {entity: Row({}, dict(self._refused)) for entity in entities}
        # The engine keeps a field's last sample for ever, and gives it with a good status.
        now, max_age = time.time() * 1e6, self.max_age * 1e6
        try:
            for entity, field, taken, value in self._connection.latest(entities, self._fields):
                if (row := rows.get(entity)) is None:
                    continue
                age = abs(now - taken)  # one from the future dates from before the clock was set back
                if taken and age > max_age and age > max_age + _EXTRA_AGE.get(field, 0) * 1e6:
                    row.gaps[field] = Gap.OLD
                elif type(value) is Gap:
                    row.gaps[field] = value
                elif reused_at and taken < reused_at.get(entity, 0) * 1e6:
                    row.gaps[field] = Gap.OLD
                else:
                    row.values[field] = value
        except RefusedError:
            return {entity: Row({}, dict.fromkeys(self._wanted, Gap.BLANK)) for entity in entities}
        return rows

    def history(self, since: int, most: int) -> list[tuple[Pair, int, int]]:
        found = []
        with contextlib.suppress(RefusedError):
            for group in self._groups:
                for field_group in self._field_groups:
                    found += self._connection.history(group, field_group, since, most)
        return found

    def _watch_supported(self) -> None:
        """An unknown field shows without a watch, which is slow to start, so those are filtered out first."""
        known = self._bisect([], self._wanted, self._try_field_groups)
        accepted = self._bisect([], known, self._watch)
        if accepted != self._fields:
            self._watch(accepted)

    def _bisect(
        self, accepted: list[int], candidates: Sequence[int], attempt: Callable[[list[int]], None]
    ) -> list[int]:
        """One bad field fails its whole group, so halve the list until it is alone."""
        try:
            attempt([*accepted, *candidates])
            return [*accepted, *candidates]
        except RefusedError as error:
            if error.code in _GROUP_ERRORS:
                raise
            if len(candidates) == 1:
                unknown = error.code == DcgmCode.BAD_PARAMETER and attempt == self._try_field_groups
                self._refused[candidates[0]] = Gap.UNKNOWN if unknown else gap_for(error.code)
                self.error = error
                return accepted
        half = len(candidates) // 2
        return self._bisect(self._bisect(accepted, candidates[:half], attempt), candidates[half:], attempt)

    def _try_field_groups(self, fields: list[int]) -> None:
        for some in chunks(fields, abi.MOST_FIELDS):
            self._connection.destroy_field_group(self._connection.create_field_group(some))

    def _watch(self, fields: list[int]) -> None:
        """Watch these in place of the last, or nothing."""
        self._unwatch()
        try:
            for some in chunks(fields, abi.MOST_FIELDS):
                self._field_groups.append(self._connection.create_field_group(some))
            for group in self._groups:
                for field_group in self._field_groups:
                    self._connection.watch(group, field_group, self._period, self._keep)
        except RefusedError:
            self._unwatch()
            raise
        self._fields = fields

    def _unwatch(self) -> None:
        self._fields = []
        while self._field_groups:
            field_group = self._field_groups.pop()
            for group in self._groups:
                self._connection.unwatch(group, field_group)
            self._connection.destroy_field_group(field_group)


class StaticWatch:
    """For what hardly ever changes. It is seldom read, and a value outlasts its entity's silence."""

    def __init__(self, groups: Groups, fields: Iterable[int]) -> None:
        self._watch = Watch(groups, fields, STATIC_PERIOD)
        self._rows: dict[Pair, Row] = {}
        self._read_at = -math.inf

    def read(self, entities: Sequence[Pair], now: float) -> dict[Pair, Row]:
        watch = self._watch
        watch.cover(entities, now)
        settling = self._read_at < watch.started + _SETTLING
        if settling or now >= self._read_at + STATIC_PERIOD:
            self._read_at = now
            for entity, row in watch.read(entities).items():
                before = self._rows[entity].values if entity in self._rows else {}
                self._rows[entity] = Row(before | row.values, row.gaps)
        return self._rows
