"""The archive of `railwatch evidence`, and its summary for a person."""

import io
import tarfile
import time
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...collectors.common.errors import InputError
from ..common.dates import date
from ..common.files import write_atomically
from ..history import returns
from ..history.records import Incident, Records
from ..topology.words import mark_simulated
from .history_text import record_lines
from .terminal import plain, pretty_json

SUFFIXES = (".tar.gz", ".tgz", ".zip")


def write_archive(file: Path, evidence: returns.Evidence, events: Records, more: Mapping[str, bytes]) -> None:
    summary = "".join(f"{plain(line)}\n" for line in _summary(evidence, events))
    files = {
        "summary.txt": summary.encode(),
        "evidence.json": pretty_json(evidence),
        "tests.json": pretty_json(events),
    }
    _write(file, {**files, **more})


def _summary(evidence: returns.Evidence, events: Records) -> Iterator[str]:
    title = f"{evidence.component} of {evidence.host}, {date(evidence.created)}"
    yield mark_simulated(title, evidence.simulated)
    sections = {
        "Part": _pairs(evidence.part),
        "Machine": _pairs(evidence.machine),
        "NVIDIA's conditions for a return, which its Field Diagnostic must confirm": (
            f"{each.name}: {each.result} ({each.detail})" for each in evidence.conditions
        ),
        "Error counts now": _pairs(evidence.counts),
        "Incidents of the part": _incident_lines(evidence.incidents, evidence.created),
        "Incidents of the whole node": _incident_lines(evidence.node_incidents, evidence.created),
        "Tests and returns to service": (
            line for each in events.all for line in record_lines(each, evidence.created)
        ),
        "Missing from this archive": iter(evidence.missing),
    }
    for title, lines in sections.items():
        if indented := [f"  {line}" for line in lines]:
            yield from ("", title, *indented)


def _pairs(facts: Mapping[str, object]) -> Iterator[str]:
    return (f"{name}: {value}" for name, value in facts.items())


def _incident_lines(incidents: tuple[Incident, ...], now: float) -> Iterator[str]:
    for each in incidents:
        yield from record_lines(each, now)
        yield from (f"    count {line}" for line in _pairs(each.counts))
        yield from (f"    kernel: {line}" for line in each.kernel_lines)


def _write(file: Path, files: Mapping[str, bytes]) -> None:
    packed = io.BytesIO()
    if file.suffix == ".zip":
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as zipped:
            for name, content in files.items():
                zipped.writestr(f"evidence/{name}", content)
    else:
        with tarfile.open(fileobj=packed, mode="w:gz") as tar:
            for name, content in files.items():
                member = tarfile.TarInfo(f"evidence/{name}")
                member.size, member.mtime = len(content), int(time.time())
                tar.addfile(member, io.BytesIO(content))
    try:
        write_atomically(file, packed.getvalue())
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from None
