import errno
import gzip
import os
import time
import tracemalloc
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.collectors.common.clock import ManualClock
from railwatch.collectors.common.errors import CollectorError, NotPresentError
from railwatch.collectors.events import RECENT_EVENTS, EventStore
from railwatch.collectors.kernel_log import collector as kernel_log
from railwatch.collectors.kernel_log.collector import KernelLogCollector, relevant_lines
from railwatch.collectors.kernel_log.lines import parse_line
from railwatch.collectors.kernel_log.messages import MessageParser, without_process_name
from support import needs

NOW = datetime(2026, 1, 10, tzinfo=UTC).timestamp()
BOOT = NOW - 10_000_000
THEN = datetime(2025, 12, 3, 16, 24, 18, tzinfo=UTC).timestamp()
GPU = "0000:9b:00.0"
XID = "NVRM: Xid (PCI:0000:9b:00): 31, pid=7, name=python, Ch 00000008, intr 00000000. MMU Fault"
FELL = "NVRM: Xid (PCI:0000:9b:00): 79, GPU has fallen off the bus."
MISSING = (
    "NVRM: The NVIDIA GPU 0000:9b:00.0",
    "NVRM: (PCI ID: 10de:2330) installed in this system has",
    "NVRM: fallen off the bus and is not responding to commands.",
)


@pytest.fixture(autouse=True)
def _two_hours_east_of_greenwich():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


class Log:
    def __init__(self, path):
        self.path = path
        self.clock = ManualClock(NOW)
        self.store = EventStore()
        self.collector = KernelLogCollector(path, self.store, lambda: BOOT, self.clock)

    def append(self, content):
        with self.path.open("ab") as file:
            file.write(content if isinstance(content, bytes) else content.encode())

    def events(self, *lines):
        if lines:
            self.append("".join(f"{line}\n" for line in lines))
        self.collector.read()
        return self.store.reading().recent

    def codes(self, *lines):
        return [event.code for event in self.events(*lines)]


@pytest.fixture
def open_log():
    logs = []
    yield lambda path: logs.append(Log(path)) or logs[-1]
    for log in logs:
        log.collector.close()


@pytest.fixture
def log(tmp_path, open_log):
    return open_log(tmp_path / "kern.log")


# By kind, code and device: how many, and how many of those say Fatal.
CAPTURES = {
    "ib-link-flap-syslog": {},  # systemd-networkd's lines, not the kernel's
    "kmsg-nvswitch": {},
    "kmsg-peermem": {},
    "xid119-gsp-timeout-dmesg-T": {"xid 119 0000:9b:00.0": (5, 0)},
    "xid79-sxid20034-fallen-off-bus": {
        "xid 79 0000:91:00.0": (1, 0),
        "sxid 20034 0000:05:00.0": (2, 2),
        "sxid 20034 0000:06:00.0": (1, 1),
        "sxid 20034 0000:07:00.0": (1, 1),
    },
    "xid145-149-154-nvlink5-and-mlx5-lines": {
        "xid 145 0008:01:00.0": (3, 0),
        "xid 145 0018:01:00.0": (2, 0),
        "xid 149 0008:01:00.0": (6, 5),
        "xid 149 0009:01:00.0": (2, 2),
        "xid 149 0018:01:00.0": (3, 2),
        "xid 154 0009:01:00.0": (1, 0),
        "xid 154 0019:01:00.0": (1, 0),
        "mlx5 insufficient_power 0000:5c:00.0": (2, 0),
        "mlx5 command_failed 0000:d2:00.0": (1, 0),
        "nvlink detection_failed ": (1, 0),
        "nvlink link_mask_failed ": (1, 0),
    },
}


@pytest.mark.parametrize("name", CAPTURES)
def test_real_logs_and_their_relevant_lines(open_log, log, name):
    real = open_log(needs.shared(f"kernel-log/{name}.log"))
    events = real.events()
    assert CAPTURES[name] == {
        f"{tally.last.kind} {tally.last.code} {tally.last.device}": (tally.count, tally.fatal_count)
        for tally in real.store.reading().tallies
    }
    lines = relevant_lines(real.path)
    assert len(lines) == len(events)
    assert not any(process in line for line in lines for process in ("nvidia-smi", "ray::", "cache_mgr"))
    kept = log.events("", *lines)
    assert [replace(event, message="") for event in kept] == [replace(event, message="") for event in events]


