"""`dcgmi diag -j`, of DCGM 3 and 4. The document decides: a failed test may come with exit status 0."""

import json
import re

import msgspec

from ....health.verification import Outcome
from ....topology.graph import NODE, Graph
from ..programs import Output
from ..report import ToolReport

SIGNATURE = re.compile(r'"DCGM (?:GPU )?Diagnostic"')
_START = re.compile(r'^[ \t]*\{\s*"', re.MULTILINE)
_PRELIMINARIES = "Deployment"  # these tests load nothing
_OF_MEMORY = ("Page Retirement", "Inforom")  # and only these among them are about the hardware

# From dcgm_errors.h. Neither severity nor category suffices: a narrow PCIe link is "configuration", and an
# Xid is "software".
_CONFIGURATION = 5  # a severity
_OF_HARDWARE = {1, 2, 5, *range(9, 16)}  # categories: performance, Xids, and each kind of hardware
_PCIE_WIDTH, _EUD_TEST_FAILED = 46, 95


class _Warning(msgspec.Struct):
    warning: str = ""
    warnings: str = ""  # DCGM 3's key in the deployment tests
    error_id: int = 0
    error_category: int = 0
    error_severity: int = 0


class _Result(msgspec.Struct):
    status: str = ""
    entity_group: str = "GPU"
    entity_id: int | None = None
    gpu_id: int | str | None = None  # DCGM 3
    warnings: list[_Warning | str | None] | str = []


class _Test(msgspec.Struct):
    name: str = ""
    results: list[_Result | None] = []  # null for a GPU that did not take part
    test_summary: _Result | None = None


class _Category(msgspec.Struct):
    category: str = ""
    tests: list[_Test | None] = []


class _Diagnostic(msgspec.Struct):
    test_categories: list[_Category | None] = []
    runtime_error: str = ""


class _Document(msgspec.Struct):
    new: _Diagnostic | None = msgspec.field(default=None, name="DCGM Diagnostic")
    old: _Diagnostic | None = msgspec.field(default=None, name="DCGM GPU Diagnostic")


def command(level: int, address: str | None) -> list[str]:
    """`address` is the agent's --dcgm."""
    host = ["--host", re.sub("^unix:(//)?", "unix://", address)] if address and address != "embedded" else []
    return ["dcgmi", "diag", "-r", str(level), "-j", *host]


def read(output: Output, graph: Graph) -> ToolReport:
    report = ToolReport()
    try:
        diagnostic = _diagnostic(output.text)
    except ValueError as error:
        report.add(Outcome.INCONCLUSIVE, f"dcgmi diag gave no result: {' '.join(str(error)[:1000].split())}")
        return report
    loaded: set[str] = set()
    for category in filter(None, diagnostic.test_categories):
        for test in filter(None, category.tests):
            loaded |= _read_test(test, report, loads=category.category != _PRELIMINARIES)
    if any(problem.outcome is not Outcome.WARNING for problem in report.problems):
        return report
    if not loaded:
        report.add(Outcome.INCONCLUSIVE, "dcgmi diag skipped every test that loads a GPU")
    elif missed := [gpu.id for gpu in graph.gpus if gpu.id not in loaded]:
        report.add(Outcome.INCONCLUSIVE, f"dcgmi diag did not load {', '.join(missed)}")
    elif output.status:
        report.add(Outcome.INCONCLUSIVE, f"dcgmi diag failed no test, yet ended with status {output.status}")
    return report


def _diagnostic(text: str) -> _Diagnostic:
    """A wrapper may print lines before the document, and after it. Raises ValueError."""
    if not (start := _START.search(text)):
        raise ValueError(text.strip() or "it printed nothing")
    try:
        parsed, _ = json.JSONDecoder().raw_decode(text, text.index("{", start.start()))
        document = msgspec.convert(parsed, _Document, strict=False)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise ValueError(f"its JSON is damaged: {error}") from None
    diagnostic = document.new or document.old
    if diagnostic is None or diagnostic.runtime_error:
        raise ValueError(diagnostic.runtime_error if diagnostic else "its JSON holds no diagnostic")
    return diagnostic


def _read_test(test: _Test, report: ToolReport, *, loads: bool) -> set[str]:
    """Returns the parts that it loaded, and that passed."""
    results = list(filter(None, test.results))
    # The summary repeats its GPUs' errors, and alone has those that belong to none.
    if (summary := test.test_summary) and all(each.status != summary.status for each in results):
        results.append(summary)
    passed, skipped = set(), []
    for result in results:
        component, status = _component(result), result.status.lower()
        if status in ("pass", "warn"):
            passed.add(component)
        elif status != "fail":
            skipped.append(component)
        if status in ("warn", "fail"):
            for warning in _warnings(result) or _warnings(summary) or [_Warning("it gave no reason")]:
                outcome = (
                    _outcome(warning, loads or test.name.startswith(_OF_MEMORY))
                    if status == "fail"
                    else Outcome.WARNING
                )
                where = "" if component == NODE else f" on {component}"
                report.add(
                    outcome,
                    f"dcgmi diag {test.name}{where}: {warning.warning or warning.warnings}",
                    component,
                )
    if skipped:
        report.not_tested.append(
            f"dcgmi diag skipped {test.name}" + (f" on {', '.join(skipped)}" if passed else "")
        )
    return passed if loads else set()


def _component(result: _Result) -> str:
    number = result.gpu_id if result.entity_id is None else result.entity_id
    return (
        f"gpu{number}" if result.entity_group == "GPU" and re.fullmatch("[0-9]{1,3}", str(number)) else NODE
    )


def _warnings(result: _Result | None) -> list[_Warning]:
    if result is None:
        return []
    listed = [result.warnings] if isinstance(result.warnings, str) else result.warnings
    return [_Warning(each) if isinstance(each, str) else each for each in listed if each]


def _outcome(warning: _Warning, tests_hardware: bool) -> Outcome:
    """Of a test that failed. Early releases of DCGM 3 give no category, so the kind of test decides."""
    if warning.error_id in (_PCIE_WIDTH, _EUD_TEST_FAILED):
        return Outcome.FAILED
    if warning.error_severity == _CONFIGURATION:
        return Outcome.INCONCLUSIVE
    broken = warning.error_category in _OF_HARDWARE if warning.error_category else tests_hardware
    return Outcome.FAILED if broken else Outcome.INCONCLUSIVE
