"""Recordings of NVML, replayed by the worker's own code, and the lines that a worker sends."""

import asyncio
import json
import tempfile
from unittest import mock

import msgspec

from fuzz.readings import is_sound
from fuzz.target import Target, as_file, text
from railwatch.collectors.child.parent import WorkerMessage
from railwatch.collectors.child.supervisor import Supervisor
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import InputError
from railwatch.collectors.gpu.report import DriverReport
from railwatch.collectors.nvml import gpm, recording, session, watchdog, watcher
from railwatch.collectors.nvml.protocol import NvmlRequest, NvmlUpdate
from railwatch.collectors.nvml.recorder import ReplayGateway
from railwatch.collectors.nvml.sampler import throttle_fields

SYSTEM = {"Init": None, "Count": 1, "SystemGetDriverVersion": "580.126", "SystemGetCudaDriverVersion": 13000}
PROCESS = {"pid": 7, "usedGpuMemory": 9, "gpuInstanceId": 1, "computeInstanceId": 0}
GPU = {
    "Handle": None,
    "UUID": "GPU-a",
    "Serial": "165",
    "PciInfo": "00000000:9B:00.0",
    "CpuAffinity": "0xff",
    "MemoryInfo": {"total": 100, "used": 30, "free": 70},
    "FanSpeed": {"error": 3},
    "Field(91, 0)": 1,
    "Field(165, 0)": 1,
    "Field(220, 0)": 3855,
    "GpmQueryDeviceSupport": 1,
    "GpmSampleGet": None,
    "GpmMetricsGet": {"2": [0, 50.0]},
    "GpuFabricInfoV": {"state": 3, "status": 0, "clusterUuid": "ab" * 16, "cliqueId": 1},
    "ComputeRunningProcesses": [PROCESS],
    "ProcessUtilization": [{"pid": 7, "timeStamp": 1, "smUtil": 50}],
}
WITH_MIG = {"Handle": None, "UUID": "GPU-a", "MigMode": [1, 1], "MaxMigDeviceCount": 2}
MIG_DEVICE = {
    "Handle": None,
    "UUID": "MIG-b",
    "Name": "H100 MIG 1g.10gb",
    "GpuInstanceId": 1,
    "ComputeInstanceId": 0,
    "Attributes": {"multiprocessorCount": 16, "gpuInstanceSliceCount": 1},
}
XID = {"eventType": 8, "eventData": 79, "gpuInstanceId": 1, "device": "0"}
LINES = [
    b'{"reply":{"driver":"ok","slots":[{"index":0,"identity":null,"sample":{"power":71.5}}]}}',
    b'{"notice":{"xid":{"code":79,"pci_address":"0000:9b:00.0","gpu_instance":null}}}',
]


def recorded(devices, events=()):
    reads = [{"answers": {"": SYSTEM} | devices, "events": events}]
    return json.dumps({"schema": 1, "reads": reads}, indent=0).encode()


class InlineThread:
    def run(self, devices, seconds):
        for device in devices:
            device.run_here()


def never_start(target):
    pass


@mock.patch.object(gpm, "_SPACING", 0)
@mock.patch.object(session, "SharedThread", InlineThread)
@mock.patch.object(watchdog, "start_thread", never_start)
@mock.patch.object(watcher, "start_thread", never_start)
def replayed(data):
    """What reaches the agent. A value of the wrong type stops at the pipe, where it is named."""
    loaded, news = recording.load(as_file(data)), []
    msgspec.json.encode(recording.blank(loaded))
    with tempfile.TemporaryFile() as locks:
        worker = session.NvmlSession(ReplayGateway(loaded), news.append, 60, 600, locks.fileno())
        reports = [worker.read(NvmlRequest(now, 0, 1)) for now in (0, 10)]
    for event in loaded.reads[0].events if worker._watcher else ():
        worker._watcher._report(event)
    return msgspec.json.decode(
        msgspec.json.encode((reports, news)), type=tuple[list[DriverReport], list[NvmlUpdate]]
    )


def received(line):
    async def receive():
        heard = []
        supervisor = Supervisor(
            [], WorkerMessage[DriverReport, NvmlUpdate], heard.append, list, ManualClock()
        )
        supervisor._process = mock.NonCallableMock(["stop"], stop=lambda: asyncio.sleep(0))
        supervisor._on_line(line)
        return heard

    return asyncio.run(receive())


TARGETS = [
    Target(
        "recording",
        replayed,
        seeds=[recorded({"0": GPU}, [XID]), recorded({"0": WITH_MIG, "0/0": MIG_DEVICE})],
        refusals=(InputError, msgspec.ValidationError),
        invariant=is_sound,
        regressions=[
            recorded({"": SYSTEM | {"Count": 2**31}}),
            recorded({"": SYSTEM | {"SystemGetCudaDriverVersion": "13"}}),
            recorded({"0": WITH_MIG | {"MaxMigDeviceCount": 2**40}}),
            recorded({"0": GPU}, [{}]),
        ],
        examples=100,
    ),
    Target(
        "driver_version",
        lambda data: throttle_fields(text(data)),
        seeds=[b"580.126.09"],
        regressions=[b"5" * 5000],
    ),
    Target("worker_line", received, seeds=LINES, regressions=[b'{"reply":{"a":' + b"[" * 3000], examples=100),
]