@pytest.mark.parametrize(
    ("prefix", "expected"),
    [
        ("4,812,17500000,-;", BOOT + 17.5),
        ("4,812,17500000,-,caller=T99;", BOOT + 17.5),
        ("[   17.500000] ", BOOT + 17.5),
        ("[   17.500000][  T99] ", BOOT + 17.5),
        ("<4>[   17.500000] ", BOOT + 17.5),
        ("kern  :warn  : [   17.500000] ", BOOT + 17.5),
        ("\x1b[32m[   17.500000] \x1b[0m", BOOT + 17.5),
        ("[   17.500000] gpu-017 kernel: ", BOOT + 17.5),
        ("[Wed Dec  3 18:24:18 2025] ", THEN),
        ("2025-12-03T17:24:18,250000+01:00 ", THEN + 0.25),
        ("Dec  3 18:24:18 gpu-017 kernel: [   17.500000] ", THEN),
        ("Dec 03 18:24:18.250000 gpu-017 kernel: ", THEN + 0.25),
        ("Dec  3 18:24:18 gpu-017 kern.warn kernel: ", THEN),
        ("Dec 03 18:24:18 kernel: ", THEN),
        ("2025-12-03T16:24:18+0000 gpu-017 kernel: ", THEN),
        ("2025-12-03T11:24:18.250000-05:00 gpu-017.example.com kernel: ", THEN + 0.25),
        ("Wed 2025-12-03 16:24:18 UTC gpu-017 kernel: ", THEN),
        ("Wed 2025-12-03 18:24:18 EET gpu-017 kernel: ", THEN),
        (f"{THEN:.6f} gpu-017 kernel: ", THEN),
        ("Feb 29 02:00:00 gpu-017 kernel: ", datetime(2024, 2, 29, tzinfo=UTC).timestamp()),
        ("", None),
        ("gpu-017: [   17.500000] ", BOOT + 17.5),  # pdsh and clush
        ("gpu-017: [Wed Dec  3 18:24:18 2025] ", THEN),
        ("gpu-017: 4,812,17500000,-;", BOOT + 17.5),
        ("gpu-017: ", None),
        ("Dec  3 18:24:18 gpu-017 kernel: message repeated 3 times: [ ", THEN),
        ("Dec  3 18:24:18 gpu-017 kernel: kern.err: ", THEN),
        ("Dec  3 18:24:18 gpu-017 vmunix: ", THEN),
        ("[   17.500000] nvidia 0000:9b:00.0: ", BOOT + 17.5),
        (" 3: [   17.500000] ", BOOT + 17.5),  # srun --label
        ("    [   17.500000] ", BOOT + 17.5),  # from a ticket
        ("> [   17.500000] ", BOOT + 17.5),
        ("/var/log/kern.log.1:812:Dec  3 18:24:18 gpu-017 kernel: ", THEN),  # grep
        ("12月 03 18:24:18 gpu-017 kernel: ", None),
        ("déc. 03 18:24:18 gpu-017 kernel: [   17.500000] ", None),
        ("<4>1 2025-12-03T16:24:18Z gpu-017 kernel - - - [   17.500000] ", BOOT + 17.5),  # RFC 5424
        ("Dec  3 18:24:18 gpu-017 kernel[0]: ", None),
        ("2025-12-03T16:24:18.000000000Z ", THEN),  # kubectl logs --timestamps
        ("[2025-12-03 18:24:18] [   17.500000] ", BOOT + 17.5),  # a console's log
        ("gpu-017: kern: warning: [2025-12-03T16:24:18.000000Z]: ", None),  # talosctl dmesg
        ("[  +0.000003] ", None),
        ("[Mi Dez  3 18:24:18 2025] ", None),
        ("Dec 33 18:24:18 gpu-017 kernel: ", None),
        ("[99999999.000000] ", None),  # longer than this machine has been up
    ],
)
def test_an_earlier_event_keeps_its_true_time_in_every_form(log, prefix, expected):
    """https://github.com/NVIDIA/NVSentinel/issues/1532"""
    (event,) = log.events(prefix + XID)
    assert (event.kind, event.code, event.device, event.message, event.time) == (
        "xid",
        "31",
        GPU,
        XID,
        expected,
    )
    (kept,) = relevant_lines(log.path)
    assert "gpu-017" not in kept
    assert "python" not in kept
    assert log.events(kept)[1].time == expected


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("NVRM: Xid (0000:9b:00): 14, Channel 00000001", ("xid", "14", GPU, None, None)),
        ("NVRM: Xid (PCI:0000:9b:00 GPU-I:05 GPU-CI:00): 94, pid=7, Contained", ("xid", "94", GPU, None, 5)),
        ("NVRM: Xid (PCI:10000:9B:00): 999, new", ("xid", "999", "10000:9b:00.0", None, None)),
        ("NVRM: GPU 0000:9b:00.0: GPU has fallen off the bus.", ("xid", "79", GPU, None, None)),
        (
            "nvidia-nvswitch3: SXid (PCI:0000:9b:00.0): 12028, Non-fatal, Link 32",
            ("sxid", "12028", GPU, False, None),
        ),
        (
            "mlx5_port_module_event:1131:(pid 0): Port module event[error]: module 0, Cable error",
            ("mlx5", "module_error", "", None, None),
        ),
        (
            f"mlx5_core {GPU}: Port module event: module 0, Cable unplugged",
            ("mlx5", "cable_unplugged", GPU, None, None),
        ),
        (
            f"mlx5_core {GPU}: wait_func:1137:(pid 9): ACCESS_REG(0x805) timeout. Will cause a leak",
            ("mlx5", "command_timeout", GPU, None, None),
        ),
        (
            f"mlx5_core {GPU}: PCIe Bus Error: severity=Correctable, type=Physical Layer",
            ("aer", "correctable", GPU, None, None),
        ),
        (
            f"nvidia {GPU}: AER: PCIe Bus Error: severity=Uncorrected (Non-Fatal), type=",
            ("aer", "nonfatal", GPU, False, None),
        ),
        (
            f"pcieport {GPU}: PCIe Bus Error: severity=Uncorrectable (Fatal), type=",
            ("aer", "fatal", GPU, True, None),
        ),
    ],
)
def test_messages(log, message, expected):
    (event,) = log.events(message)
    assert (event.kind, event.code, event.device, event.fatal, event.gpu_instance) == expected


