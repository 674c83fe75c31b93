"""The stand-in misbehaves as real DCGM does. Otherwise the collector's tests would prove nothing."""

import contextlib
import ctypes
import signal
import threading
import time

import pytest

from railwatch.collectors.dcgm import abi
from railwatch.collectors.dcgm.address import EngineAddress, parse_address
from railwatch.collectors.dcgm.connection import EngineConnection
from railwatch.collectors.dcgm.library import DcgmLibrary, DisconnectedError, RefusedError
from support.dcgm_devices import cut, nvswitches
from support.dcgm_engine import BLANK


class Raw:
    """The library with no client of ours in the way."""

    def __init__(self, library, engine):
        self.library = DcgmLibrary(str(library))
        self.handle = abi.Handle()
        parameters = abi.ConnectParameters(timeout_ms=10, unix_socket=1)
        path = parse_address(engine.address).target.encode()
        self.library.call("dcgmConnect_v2", path, ctypes.byref(parameters), ctypes.byref(self.handle))

    def code(self, name, *arguments):
        return getattr(self.library._library, name)(self.handle, *arguments)

    def close(self):
        self.code("dcgmDisconnect")

    def field_group(self, name, ids):
        group = abi.Handle()
        array = (ctypes.c_ushort * len(ids))(*ids)
        return self.code("dcgmFieldGroupCreate", len(ids), array, name, ctypes.byref(group)), group

    def watch(self, *ids):
        self.code("dcgmGroupCreate", 1, b"group", ctypes.byref(group := abi.Handle()))
        self.code("dcgmGroupAddEntity", group, 1, 0)
        assert (
            self.code("dcgmWatchFields", group, self.field_group(b"fields", ids)[1], 1_000_000, 10.0, 0) == 0
        )

    def latest(self, field, gpus=(0,)):
        pairs = (abi.EntityPair * len(gpus))(*((1, gpu) for gpu in gpus))
        out = (abi.LatestValue * len(gpus))()
        ids = (ctypes.c_ushort * 1)(field)
        return self.code("dcgmEntitiesGetLatestValues", pairs, len(gpus), ids, 1, 0, out), out[0]

    def entities(self, family):
        count = ctypes.c_int(99)
        ids = (ctypes.c_uint * 99)()
        return self.code("dcgmGetEntityGroupEntities", family, ids, ctypes.byref(count), 0), count.value


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:
        yield lambda engine, library=None: stack.enter_context(
            contextlib.closing(Raw(library or engine.library, engine))
        )


def test_missing_values_come_with_a_successful_call(either_engine, connect):
    raw = connect(either_engine)
    raw.watch(191)
    code, unwatched = raw.latest(155)
    assert (code, unwatched.status) == (0, -16)
    if either_engine.release < (4,):
        assert (chr(unwatched.type), unwatched.value.integer) == ("i", 0)
    else:
        assert unwatched.value.real == 2**47
    code, unsupported = raw.latest(191)
    assert (code, unsupported.status, unsupported.value.integer) == (0, 0, BLANK + 2)
    assert raw.latest(191, gpus=[31])[0] == 0


def test_profiling_starts_blank(either_engine, connect):
    raw = connect(either_engine)
    raw.watch(1001)
    first, second = raw.latest(1001)[1], raw.latest(1001)[1]
    assert (first.status, first.value.real, second.value.real) == (0, 2**47, 0.97)


def test_a_frozen_engine_times_out_and_a_dead_one_is_no_connection(engine, connect, monkeypatch):
    dying = connect(engine)
    assert dying.entities(1) == (0, 2)
    monkeypatch.setenv("STAND_IN_TIMEOUT_MS", "20")
    waiting = connect(engine)
    engine.freeze()
    assert waiting.latest(150)[0] == -11
    engine.stop()
    assert dying.latest(150)[0] == -21


def test_a_missing_socket_uses_up_the_timeout(engine, tmp_path):
    before = time.monotonic()
    with pytest.raises(DisconnectedError, match="-21"):
        EngineConnection(
            DcgmLibrary(engine.library), EngineAddress(str(tmp_path / "none"), unix=True), timeout=0.05
        )
    assert time.monotonic() - before >= 0.05


