"""The kernel's log: a line's prefix, the messages, and whole files as people save them."""

from contextlib import closing

from fuzz.readings import is_sound
from fuzz.target import Target, as_file, text
from railwatch.agent.health.node.events import classify
from railwatch.agent.health.thresholds import Thresholds
from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import CollectorError
from railwatch.collectors.events import EventStore
from railwatch.collectors.kernel_log.collector import KernelLogCollector, relevant_lines
from railwatch.collectors.kernel_log.lines import Line, parse_line
from railwatch.collectors.kernel_log.messages import MessageParser, without_process_name

NOW = ManualClock().wall()
XID = b"NVRM: Xid (PCI:0000:9b:00 GPU-I:3 GPU-CI:0): 31, pid=7, name=python, Ch 00000008"
PREFIXES = [
    b"4,812,17500000,-;",
    b"<4>[   17.500000][ T812] ",
    b"kern  :warn  : [Wed Dec  3 18:24:18 2025] ",
    b"2025-12-03T18:24:18,500000+02:00 ",
    b"Wed 2025-12-03 18:24:18 EET gpu-017 kernel: ",
    b"Feb 29 18:24:18 gpu-017 kern.warn kernel: [   17.500000] ",
    b"1764779058.500000 gpu-017 kernel: ",
    b"\x1b[32m[  +0.000004] \x1b[0m",
]
MESSAGES = [
    XID,
    b"NVRM: Xid (PCI:0008:01:00): 149, NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x02)",
    b"NVRM: Xid (PCI:0000:9b:00): 79, pid=1\nNVRM: GPU 0000:9b:00.0: GPU has fallen off the bus.",
    b"NVRM: The NVIDIA GPU 0000:9b:00.0\n NVRM: fallen off the bus and is not responding to commands.",
    b"nvidia-nvswitch1: SXid (PCI:0000:05:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
    b"pcieport 0000:16:01.0: AER: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=Transaction Layer",
    b"mlx5_core 0000:5c:00.0: mlx5_pcie_event:301:(pid 9): Detected insufficient power on the PCIe slot",
    b"{1}[Hardware Error]:  Error 0, type: corrected\n{1}[Hardware Error]:   device_id: 0000:9b:00.0",
]
XIDS_WITH_DETAILS = [
    b"NVRM: Xid (PCI:0000:9b:00): 74, error on link 3(0x1, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0)",
    b"NVRM: Xid (PCI:0008:01:00): 145, RLW_REMAP Nonfatal XC0 i0 Link 08 (0x04080082 0x00000100 0x0)",
    b"NVRM: Xid (PCI:0008:01:00): 154, GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P)",
]
LOG = b"".join(
    prefix + line + b"\n"
    for prefix, message in zip(PREFIXES, MESSAGES, strict=True)
    for line in message.split(b"\n")
)


def events_in_messages(data):
    parser = MessageParser()
    lines = text(data).split("\n")
    return [(parser.parse(Line("", line), None), without_process_name(line)) for line in lines]


def classes_of_xids(data):
    events = (event for event, _ in events_in_messages(data) if event)
    return [classify(event, bool(event.fatal), Thresholds()) for event in events]


def events_in_file(path):
    store = EventStore()
    with closing(KernelLogCollector(path, store, lambda: NOW - 3600, ManualClock())) as collector:
        collector.read()
        while collector.behind:
            collector.read()
    return store.reading()


def with_its_extract(data):
    path = as_file(data)
    extract = "".join(f"{line}\n" for line in relevant_lines(path))
    return events_in_file(path), events_in_file(as_file(extract.encode(), "extract"))


def extract_has_the_same_events(pair):
    """A capture keeps only the extract."""
    is_sound(pair)
    whole, extract = ([(t.last.kind, t.last.code, t.last.device, t.count) for t in e.tallies] for e in pair)
    assert whole == extract


TARGETS = [
    Target(
        "line",
        lambda data: parse_line(text(data), NOW),
        seeds=[prefix + b"NVRM: x" for prefix in PREFIXES],
        invariant=is_sound,
    ),
    Target("xids", classes_of_xids, seeds=XIDS_WITH_DETAILS),
    Target("messages", events_in_messages, seeds=MESSAGES, invariant=is_sound),
    Target(
        "saved",
        with_its_extract,
        seeds=[LOG, LOG.replace(b"\n", b"\r\n"), LOG.decode().encode("utf-16")],
        refusals=(CollectorError,),
        invariant=extract_has_the_same_events,
        examples=60,
    ),
]
