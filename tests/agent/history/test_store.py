"""The database: what it counts, what it copies, and what it does when the disk fails."""

import contextlib
import random
import resource
import shutil
import signal
import sqlite3
from pathlib import Path

import pytest
from msgspec.structs import replace

from railwatch.agent.health.finding import Severity
from railwatch.agent.health.verification import Measurement, Outcome, StepResult, Verification
from railwatch.agent.history import tables
from railwatch.agent.history.history import History
from railwatch.agent.history.query import Grouping, Order, Query
from railwatch.agent.history.records import Excuse, Incident, Outage, Release
from railwatch.collectors.common.clock import ManualClock
from support.waiting import eventually

NOW, HOUR, DAY = 1_800_000_000.0, 3600, 86_400
SAMPLE = Path(__file__).with_name("history-version-1.db")


def incident(host, ago, lasted=None, check="gpu_lost", **rest):
    fields = {
        "id": f"{host}-{check}-{ago}",
        "severity": Severity.CRITICAL,
        "component": "gpu3",
        "device": "gpu3",
    }
    closed = None if lasted is None else NOW - ago + lasted
    return Incident(host=host, check=check, opened=NOW - ago, closed=closed, **fields | rest)


@contextlib.asynccontextmanager
async def opened(path=None, *records, max_bytes=1 << 30):
    history = History(path, ManualClock(NOW), max_bytes)
    await history.open("host", lambda _: None)
    try:
        await add(history, *records)
        yield history
    finally:
        await history.close()


async def add(history, *records):
    history.add(*records)
    await history.flush()


async def found(history, **filters):
    return (await history.query(Query(**filters))).incidents


async def ranked(history, by, **filters):
    ranking = (await history.query(Query(by=Grouping(by), **filters))).ranking
    return [(r.name, r.incidents, r.excused, r.out_of_service_seconds, r.gpu_seconds) for r in ranking]


async def copy(source, target, host):
    more = True
    while more:
        page = await source.page(target.cursors.get(host, ""))
        await target.copy(host, page)
        more = page.more


async def test_rankings_count_overlapping_time_once_and_hold_no_excuse_against_a_host():
    async with opened(
        None,
        incident("a", 10 * HOUR, 2 * HOUR, gpu_seconds=800),
        incident("a", 9 * HOUR, 3 * HOUR, "port_down"),  # one hour of it overlaps
        incident("a", 2 * HOUR, HOUR, "gpu_hot", severity=Severity.WARNING),
        incident("b", 5 * HOUR, gpu_seconds=50),
        *(incident("c", n * DAY, HOUR, excused=why) for n, why in enumerate(Excuse, start=1)),
    ) as history:
        a, b, c = ("a", 3, 0, 4 * HOUR, 800), ("b", 1, 0, 5 * HOUR, 50), ("c", 0, 4, 0, 0)
        assert await ranked(history, "host") == [a, b, c]
        assert await ranked(history, "host", sort=Order.OUT_OF_SERVICE) == [b, a, c]
        assert await ranked(history, "host", since=NOW - 7 * HOUR, until=NOW - 4 * HOUR) == [
            ("a", 1, 0, HOUR, 0),
            ("b", 1, 0, HOUR, 50),
        ]
        assert await ranked(history, "check", hosts=("a",), sort=Order.GPU_HOURS, limit=2) == [
            ("gpu_lost", 1, 0, 2 * HOUR, 800),
            ("gpu_hot", 1, 0, 0, 0),
        ]
        assert {host: each.outages for host, each in history.hosts.items()} == {
            "a": (Outage(NOW - 10 * HOUR, NOW - 6 * HOUR, "gpu_lost", "gpu3"),),
            "b": (Outage(NOW - 5 * HOUR, None, "gpu_lost", "gpu3"),),
            "c": (),
        }