def test_majors_that_differ_connect_and_then_fail(start_dcgm, dcgm_libraries, connect):
    assert connect(start_dcgm("3.3.9"), dcgm_libraries[4]).latest(150)[0] == -20
    old = connect(start_dcgm("4.6.0"), dcgm_libraries[3])
    health = old.code("dcgmHealthCheck", 0, ctypes.byref(abi.Health3()))
    assert (old.latest(150)[0], old.entities(1)[0], health) == (0, -12, -20)
    assert old.code("dcgmHealthCheck", 0, ctypes.byref(abi.Health4())) == -12


def test_limits_of_groups(either_engine, connect):
    raw = connect(either_engine)
    assert raw.field_group(b"unknown", [150, 9999])[0] == -1
    assert raw.field_group(b"long", [150] * 129)[0] == -1
    assert [raw.field_group(b"twice", [150])[0] for _ in range(2)] == [0, -26]
    assert [raw.field_group(b"n%d" % n, [150])[0] for n in range(64)] == [0] * 63 + [-24]
    group = ctypes.byref(abi.Handle())
    assert [raw.code("dcgmGroupCreate", 1, b"g", group) for _ in range(65)] == [0] * 64 + [-24]


def test_dcgm_3_reads_64_entities_at_most(either_engine, connect):
    raw = connect(either_engine)
    assert raw.latest(150, range(64))[0] == 0
    assert raw.latest(150, range(65))[0] == (-1 if either_engine.release < (4,) else 0)


def test_the_xid_field_repeats_itself(either_engine, connect):
    raw = connect(either_engine)
    raw.watch(230)
    assert raw.latest(230)[1].status == -14
    either_engine.xid(0, 31, when=1_700_000_000)
    reads = [raw.latest(230)[1] for _ in range(2)]
    assert [(each.value.integer, each.time) for each in reads] == [(31, 1_700_000_000_000_000)] * 2


def test_mig_ids_are_dcgms_own(either_engine):
    cut(either_engine.gpus[1], {5: "3g.40gb"})
    connection = EngineConnection(DcgmLibrary(either_engine.library), parse_address(either_engine.address), 1)
    with contextlib.closing(connection):
        instance, device = connection.mig_entities()
    assert (instance[:4], device[:4]) == (((4, 8), (1, 1), 5, 0xFFFFFFFF), ((5, 8), (4, 8), 5, 0))


def test_links_cannot_be_listed_nor_switches_without_their_module(either_engine, connect):
    either_engine.switches = nvswitches(either_engine.gpus, ["0000:c4:00.0"])
    raw = connect(either_engine)
    assert (raw.entities(3), raw.entities(6)) == ((0, 1), (-6, 99))
    either_engine.switches = None
    assert raw.entities(3) == (-33, 99)
    connection = EngineConnection(raw.library, parse_address(either_engine.address), 1)
    with contextlib.closing(connection), pytest.raises(RefusedError, match="-33"):
        connection.link_states()


def test_only_the_newer_engine_gives_up_after_xid_119(either_engine, connect):
    raw = connect(either_engine)
    raw.watch(150)
    either_engine.xid(1, 119)
    assert raw.latest(150)[1].value.integer == (61 if either_engine.release < (4,) else BLANK)


def test_a_signal_during_a_call_does_not_end_the_connection(engine, connect):
    raw, caller = connect(engine), threading.get_ident()

    def interrupt_and_thaw():
        while not engine.requests:
            time.sleep(0.001)
        for _ in range(20):  # the first may come before the call has begun to wait
            signal.pthread_kill(caller, signal.SIGUSR1)
            time.sleep(0.001)
        engine.thaw()

    engine.freeze()
    before = signal.signal(signal.SIGUSR1, lambda *_: None)
    (interrupter := threading.Thread(target=interrupt_and_thaw)).start()
    try:
        answers = [raw.entities(1), raw.entities(1)]
    finally:
        interrupter.join()
        signal.signal(signal.SIGUSR1, before)
    assert answers == [(0, 2), (0, 2)]
