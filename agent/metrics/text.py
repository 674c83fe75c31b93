"""The Prometheus and OpenMetrics text formats.

prometheus_client's renderer takes 30 times the CPU, and forces `_total` on other exporters' counter names.
This one escapes a series' labels once, and formats a family again only when a value has changed.
"""

from collections.abc import Iterable

from .model import Family, Kind, Metric

_LABEL_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})
_HELP_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n"})
_SPECIAL_VALUES = {b" nan\n": b" NaN\n", b" inf\n": b" +Inf\n", b" -inf\n": b" -Inf\n"}
_STILL_AFTER = 40  # renderings without a change: 10 minutes of scrapes, so that few families change sides


class _Block:
    """One family's lines."""

    def __init__(self, family: Family) -> None:
        self.headers = _prometheus_header(family.metric), _openmetrics_header(family.metric)
        self.unchanged = _STILL_AFTER  # renderings
        self._family = family
        self._prefixes = _prefixes(family)
        self._lines = self._format()

    def lines(self, family: Family) -> bytes:
        last, self._family = self._family, family
        self.unchanged += 1
        if family is last:
            return self._lines
        if family.rows != last.rows or family.keys != last.keys:
            self._prefixes = _prefixes(family)
        elif family.values == last.values:
            return self._lines
        self._lines, self.unchanged = self._format(), 0
        return self._lines

    def _format(self) -> bytes:
        pairs = zip(self._prefixes, self._family.values, strict=True)
        text = "".join([f"{prefix}{+value}\n" for prefix, value in pairs if value is not None and prefix])
        lines = text.encode(errors="replace")
        if "n\n" in text or "f\n" in text:
            for python, prometheus in _SPECIAL_VALUES.items():
                lines = lines.replace(python, prometheus)
        return lines


class Renderer:
    def __init__(self) -> None:
        self._blocks: dict[Metric, _Block] = {}

    def render(self, families: Iterable[Family], *, openmetrics: bool = False) -> bytes:
        still, changing = self.parts(families, openmetrics=openmetrics)
        return b"".join(still + changing)

    def parts(self, families: Iterable[Family], *, openmetrics: bool) -> tuple[list[bytes], list[bytes]]:
        """The families that have long been unchanged come first, so that they are compressed only once."""
        blocks = {}
        still: list[bytes] = []
        changing: list[bytes] = []
        for family in families:
            block = blocks[family.metric] = self._blocks.get(family.metric) or _Block(family)
            if lines := block.lines(family):
                (still if block.unchanged >= _STILL_AFTER else changing).extend(
                    (block.headers[openmetrics], lines)
                )
        self._blocks = blocks
        if openmetrics:
            changing.append(b"# EOF\n")
        return still, changing


def _prefixes(family: Family) -> list[str]:
    """What stands before each value. A repeated label set gets none: it would fail the whole scrape."""
    prefixes = []
    seen = set()
    for labels in family.label_sets():
        inside = ",".join([f'{name}="{text.translate(_LABEL_ESCAPES)}"' for name, text in labels.items()])
        inside = inside.encode(errors="replace").decode()
        prefix = f"{family.metric.name}{{{inside}}} " if inside else f"{family.metric.name} "
        prefixes.append("" if prefix in seen else prefix)
        seen.add(prefix)
    return prefixes


def _prometheus_header(metric: Metric) -> bytes:
    return _header(metric.name, metric.help.translate(_HELP_ESCAPES), metric.kind)


def _openmetrics_header(metric: Metric) -> bytes:
    name, kind = metric.name, metric.kind.value
    if metric.kind is Kind.COUNTER:
        # An OpenMetrics counter must end in _total, and dcgm-exporter's do not.
        name, kind = (name.removesuffix("_total"), kind) if name.endswith("_total") else (name, "unknown")
    return _header(name, metric.help.translate(_LABEL_ESCAPES), kind)


def _header(name: str, help: str, kind: str) -> bytes:
    return f"# HELP {name} {help}\n# TYPE {name} {kind}\n".encode(errors="replace")