@pytest.mark.parametrize(
    ("lines", "code"),
    [
        ([f"[5.0] {FELL}", f"[5.1] NVRM: GPU {GPU}: GPU has fallen off the bus."], "79"),
        (["4,1,5000000,-;" + r"\x0a".join(MISSING), " SUBSYSTEM=pci"], "79"),
        ([f"[5.0] {MISSING[0]}", f"      {MISSING[1]}", f"      {MISSING[2]}"], "79"),
        ([f"[5.0] {line}" for line in MISSING * 3], "79"),  # each attempt to load the driver says it again
        (
            [
                f"[5.0] pcieport 0000:00:01.0: AER: Corrected error received: {GPU}",
                f"[5.0] nvidia {GPU}: PCIe Bus Error: severity=Corrected, type=Physical Layer, (Receiver ID)",
                f"[5.0] nvidia {GPU}:   device [10de:2330] error status/mask=00000001/0000e000",
            ],
            "correctable",
        ),
        (
            [
                "[5.0] {3}[Hardware Error]:  Error 0, type: recoverable",
                "[5.0] {3}[Hardware Error]:   section_type: PCIe error",
                f"[5.0] {{3}}[Hardware Error]:   device_id: {GPU}",
            ],
            "nonfatal",
        ),
    ],
)
def test_an_event_of_several_lines_counts_once(tmp_path, open_log, log, lines, code):
    replay = open_log(tmp_path / "replay")
    for events in (log.events(*lines), replay.events(*relevant_lines(log.path))):
        assert [(event.code, event.device, event.time) for event in events] == [(code, GPU, BOOT + 5)]


