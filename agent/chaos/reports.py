"""Results as a timeline for people, and as JUnit XML for CI."""

from collections.abc import Iterator
from datetime import UTC, datetime
from xml.etree import ElementTree

from ...collectors.common.text import printable
from ..topology.words import plural
from .outcome import DrillOutcome, Result, Results, TimelineEvent

_TAGS = {Result.FAILED: "failure", Result.SKIPPED: "skipped"}


def event_line(event: TimelineEvent) -> str:
    return f"{event.seconds:6.1f} s  {event.stage:<9} {event.detail}"


def text_lines(results: Results) -> Iterator[str]:
    for drill in results.drills:
        yield f"{'PASSED' if drill.passed else 'FAILED'} {drill.scenario} on {drill.host}"
        yield from map(event_line, drill.timeline)
        for each in drill.verdicts:
            if each.result is not Result.PASSED:
                yield f"{each.result:>8}  {each.stage:<9} {each.detail}"
        yield ""
    notes = []
    if results.simulated:
        notes.append("simulated")
    if results.seed is not None:
        notes.append(f"seed {results.seed}")
    if results.interrupted:
        notes.append("interrupted")
    passed = sum(drill.passed for drill in results.drills)
    remark = f" ({', '.join(notes)})" if notes else ""
    yield f"{passed} of {plural(len(results.drills), 'drill')} passed{remark}"


def junit(results: Results) -> bytes:
    """A suite for each drill, and a case for each of its stages."""
    name = "railwatch chaos (simulated)" if results.simulated else "railwatch chaos"
    root = ElementTree.Element("testsuites", name=name)
    root.extend(map(_suite, results.drills))
    ElementTree.indent(root)
    content: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return content + b"\n"


def _suite(drill: DrillOutcome) -> ElementTree.Element:
    results = [verdict.result for verdict in drill.verdicts]
    suite = ElementTree.Element(
        "testsuite",
        name=drill.scenario,
        hostname=printable(drill.host),
        timestamp=f"{datetime.fromtimestamp(drill.started, UTC):%Y-%m-%dT%H:%M:%S}",
        time=str(drill.seconds),
        tests=str(len(results)),
        failures=str(results.count(Result.FAILED)),
        errors="0",
        skipped=str(results.count(Result.SKIPPED)),
    )
    for verdict in drill.verdicts:
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=drill.scenario,
            name=verdict.stage.value,
            time=str(verdict.seconds or 0),
        )
        if tag := _TAGS.get(verdict.result):
            ElementTree.SubElement(case, tag, message=printable(verdict.detail))
    timeline = ElementTree.SubElement(suite, "system-out")
    timeline.text = "\n".join(printable(event_line(event)) for event in drill.timeline)
    return suite
