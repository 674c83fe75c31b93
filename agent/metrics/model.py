"""How a metric is declared, and how its series are taken from a snapshot."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Generic, NamedTuple, TypeVar

from ..snapshot import Snapshot

Source = TypeVar("Source")
Row = TypeVar("Row")
Labels = tuple[str, ...]
Value = float | None  # None gives no series
# A plain value, or values keyed by the metric's own label (a tuple, if it has several).
Getter = Callable[[Row], Value | Mapping[Any, Value]]


class Kind(StrEnum):
    GAUGE = "gauge"
    COUNTER = "counter"


@dataclass(frozen=True, eq=False)
class ScopeOf(Generic[Source, Row]):
    """A kind of thing that metrics describe, such as a GPU or a port, and the labels that identify one."""

    labels: Labels
    rows: Callable[[Source], Iterable[tuple[Labels, Row]]]
    prefix: str = "railwatch_"
    # The reading that the rows are made from. They are not made again while it is the same object.
    made_from: Callable[[Source], object] | None = None

    def gauge(self, name: str, help: str, get: Getter[Row], by: str | Labels = ()) -> "Metric":
        return self._metric(name, Kind.GAUGE, help, get, by)

    def counter(self, name: str, help: str, get: Getter[Row], by: str | Labels = ()) -> "Metric":
        return self._metric(name, Kind.COUNTER, help, get, by)

    def info(self, name: str, help: str, /, **labels: Callable[[Row], object]) -> "Metric":
        """A series of value 1 whose labels describe the row."""
        getters = tuple(labels.values())
        return self.gauge(name, help, lambda row: {tuple([get(row) for get in getters]): 1}, tuple(labels))

    def _metric(self, name: str, kind: Kind, help: str, get: Getter[Row], by: str | Labels) -> "Metric":
        return Metric(self.prefix + name, kind, help, self, get, (by,) if isinstance(by, str) else by)


class Scope(ScopeOf[Snapshot, Row]):
    """A scope of one node's snapshot."""


@dataclass(frozen=True, eq=False)
class Metric:
    name: str
    kind: Kind
    help: str
    scope: ScopeOf[Any, Any]
    get: Callable[[Any], Any]
    by: Labels = ()

    @property
    def labels(self) -> Labels:
        return self.scope.labels + self.by


class Family(NamedTuple):
    """One metric's series, held by column: the labels seldom change, and comparing them is cheap."""

    metric: Metric
    rows: list[Labels]
    keys: list[tuple[Any, ...]] | None  # for each row, the values of the metric's own labels
    values: list[Value]

    def label_sets(self) -> Iterator[dict[str, str]]:
        """The labels of each value. An empty label is left out, as Prometheus does."""
        names = self.metric.labels
        for index, row in enumerate(self.rows):
            keys = [()] if self.keys is None else self.keys[index]
            for key in keys:
                parts = (*row, *key) if isinstance(key, tuple) else (*row, key)
                yield {
                    name: str(part) for name, part in zip(names, parts, strict=True) if part not in (None, "")
                }

    def series(self) -> Iterator[tuple[dict[str, str], float]]:
        for labels, value in zip(self.label_sets(), self.values, strict=True):
            if value is not None:
                yield labels, +value  # a bool becomes 0 or 1


class Collection:
    """Takes the families from one snapshot after another. A scope whose rows are equal to the last keeps
    its families, so rows must not be changed in place."""

    def __init__(self, metrics: Sequence[Metric]) -> None:
        self._families: dict[Metric, Family | None] = dict.fromkeys(metrics)
        self._scopes: dict[ScopeOf[Any, Any], list[Metric]] = {}
        for metric in metrics:
            self._scopes.setdefault(metric.scope, []).append(metric)
        self._sources: dict[ScopeOf[Any, Any], object] = {}
        self._rows: dict[ScopeOf[Any, Any], list[tuple[Labels, Any]]] = {}

    def collect(self, snapshot: object) -> list[Family]:
        """`snapshot` is whatever the metrics' scopes take their rows from."""
        for scope, metrics in self._scopes.items():
            source = scope.made_from(snapshot) if scope.made_from else None
            if source is not None and source is self._sources.get(scope):
                continue
            if (pairs := list(scope.rows(snapshot))) != self._rows.get(scope):
                labels, rows = [labels for labels, _ in pairs], [row for _, row in pairs]
                for metric in metrics:
                    self._families[metric] = _family(metric, labels, rows) if rows else None
            self._sources[scope], self._rows[scope] = source, pairs
        return list(filter(None, self._families.values()))


def collect(metrics: Sequence[Metric], snapshot: object) -> list[Family]:
    return Collection(metrics).collect(snapshot)


def _family(metric: Metric, labels: list[Labels], rows: list[Any]) -> Family:
    answers = list(map(metric.get, rows))
    if not metric.by:
        return Family(metric, labels, None, answers)
    values: list[Value] = []
    for answer in answers:
        values += answer.values()
    return Family(metric, labels, list(map(tuple, answers)), values)