@pytest.mark.parametrize(
    "line",
    [
        f"12,900,17500000,-;{FELL}",
        f"<12>[   17.500000] {FELL}",
        f"user  :warn  : [   17.500000] {FELL}",
        f"Dec  3 18:24:18 gpu-017 python[7]: {FELL}",
        f"Dec  3 18:24:18 gpu-017 python[7]: kernel: {FELL}",
        f"Dec  3 18:24:18 gpu-017 {FELL}",
        f"Dec  3 18:24:18 gpu-017 {GPU}: PCIe Bus Error: severity=Corrected",
        f"12月 03 18:24:18 gpu-017 python: {FELL}",
        f"gpu-017: Dec  3 18:24:18 gpu-017 python[7]: [   17.500000] {FELL}",
        f"gpu-017: 12,900,17500000,-;{FELL}",
        f"gpu-017: <12>[   17.500000] {FELL}",
        f"[   17.500000] oom-kill:task_memcg=/[   17.500000] {FELL}",
        f"gpu-017: Dec  3 18:24:18 gpu-017 kernel: oom-kill:task_memcg=/{FELL}",
        f"6,900,17500000,-;oom-kill:task_memcg=/{FELL}",
        rf"6,900,17500000,-;audit: name=x\x0a{FELL}",
        f"[   17.500000] audit: name=x\n               {FELL}",
        f"{MISSING[0]}\nNVRM: installed in this system is not supported by the driver",
        f"mlx5_core {GPU}: Port module event: module 0, Cable plugged",
    ],
)
def test_imitations_and_harmless_lines_make_no_event_and_no_xid_is_dropped_in_silence(log, line, caplog):
    assert log.events(line) == ()
    assert ("this Xid is not counted" in caplog.text) == (FELL in line)


def test_a_flood_of_imitations_does_not_flood_our_log(log, caplog):
    log.events(*[f"12,900,17500000,-;{FELL}"] * 100)
    assert len(caplog.records) == 5


@given(
    st.lists(st.sampled_from([", ", " Fatal ", "XC0 ", "i0 ", "): 79,", "name=", "é", "z", "\\"]), min_size=1)
)
def test_a_process_name_changes_nothing_and_can_be_removed(pieces):
    name = "".join(pieces)[:15]
    template = "NVRM: Xid (PCI:0000:9b:00): 145, pid=7, name={}, RLW_RXPIPE Nonfatal XC0 i0 Link 13 (0x0)"
    event = MessageParser().parse(parse_line(template.format(name), NOW), None)
    assert (event.code, event.device, event.fatal) == ("145", GPU, False)
    assert without_process_name(event.message) == template.format("<removed>")


@given(
    st.sampled_from(["4,1,2,-;", "[Wed Dec  3 18:24:18 2025] ", "2025-12-03T16:24:18+0000 h kernel: "]),
    st.data(),
)
def test_a_damaged_line_gives_its_own_event_or_none(prefix, data):
    whole = prefix + XID
    at = data.draw(st.integers(0, len(prefix) + 30))
    line = parse_line(whole[:at] + data.draw(st.text("09:-+., []٣", max_size=5)) + whole[at + 1 :], NOW)
    event = line and MessageParser().parse(line, line.time)
    assert event is None or (event.kind == "xid" and event.code.isdigit())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "latin-1"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(log, encoding, newline):
    log.append(newline.join([XID, *["café au lait"] * 3000, FELL]).encode(encoding))  # with no last newline
    assert [event.message for event in log.events()] == [XID, FELL]


def test_a_line_copied_from_a_web_page(log):
    assert log.codes(f"[    5.000000] {XID}".replace(" ", "\u00a0")) == ["31"]


def test_a_line_that_is_half_written_waits_for_its_end(log):
    assert log.codes(FELL) == ["79"]
    log.append(XID[:40])
    assert log.codes() == ["79"]
    assert [event.message for event in log.events(XID[40:])] == [FELL, XID]


