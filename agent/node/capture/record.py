"""Takes one sample through the real collectors, and keeps what the hardware answered them."""

import dataclasses
import tempfile
from pathlib import Path

import msgspec

from ....collectors.kernel_log.collector import relevant_lines
from ....collectors.nvml import recording
from ....collectors.readings.node import CollectorState, Readings
from ...snapshot import Origin, Snapshot
from ..hardware import Hardware
from ..node import Node
from .document import Capture, CollectorOutcome
from .privacy import trimmed
from .replay import KEPT_AS_READINGS
from .trees import RecordingTree


async def record(hardware: Hardware) -> tuple[Capture, Snapshot]:
    sysfs, procfs = RecordingTree(hardware.sysfs), RecordingTree(hardware.procfs)
    with tempfile.TemporaryDirectory(prefix="railwatch-") as folder:
        answers = Path(folder, "nvml.json")
        command = [*hardware.nvml_command, f"--record={answers}"]
        async with Node(
            dataclasses.replace(hardware, sysfs=sysfs, procfs=procfs, nvml_command=command)
        ) as node:
            began = (await node.sample_when_open()).time  # a replay starts then, and waits as this does
            snapshot = await node.settle()
        nvml = (
            recording.load(answers) if answers.exists() else recording.Recording([recording.RecordedRead()])
        )
    ran = {status.name: status for status in snapshot.readings.collectors}
    has_log = "kernel_log" in ran and ran["kernel_log"].state is CollectorState.OK
    capture = Capture(
        version=snapshot.version,
        time=began,
        host=snapshot.host,
        simulated=snapshot.origin is Origin.SIMULATED,
        collectors=tuple(ran),
        infiniband_include=hardware.settings.infiniband_include,
        infiniband_exclude=hardware.settings.infiniband_exclude,
        outcomes=_outcomes(snapshot.readings),
        kernel_log=tuple(relevant_lines(hardware.kernel_log)) if has_log else (),
        nvml=_as_two_reads(nvml),
        procfs=procfs.recorded,
        sysfs=sysfs.recorded,
    )
    return trimmed(capture), snapshot


def _as_two_reads(nvml: recording.Recording) -> recording.Recording:
    """A replay takes one sample, which is two reads. It must not be of a driver that was still starting."""
    if len(nvml.reads) <= 2:
        return nvml
    first = recording.RecordedRead()
    for read in nvml.reads[:-1]:
        for device, calls in read.answers.items():
            first.answers.setdefault(device, {}).update(calls)
        first.events.extend(read.events)
    return recording.Recording([first, nvml.reads[-1]])


def _outcomes(readings: Readings) -> dict[str, CollectorOutcome]:
    outcomes = {}
    for status in readings.collectors:
        if status.name in KEPT_AS_READINGS:
            reading = getattr(readings, KEPT_AS_READINGS[status.name].field)
            outcomes[status.name] = CollectorOutcome(
                status.state, status.detail, msgspec.to_builtins(reading)
            )
        elif status.name != "nvml" and status.state is not CollectorState.OK:
            outcomes[status.name] = CollectorOutcome(status.state, status.detail)
    return outcomes