async def test_time_out_of_service_is_the_number_of_seconds_that_some_incident_covers():
    generator = random.Random(1)
    spans = {ago: generator.randrange(ago // 8) for ago in generator.sample(range(8, 3000), 40)}
    async with opened() as history:
        for ago, lasted in spans.items():
            await add(history, incident("a", ago, component=str(ago)))
            await add(history, incident("a", ago, lasted, component=str(ago)))
        covered = {second for ago, lasted in spans.items() for second in range(-ago, lasted - ago)}
        assert await ranked(history, "host") == [("a", 40, 0, len(covered), 0)]


async def test_a_part_is_followed_to_another_host_even_where_it_could_not_tell_its_serial():
    async with opened(
        None,
        incident("a", 9 * DAY, HOUR, serial="1655728578996", uuid="GPU-AB"),
        incident("b", DAY, HOUR, uuid="GPU-AB", device="gpu5"),
        incident("a", 2 * DAY, HOUR, serial="1655700000001", uuid="GPU-CD"),
    ) as history:
        for name in ("1655728578996", "gpu-ab"):
            assert [each.host for each in await found(history, serial=name)] == ["b", "a"]
        first, _ = (await history.query(Query(by=Grouping.PART))).ranking
        assert (first.name, first.incidents, first.host, first.device) == ("1655728578996", 2, "b", "gpu5")


async def test_a_job_is_found_by_its_whole_name_alone():
    jobs = ("slurm:812", "slurm:8120", "pod:ml/trainer-0")
    async with opened(None, *(incident(job, n, workloads=(job,)) for n, job in enumerate(jobs))) as history:
        for name, job in (("812", jobs[0]), ("slurm:8120", jobs[1]), ("ml/trainer-0", jobs[2])):
            assert [each.workloads for each in await found(history, job=name)] == [(job,)]
        assert await found(history, job="81%") == ()


@pytest.mark.parametrize("seed", range(3))
async def test_shared_events_are_excused_in_whatever_order_they_arrive(seed):
    switch = incident(None, DAY - 40, HOUR, "switch_down", scope="fabric", hosts=("s1", "s2"))
    shared = [
        *(incident(f"h{n}", 3 * DAY + 20 * n, HOUR) for n in range(5)),
        *(incident(host, DAY, HOUR, "port_down") for host in switch.hosts),
    ]
    own = [
        *(incident(f"h{n}", 2 * DAY + n, HOUR) for n in range(4)),
        incident("h0", 2 * DAY + 9, HOUR, component="gpu4"),  # a fifth incident, but no fifth host
        incident("h9", 3 * DAY, HOUR, "gpu_hung"),
        incident("s1", DAY, HOUR),
        incident("s3", DAY, HOUR, "port_down"),
    ]
    records = [switch, *shared, *own, incident("h5", 2 * DAY, HOUR, excused=Excuse.DRILL)]
    random.Random(seed).shuffle(records)
    async with opened() as history:
        for each in records:
            await add(history, each)
        await add(history, *shared)  # as when they close
        assert {e.id for e in await found(history) if e.excused is Excuse.SHARED} == {e.id for e in shared}
        assert history.hosts["h4"].outages == history.hosts["s2"].outages == ()


async def test_a_copy_goes_page_by_page_and_takes_nothing_about_another_host(tmp_path):
    many = [incident("a", n * HOUR, 60, summary="x" * 2000) for n in range(1, 300)]
    release = Release(host="a", time=NOW, reason="new riser")
    async with opened(None, *many, release, incident("b", 5)) as agent, opened(tmp_path / "c") as cluster:
        assert (await agent.page("")).more
        await copy(agent, cluster, "a")
        assert await found(cluster) == tuple(many)
        assert cluster.hosts["a"].release == release
        await add(agent, changed := replace(many[7], closed=NOW))
    async with opened(tmp_path / "c") as restarted:
        assert restarted.cursors == cluster.cursors
        assert changed != many[7] in await found(restarted)


async def test_a_disk_that_is_put_back_to_an_earlier_state_hides_no_new_incident(tmp_path):
    async with opened() as cluster:
        async with opened(tmp_path / "a", incident("a", 3 * DAY, HOUR)):
            shutil.copy(tmp_path / "a", tmp_path / "snapshot")
        async with opened(tmp_path / "a", incident("a", 2 * DAY, HOUR), incident("a", DAY)) as agent:
            await copy(agent, cluster, "a")
        async with opened(tmp_path / "snapshot", *(incident("a", n, 1) for n in (9, 8, 7))) as agent:
            await copy(agent, cluster, "a")
        assert [each.closed is None for each in await found(cluster)] == [False] * 6


async def test_age_and_size_are_bounded_and_warnings_go_first(tmp_path, monkeypatch):
    kept = [incident("z", 500 * DAY), incident("a", 399 * DAY, HOUR), incident("b", 9 * DAY, HOUR)]
    async with opened(tmp_path / "h", *kept, incident("a", 401 * DAY, HOUR), max_bytes=1 << 20) as history:
        assert await found(history) == tuple(reversed(kept))
        for batch in range(20):
            words = {"severity": Severity.WARNING, "summary": "x" * 3000}
            await add(history, *(incident("c", batch * 100 + n, 1, "gpu_hot", **words) for n in range(50)))
        assert (tmp_path / "h").stat().st_size < 1.3 * (1 << 20)  # 3 MB were written
        assert len(await found(history, check="gpu_lost")) == 3
        monkeypatch.setattr(tables, "MOST_INCIDENTS", 10)
        await add(history, incident("c", 9 * DAY, 1))
        assert [e.check for e in await found(history, hosts=("c",))] == ["gpu_hot"] * 9 + ["gpu_lost"]


@contextlib.contextmanager
def no_room():
    """The kernel refuses every write to a file."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("from_the_start", [False, True])
async def test_on_a_full_disk_it_goes_on_in_memory_and_saves_later(tmp_path, monkeypatch, from_the_start):
    monkeypatch.setattr("railwatch.agent.history.history._RETRY_PERIOD", 0.01)
    old, new, path = incident("a", DAY, HOUR), incident("a", 60), tmp_path / "h"
    async with contextlib.AsyncExitStack() as stack:
        history = await stack.enter_async_context(opened(path, old))
        with no_room():
            if from_the_start:
                history = await stack.enter_async_context(opened(path))
            await add(history, new)
            seen = history.saved, await found(history), len(history.hosts["a"].outages)
        assert seen == (False, (new, old), 2)
        await eventually(lambda: history.saved)
        async with opened(path) as another:
            assert await found(another) == (new, old)


async def test_a_file_that_is_removed_is_made_again_whole(tmp_path):
    old, new = incident("a", DAY, HOUR), incident("a", 60)
    async with opened(tmp_path / "state" / "h", old) as history:
        shutil.rmtree(tmp_path / "state")
        await add(history, new)
    async with opened(tmp_path / "state" / "h") as history:
        assert await found(history) == (new, old)


async def test_a_service_that_takes_the_file_over_goes_on_from_it_and_doubles_nothing(tmp_path):
    resumed = []
    async with opened(tmp_path / "h") as first:
        second = History(tmp_path / "h", ManualClock(NOW), 1 << 30, writable=False)
        await second.open("host", resumed.append)
        await add(first, both := incident("a", 62), left := incident("b", 70))
        await add(second, incident("a", 60))
    second.set_writable(True)
    await second.flush()
    assert await found(second) == (both, left)
    assert {each.id for each in resumed[-1]} == {both.id, left.id}
    await second.close()


def overwrite(path, offset):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * 8192)


@pytest.mark.parametrize("offset", [0, 4096, 5 * 4096])
async def test_a_damaged_file_is_set_aside_as_it_is(tmp_path, offset, caplog):
    async with opened(tmp_path / "h", incident("a", DAY, HOUR)):
        pass
    overwrite(tmp_path / "h", offset)
    damaged = (tmp_path / "h").read_bytes()
    async with opened(tmp_path / "h", new := incident("a", 60)) as history:
        assert (await found(history), history.saved) == ((new,), True)
    assert [each.read_bytes() for each in tmp_path.glob("h.damaged-*")] == [damaged]
    assert "is damaged" in caplog.text


async def test_after_damage_while_it_runs_it_keeps_what_is_open_and_copies_the_agents_again(tmp_path):
    own = incident(None, 60, check="switch_down", scope="fabric")
    async with (
        opened(None, copied := incident("a", DAY, HOUR)) as agent,
        opened(tmp_path / "c", own) as cluster,
    ):
        await copy(agent, cluster, "a")
        with contextlib.closing(sqlite3.connect(tmp_path / "c")) as db, db:
            db.execute("UPDATE incidents SET body = substr(body, 9)")
        await found(cluster)
        await cluster.flush()
        await copy(agent, cluster, "a")
        assert await found(cluster) == (own, copied)
    assert len(list(tmp_path.glob("c.damaged-*"))) == 1


async def test_a_later_releases_file_is_left_alone(tmp_path):
    shutil.copy(SAMPLE, path := tmp_path / "h")
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")
    before = path.read_bytes()
    async with opened(path, new := incident("a", 60)) as history:
        assert (await found(history), history.saved) == ((new,), False)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


SAMPLE_INCIDENT = incident(
    "gpu017",
    DAY,
    HOUR,
    serial="1655728578996",
    uuid="GPU-2b4070d5-1098-0a33-7337-13cc3ca435bb",
    workloads=("slurm:812",),
    gpu_seconds=480,
    summary="gpu3 (0000:61:00.0) has fallen off the bus",
    kernel_lines=("NVRM: Xid (PCI:0000:61:00): 79, GPU has fallen off the bus.",),
    counts={"ecc_volatile_correctable": 17},
)
SAMPLE_STEP = StepResult(
    name="nccl",
    outcome=Outcome.PASSED,
    measurements=(Measurement(name="all_reduce", component="node", value=480, unit="GB/s"),),
)
SAMPLE_TEST = Verification(
    host="gpu017",
    started=NOW - 900,
    finished=NOW - 600,
    outcome=Outcome.PASSED,
    summary="ok",
    steps=(SAMPLE_STEP,),
)
SAMPLE_RELEASE = Release(host="gpu017", time=NOW - 300, reason="new riser", user="root")


async def test_version_1_opens_whole(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "h")
    async with opened(tmp_path / "h") as history:
        assert (await history.query(Query())).all == (SAMPLE_INCIDENT, SAMPLE_TEST, SAMPLE_RELEASE)
        assert await found(history, job="812") == (SAMPLE_INCIDENT,)
        assert history.hosts["gpu017"].verification == replace(SAMPLE_TEST, steps=())