def test_rotation_loses_and_repeats_nothing(log):
    log.events(XID)
    log.append(f"{FELL}\n")
    log.path.rename(log.path.with_suffix(".1"))
    assert log.codes() == ["31", "79"]
    assert log.codes(XID.replace("31", "43")) == ["31", "79", "43"]


def test_truncation_is_seen_even_when_the_file_has_grown_again(log):
    log.events(FELL)
    log.path.write_text("")
    assert log.codes(XID, XID) == ["79", "31", "31"]


def test_a_log_saved_again_with_more_lines_counts_only_those(tmp_path, log):
    log.events(FELL)
    (tmp_path / "again").write_text(f"{FELL}\n{XID}\n")
    (tmp_path / "again").replace(log.path)
    assert log.codes() == ["79", "31"]


def test_a_pipe(log):
    os.mkfifo(log.path)
    assert log.codes() == []
    assert log.codes(XID) == ["31"]


def test_a_missing_log_is_read_once_it_exists(log):
    with pytest.raises(NotPresentError, match=r"kern\.log"):
        log.events()
    assert log.codes(XID) == ["31"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b""), "compressed"),
        (b"LPKSHHRH", "journalctl -k"),
        (b'{"MESSAGE":', "journalctl -k"),
        (None, "directory"),
    ],
    ids=["gzip", "journal", "JSON", "folder"],
)
def test_a_file_that_is_no_text_log_is_refused_with_the_cause(log, content, cause):
    log.append(content) if content else log.path.mkdir()
    for read in (log.events, log.events, lambda: relevant_lines(log.path)):
        with pytest.raises(CollectorError, match=cause):
            read()


def test_the_device_is_read_through_overruns_and_its_drifting_clock_is_corrected(open_log, monkeypatch):
    log = open_log(Path(os.devnull))
    drained, overwritten = BlockingIOError(errno.EAGAIN, ""), BrokenPipeError(errno.EPIPE, "")
    slow = int((NOW - BOOT - 300) * 1e6)
    script = [f"4,1,17000000,-;{XID}\n", drained, overwritten, f"4,9,{slow},-;{XID}\n DEVICE=x\n", drained]

    def read(*_):
        if isinstance(step := script.pop(0), OSError):
            raise step
        return step.encode()

    with monkeypatch.context() as patch:
        patch.setattr(os, "read", read)
        log.events()
        log.clock.advance(1)
        assert [event.time for event in log.events()] == [BOOT + 17, NOW]
    assert log.store.reading().overruns == 1


def storm(lines):
    return "".join(
        f"4,{n},{n},-;NVRM: Xid (PCI:0000:9b:00): 95, pid={n % 29}, Uncontained\n" for n in range(lines)
    )


def test_a_storm_is_read_in_turns_and_counted_exactly(log, monkeypatch):
    """https://github.com/NVIDIA/NVSentinel/issues/1120"""
    monkeypatch.setattr(kernel_log, "_LONGEST_READ", 0.01)
    log.append(storm(800_000))
    assert log.collector.read() < 800_000
    while log.collector.behind:
        log.collector.read()
    reading = log.store.reading()
    assert ([tally.count for tally in reading.tallies], len(reading.recent)) == ([800_000], RECENT_EVENTS)


def test_other_threads_get_real_pauses_during_a_storm(log, monkeypatch):
    pauses = []
    monkeypatch.setattr(kernel_log, "_LONGEST_TURN", 0)
    monkeypatch.setattr(time, "sleep", pauses.append)
    log.append(storm(2000))
    log.events()
    assert len(pauses) > 5
    assert min(pauses) > 0  # sleep(0) does not hand the GIL over


def test_memory_is_bounded_in_a_storm_and_on_an_endless_line(log):
    log.append(storm(15_000) + "x" * 3_000_000 + f"\n{FELL}\n")
    tracemalloc.start()
    try:
        while log.collector.read() < 15_001:
            assert log.collector.behind
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1_000_000
