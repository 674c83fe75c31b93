"""Rewrites the generated part of each reference page: `python -m tools.reference`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from ClusterShell.RangeSet import RangeSet

from railwatch.agent.cluster.schedulers.action_log import metrics_of
from railwatch.agent.health.engine.check import Effect
from railwatch.agent.health.finding import Severity
from railwatch.agent.health.node.checks import CHECKS
from railwatch.agent.health.node.xids import XIDS, XidClass, XidInfo
from railwatch.agent.health.thresholds import TUNABLE
from railwatch.agent.metrics.cluster import catalogue
from railwatch.agent.metrics.model import Metric
from railwatch.agent.metrics.node.sections import sections
from railwatch.agent.metrics.otlp.conventions import HARDWARE
from railwatch.agent.settings.cluster import ClusterService, FabricSources
from railwatch.agent.settings.compat import Compat
from railwatch.agent.settings.drills import Drills
from railwatch.agent.settings.loading import declared, flag_of
from railwatch.agent.settings.node import HealthSettings, MachineSource, Series, Service
from railwatch.agent.settings.schedulers import SchedulerSettings
from railwatch.agent.simulator.faults import FAULTS

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- What follows is generated: run `make generate`. -->\n"
_WORTH_A_TABLE = 5


def table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(headings), *map(list, rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def metric_sections() -> dict[str, tuple[Metric, ...]]:
    of_cluster = catalogue.SECTIONS | {"Schedulers": tuple(metrics_of(()))}
    return sections(Series()) | {f"Cluster service: {name.lower()}": of_cluster[name] for name in of_cluster}


def _metric_table(metrics: Iterable[Metric], shared: Sequence[str] = ()) -> str:
    rows = ((f"`{m.name}`", ", ".join(m.labels[len(shared) :]), m.help) for m in metrics)
    labels = f"Labels besides {', '.join(shared)}" if shared else "Labels"
    return table(("Metric", labels, "Meaning"), rows)


def _metric_tables(metrics: Sequence[Metric]) -> Iterator[str]:
    """The labels that most of them share are given once, in a table's heading."""
    shared, count = Counter(m.scope.labels for m in metrics).most_common(1)[0]
    if count < _WORTH_A_TABLE:
        shared = ()
    alike = [m for m in metrics if m.labels[: len(shared)] == shared]
    yield _metric_table(alike, shared)
    if others := [m for m in metrics if m not in alike]:
        yield _metric_table(others)


def _metrics() -> str:
    blocks, listed = [], set[str]()
    for title, metrics in metric_sections().items():
        blocks.append(f"## {title}\n")
        if new := [m for m in metrics if m.name not in listed]:
            blocks += _metric_tables(new)
        if again := [m.name for m in metrics if m.name in listed]:
            blocks.append(f"As on an agent: {_code(again)}.\n")
        listed.update(m.name for m in metrics)
    return "".join(f"\n{block}" for block in blocks)


def _settings() -> str:
    of_agent = Service, MachineSource, HealthSettings, Series, Compat, Drills
    blocks, listed = [], set[tuple[str, ...]]()
    for group in (*of_agent, ClusterService, FabricSources, SchedulerSettings):
        rows = {
            flag_of(name): (
                f"`{flag_of(name)}{f' {each.metavar}' if each.metavar else ''}`",
                f"`{each.default}`" if each.default else "",
                each.help + " Repeatable." * each.repeatable,
            )
            for name, each in declared(group).items()
        }
        blocks.append(f"## {str(group.__doc__).rstrip('.')}\n")
        blocks.append(table(("Flag", "Default", "Meaning"), (r for r in rows.values() if r not in listed)))
        if again := [flag for flag, row in rows.items() if row in listed]:
            blocks.append(f"As on an agent: {_code(again)}.\n")
        listed.update(rows.values())
    return "".join(f"\n{block}" for block in blocks)


def _faults() -> str:
    names = defaultdict(list)
    for fault in FAULTS.values():
        names[fault.target].append(fault.name)
    return "\n" + table(("Target", "Faults"), ((target, _code(each)) for target, each in names.items()))


def _otlp_names() -> str:
    rows = (
        (
            f"`{ours}`",
            f"`{named.name}`",
            named.unit,
            ", ".join(f"{k}={v}" for k, v in named.attributes.items()),
        )
        for ours, named in HARDWARE.items()
    )
    return "\n" + table(("Prometheus", "OTLP", "Unit", "Attributes"), rows)


def _health() -> str:
    alike: dict[tuple[Severity, Effect], list[str]] = defaultdict(list)
    for name, check in CHECKS.items():
        alike[check.severity, check.effect].append(
            f"[`{name}`](runbooks.md#railwatch{name.replace('_', '')})"
        )
    checks = ((*kind, ", ".join(links)) for kind, links in alike.items())
    limits = (
        (f"`{name}`", f"`{each.default}`", f"{each.help} ({each.source})" if each.source else each.help)
        for name, each in TUNABLE.items()
    )
    return (
        "\n## Checks\n\n"
        "Each check links to its runbook. Placement never uses a part that a finding *fails*, and gives a\n"
        "lower score to one that it *degrades*.\n\n"
        + table(("Severity", "Effect", "Checks"), checks)
        + "\n## Xid classes\n\n"
        + _xids()
        + "\n## Thresholds\n\n"
        "Where a default comes from another tool, that is given in brackets.\n\n"
        + table(("Name", "Default", "Meaning"), limits)
    )


def _xids() -> str:
    critical: dict[XidInfo, list[str]] = defaultdict(list)
    others: dict[XidClass, list[str]] = defaultdict(list)
    for number, code in sorted(XIDS.items()):
        (critical[code] if code.kind is XidClass.CRITICAL else others[code.kind]).append(str(number))
    rows = (
        (", ".join(numbers), code.meaning, f"`{code.check}`" if code.check else "")
        for code, numbers in critical.items()
    )
    return (
        table(("Critical Xid", "Meaning", "Check, if not `gpu_xid_critical`"), rows)
        + f"\nThese raise `gpu_xid_warning`: {_ranges(others[XidClass.WARNING])}. "
        f"These are ignored: {_ranges(others[XidClass.IGNORE])}. "
        "[The table of Xids](../agent/health/node/xids.py) says what each means.\n"
    )


def _ranges(numbers: Iterable[str]) -> str:
    return str(RangeSet(",".join(numbers))).replace(",", ", ")


PAGES: dict[str, Callable[[], str]] = {
    "metrics.md": _metrics,
    "health.md": _health,
    "otlp.md": _otlp_names,
    "configuration.md": _settings,
    "simulator.md": _faults,
}


def current(name: str) -> str:
    written, _, _ = (DOCS / name).read_text().partition(MARK)
    return written + MARK + PAGES[name]()


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(current(page))
