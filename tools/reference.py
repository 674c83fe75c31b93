"""Rewrites the generated part of each reference page: `python -m tools.reference`."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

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

DOCS = Path(__file__).parents[1] / "docs"
MARK = "<!-- What follows is generated: run `make generate`. -->\n"


def table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [list(headings), *map(list, rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def metric_table(metrics: Iterable[Metric]) -> str:
    rows = ((f"`{m.name}`", m.kind, ", ".join(m.labels), m.help) for m in metrics)
    return table(("Metric", "Type", "Labels", "Meaning"), rows)


def settings_section(group: type) -> str:
    rows = (
        (
            f"`{flag_of(name)}{f' {each.metavar}' if each.metavar else ''}`",
            f"`{each.default}`" if each.default else "",
            each.help + " Repeatable." * each.repeatable,
        )
        for name, each in declared(group).items()
    )
    return f"\n## {str(group.__doc__).rstrip('.')}\n\n" + table(("Flag", "Default", "Meaning"), rows)


def _metrics() -> str:
    of_cluster = catalogue.SECTIONS | {"Schedulers": tuple(metrics_of(()))}
    titled = sections(Series()) | {
        f"Cluster service: {name.lower()}": of_cluster[name] for name in of_cluster
    }
    return "".join(f"\n## {title}\n\n{metric_table(metrics)}" for title, metrics in titled.items())


def _settings() -> str:
    of_agent = Service, MachineSource, HealthSettings, Series, Compat, Drills
    return "".join(map(settings_section, (*of_agent, ClusterService, FabricSources, SchedulerSettings)))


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
    numbers: dict[XidInfo, list[str]] = defaultdict(list)
    for number, code in sorted(XIDS.items()):
        numbers[code].append(str(number))
    xids = ((", ".join(each), code.kind, code.meaning, _check_of(code)) for code, each in numbers.items())
    limits = ((f"`{name}`", f"`{each.default}`", each.help, each.source) for name, each in TUNABLE.items())
    return (
        "\n## Checks\n\n"
        "Each check links to its runbook. Placement never uses a part that a finding *fails*, and gives a\n"
        "lower score to one that it *degrades*.\n\n"
        + table(("Severity", "Effect", "Checks"), checks)
        + "\n## Xid classes\n\n"
        "Where no check is named, an Xid raises `gpu_xid_critical` or `gpu_xid_warning`, by its class.\n\n"
        + table(("Xid", "Class", "Meaning", "Check"), xids)
        + "\n## Thresholds\n\n"
        "A default with no source is this project's own choice.\n\n"
        + table(("Name", "Default", "Meaning", "Source"), limits)
    )


def _check_of(code: XidInfo) -> str:
    return f"`{code.check}`" if code.kind is XidClass.CRITICAL and code.check else ""


PAGES: dict[str, Callable[[], str]] = {
    "metrics.md": _metrics,
    "health.md": _health,
    "otlp.md": _otlp_names,
    "configuration.md": _settings,
}


def current(name: str) -> str:
    written, _, _ = (DOCS / name).read_text().partition(MARK)
    return written + MARK + PAGES[name]()


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(current(page))
