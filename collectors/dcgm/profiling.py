"""The profiling fields, which can stop without an error, and are then started again."""

from collections.abc import Iterable, Mapping

from ..common.backoff import Backoff
from ..readings.gpu import FAILED, NO_PERMISSION, UNSUPPORTED
from .abi import Pair
from .conversions import BUSY, PROFILING_FIELDS
from .values import Gap, Row
from .watch import RETRY_DELAYS, Groups, Watch

_BUSY_PERCENT = 50
_SILENCE = frozenset((Gap.BLANK, Gap.EMPTY, Gap.OLD))


class Profiling:
    """It never resumes profiling that is paused: someone paused it to run a profiler of their own."""

    def __init__(self, groups: Groups, extra_fields: Iterable[int], period: float) -> None:
        self._watch = Watch(groups, (*PROFILING_FIELDS, *extra_fields), period)
        self._lapsed_since: dict[Pair, float] = {}
        self._backoff = Backoff(RETRY_DELAYS)
        self.restarts = 0

    def stop(self, now: float) -> None:
        """The next read watches its own entities, and no others."""
        self._watch.restart((), now)

    def read(
        self,
        utilization: Mapping[Pair, int | None],
        now: float,
        layout: object,
        reused_at: Mapping[Pair, float],
    ) -> dict[Pair, Row]:
        """`utilization` has every entity to profile, with its load in percent where that is known."""
        watch, entities = self._watch, list(utilization)
        watch.cover(entities, now, layout)
        rows = watch.read(entities, reused_at)
        lapsed_since = {}
        for entity, row in rows.items():
            # Lapsed profiling can read zero throughout, with a good status, on a busy GPU:
            # https://github.com/NVIDIA/dcgm-exporter/issues/662
            shares = [row.values[field] for field in BUSY.values() if field in row.values]
            if shares and not any(shares) and (utilization[entity] or 0) >= _BUSY_PERCENT:
                row = rows[entity] = Row({}, row.gaps | dict.fromkeys(row.values, Gap.BLANK))
            if not row.values and not _SILENCE.isdisjoint(row.gaps.values()):
                lapsed_since[entity] = self._lapsed_since.get(entity, now)
        self._lapsed_since = lapsed_since
        if not lapsed_since:
            self._backoff.reset()
        # A watch that has just started is blank too, until it has two samples to compare.
        elif now - max(min(lapsed_since.values()), watch.started) >= watch.max_age and self._backoff.due(now):
            self._backoff.fail(now)
            self.restarts += 1
            watch.restart(entities, now)
        return rows


def why_missing(rows: Iterable[Row]) -> str | None:
    """In the words of a reading's `unavailable`; None if each is being profiled."""
    reasons = {gap.reason for row in rows if not row.values for gap in row.gaps.values()}
    return next((reason for reason in (FAILED, NO_PERMISSION, UNSUPPORTED) if reason in reasons), None)
